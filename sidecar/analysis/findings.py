"""Says where the time is lost: in the whole model, an op, a layer or a kernel, or in extra work."""

from collections.abc import Callable, Hashable, Sequence

from sidecar import units
from sidecar.analysis import causes
from sidecar.analysis.matching import Row, Tally, view_of
from sidecar.analysis.scenes import Scene, by_op, grouped
from sidecar.analysis.verdicts import Cause, Finding
from sidecar.model import runtimes
from sidecar.model.records import repeated_layer
from sidecar.store.profiles import Creations, Profile

STANDS_OUT = 0.7  # a part is named in place of what holds it, if it has this share of the loss
CREATION_MARGIN = 3  # a creation may take this many times the reference's mean, since shapes differ


def slower_parts(scene: Scene, whole_is_slower: bool) -> list[Finding]:
    whole = _finding(scene, scene.judged) if whole_is_slower else None
    parts = [finding for rows in by_op(scene.judged) if (finding := _within_op(scene, rows))]
    if whole is None:
        return parts
    if whole.cause in ("stalls", "threads"):  # these hit every op, and are no op's fault
        return [whole, *(part for part in parts if part.cause not in ("stalls", "threads", "unexplained"))]
    if any(part.lost_seconds >= STANDS_OUT * whole.lost_seconds for part in parts):
        return parts
    return [whole, *parts]


def creation(scene: Scene) -> Finding | None:
    """Each shape must be created once, so new shapes are traffic. More, or far slower, creations are not."""
    was, now = _creations(scene, scene.reference), _creations(scene, scene.current)
    if not now.count or not scene.new.seconds or not scene.old.calls:
        return None
    shapes = _shapes(scene.rows)
    each, usual_count = now.seconds / now.count, float(shapes)
    if was.count:
        each = min(each, CREATION_MARGIN * was.seconds / was.count)
        repeats = was.count - sum(view_of(kernel) == scene.view for kernel in scene.reference.times)
        usual_count += max(0, repeats) * scene.new.calls / scene.old.calls
    lost = now.seconds - each * usual_count
    if lost < scene.policy.min_loss * scene.expected_seconds:
        return None
    evidence = (
        f"Creating {now.count:,} kernels for {shapes:,} shapes took {units.seconds(now.seconds)}, "
        f"against {was.count:,} in {units.seconds(was.seconds)} in the baseline"
    )
    return _of_model(scene, "creation", 1 + lost / scene.expected_seconds, lost, evidence)


def more_work(scene: Scene) -> Finding | None:
    """Where both sides did the same job, the new side's calls must not add up to more at the old speed."""
    old, new, lost = scene.old, scene.new, scene.expected_seconds - scene.old.seconds
    if not scene.policy.same_work or not old.seconds or lost < scene.policy.min_loss * old.seconds:
        return None
    evidence = (
        f"The same job took {new.calls:,} calls and {units.seconds(new.seconds)}, "
        f"against {old.calls:,} calls and {units.seconds(old.seconds)}"
    )
    finding = _of_model(scene, "new_work", scene.expected_seconds / old.seconds, lost, evidence)
    finding.lost_share = lost / old.seconds
    return finding


def _within_op(scene: Scene, rows: list[Row]) -> Finding | None:
    """The narrowest part of the op that is slower. What the op gains elsewhere is set against its loss."""
    lost = _lost(rows)
    if lost < scene.policy.min_share * scene.expected_seconds:
        return None
    part = _slower_part(scene, rows, lost)
    if part is None:
        return None
    finding, op = _finding(scene, part), Tally.of(rows)
    finding.lost_seconds = min(finding.lost_seconds, op.seconds - op.expected)
    finding.lost_share = finding.lost_seconds / scene.expected_seconds
    finding.runtime, finding.op = part[0].kernel.runtime, part[0].kernel.op
    layers = {row.kernel.layer for row in _visibly_changed(part) or part}
    finding.layer = _only(layers) or _only(set(map(repeated_layer, layers)))
    finding.kernel = _only({"" if row.due else row.kernel.name for row in part})
    if len(part) < len(rows) and not (finding.layer or finding.kernel):
        finding.evidence += f" This holds for {_shapes(part):,} of its {_shapes(rows):,} shapes."
    return finding


def _slower_part(scene: Scene, rows: list[Row], lost: float) -> list[Row] | None:
    op_is_slower = scene.is_slower(rows)
    in_blocks = _worst(rows, lambda row: repeated_layer(row.kernel.layer))
    # One block is set against its own kind, so that noise in other layers cannot blur it.
    in_layer = _worst(in_blocks, lambda row: row.kernel.layer)
    parts = [in_blocks, _worst([row for row in rows if not row.due], lambda row: row.kernel.name)]
    if not op_is_slower:  # another implementation may be slower for some shapes and faster for others
        parts.append([row for row in rows if row.runs_differently and row.lost_seconds > 0])
    wholes = [max(_lost(in_blocks), STANDS_OUT * lost), *[lost] * len(parts)]
    for part, whole in zip([in_layer, *parts], wholes, strict=True):
        if len(part) < len(rows) and _lost(part) >= STANDS_OUT * whole and scene.is_slower(part):
            return part
    return rows if op_is_slower else None


def _visibly_changed(part: list[Row]) -> list[Row]:
    """The rows that give a part its cause, if any do. They name the layer, however slow the rest is."""
    losing = [row for row in part if row.lost_seconds > 0]
    changed = list(filter(causes.visible_change, losing))
    return changed if _lost(changed) > causes.MAIN_SHARE * _lost(losing) else []


def _worst(rows: list[Row], key: Callable[[Row], Hashable]) -> list[Row]:
    return max(grouped(rows, key), key=_lost, default=[])


def _lost(rows: list[Row]) -> float:
    return sum(row.lost_seconds for row in rows)


def _shapes(rows: list[Row]) -> int:
    return sum(row.shapes for row in rows)


def _finding(scene: Scene, rows: Sequence[Row]) -> Finding:
    tally, (cause, evidence) = Tally.of(rows), scene.explain(rows)
    lost = tally.seconds - tally.expected
    # New work has no time of its own to compare with, so its ratio is the whole model's.
    is_new = any(row.new_share for row in rows)
    return _of_model(
        scene, cause, 1 + lost / scene.expected_seconds if is_new else tally.ratio, lost, evidence
    )


def _of_model(scene: Scene, cause: Cause, ratio: float, lost: float, evidence: str) -> Finding:
    return Finding(
        cause=cause,
        op="",
        ratio=ratio,
        lost_seconds=lost,
        lost_share=lost / scene.expected_seconds,
        evidence=f"{evidence}.",
        runtime=_only({row.kernel.runtime for row in scene.rows}),
        device=scene.view[1],
    )


def _creations(scene: Scene, side: Profile) -> Creations:
    places = [place for place in side.creations if (runtimes.view_of(place[0]), place[1]) == scene.view]
    return sum((side.creations[place] for place in places), Creations())


def _only(names: set[str]) -> str:
    return next(iter(names)) if len(names) == 1 else ""
