"""logrotate's `copytruncate` leaves a new file that repeats what we have read under another name."""

import os
import time

from sidecar.inputs import tail
from sidecar.inputs.tracked import TrackedFile

CUT_WAIT_SECONDS = 5
MAX_COPY_SECONDS = 600
QUICK_COPY_BYTES = 1 << 20


def resume(copy: TrackedFile, descriptor: int, family: list[TrackedFile]) -> bool:
    """If the file is a copy of one that was since cut, go on from where reading stood at the cut."""
    size = os.fstat(descriptor).st_size
    cuts = [(relative, cut) for relative in family for cut in relative.truncated_at]
    for relative, cut in cuts:
        if tail.continues(descriptor, cut[0]):
            copy.position, copy.text = cut
            relative.truncated_at.remove(cut)
            return True
    for relative, cut in cuts:
        if 0 < size < cut[0].offset and tail.same_head(descriptor, cut[0]):
            copy.position = tail.at_end(descriptor)  # we had read further than the copy got
            relative.truncated_at.remove(cut)
            return True
    return False


def cut_may_follow(descriptor: int, waited_seconds: float) -> bool:
    """A file that starts like a live log is its copy only if that log is cut soon after."""
    status = os.fstat(descriptor)
    copying = status.st_size >= QUICK_COPY_BYTES and time.time() - status.st_mtime < CUT_WAIT_SECONDS
    return waited_seconds < (MAX_COPY_SECONDS if copying else CUT_WAIT_SECONDS)
