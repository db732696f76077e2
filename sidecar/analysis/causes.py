"""What differs between two runs apart from their times: libraries, threads, caches and reorders."""

from sidecar import units
from sidecar.store.baseline_file import Baseline, Environment


def differences(old: Baseline, new: Baseline) -> list[str]:
    found = [f"{runtime}: only in OLD" for runtime in sorted(old.runtimes.keys() - new.runtimes.keys())]
    for runtime, now in new.runtimes.items():
        if (was := old.runtimes.get(runtime)) is None:
            found.append(f"{runtime}: only in NEW")
            continue
        found += [f"{runtime} {fact}" for fact in _changed_facts(was, now)]
        if now.cache_misses > was.cache_misses + 20 and _miss_rate(now) > 2 * _miss_rate(was):
            cost = units.seconds(now.compile_seconds)
            found.append(
                f"{runtime} kernel cache misses: {was.cache_misses} -> {now.cache_misses}, taking {cost}"
            )
    old_rate, new_rate = _reorders_per_op(old), _reorders_per_op(new)
    if new_rate > 1.25 * old_rate + 0.05:
        found.append(f"new reorders: {old_rate:.2f} -> {new_rate:.2f} for each execution of another op")
    return found


def runs_differently(old: Baseline, new: Baseline, runtime: str) -> bool:
    return bool(
        _changed_facts(old.runtimes.get(runtime, Environment()), new.runtimes.get(runtime, Environment()))
    )


def _changed_facts(was: Environment, now: Environment) -> list[str]:
    facts = {
        "instruction set": (was.isa, now.isa),
        "threads": (was.threads, now.threads),
        "library version": (was.version, now.version),
    }
    return [f"{name}: {old} -> {new}" for name, (old, new) in facts.items() if old and new and old != new]


def _miss_rate(environment: Environment) -> float:
    return environment.cache_misses / (environment.executions or 1)


def _reorders_per_op(side: Baseline) -> float:
    counts = [
        (entry.op == "reorder", entry.executions) for entry in side.kernels if entry.runtime == "onednn"
    ]
    return sum(count for reorder, count in counts if reorder) / (
        sum(n for reorder, n in counts if not reorder) or 1
    )
