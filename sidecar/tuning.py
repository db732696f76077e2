"""Process-wide settings for reading gigabytes in a small process."""

import gc


def for_bulk_reading() -> None:
    # Once glibc has freed a block of this size, it stops returning smaller ones to the kernel. Without
    # that, every block of input is faulted in anew, which costs half as much again as parsing it.
    bytes(600_000)
    # Records hold no cycles, and the collector would walk all kernels every few hundred new ones.
    gc.freeze()
    gc.set_threshold(50_000)
