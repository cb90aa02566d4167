"""The measurements as tables, and where Rushlight's curve is not the lowest."""

from timing.tables import heading, row

from tradeoff.measuring import SPARE
from tradeoff.points import BY_HAND, COMPILED, ON_DISK, OURS, PYTORCH, RIVALS, SERIES

_MOSTLY = 0.5  # With less than this share of its reads from the disk, a run has measured the page cache after all.


def print_report(measurements, workloads):
    points = [point for name in workloads for point in measurements.tried(name, *SERIES)]
    print("", *sorted({point.machine for point in points}), sep="\n")
    _our_table(measurements, workloads)
    _rivals_table(measurements, workloads)
    print("\n## Where Rushlight's curve is not the lowest\n")
    for name in workloads:
        print(f"- `{name}`: {verdict(measurements, name)}")
    print("\n## Notes\n", *_method(points), *filter(None, map(_caveat, points)), sep="\n- ")


def label(point):
    if point.setting is None:
        return SERIES[point.series]
    return f"{SERIES[point.series]} at {point.setting:,}{'' if point.series == COMPILED else ' MiB'}"


def figures(point):
    return f"{_time(point.seconds)} in {point.memory:,.0f} MiB"


def verdict(measurements, workload):
    """Each rival is set against the fastest of our runs that took no more memory. Nothing is interpolated."""
    rivals, findings = measurements.measured(workload, *RIVALS), []
    if not rivals or not measurements.measured(workload, OURS):
        return "too little was measured to tell."
    for rival in rivals:
        for series, condition in (OURS, ""), (ON_DISK, "Without the page cache, "):
            curve = measurements.curve(workload, series)
            within = [point for point in curve if point.memory <= rival.memory]
            best = min(within, key=lambda point: point.seconds, default=None)
            if curve and (best is None or best.seconds > rival.seconds):
                ours = f"takes {figures(best)}" if best else f"needs {curve[0].memory:,.0f} MiB"
                findings.append(f"{condition}{label(rival)} takes {figures(rival)}, and Rushlight {ours}.")
                break
    return " ".join(findings) or "nowhere."


def _time(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def _our_table(measurements, workloads):
    sizes, transfers = ("Budget, MiB", "Memory, MiB"), ("Spilled a step, MiB", "Read back, MiB")
    heading("Rushlight", "Workload", *sizes, "Step", *transfers, "Step, no page cache", "Read from the disk, MiB")
    for name in workloads:
        for point in measurements.measured(name, OURS):
            on_disk = measurements.get(name, ON_DISK, point.setting)
            uncached = "not measured" if point.has_spilled else "the same", "-"
            if point.has_spilled and on_disk is not None and not on_disk.fault:
                uncached = _time(on_disk.seconds), f"{on_disk.read_from_disk:,.0f}"
            sizes = f"{point.setting:,}" if point.setting else "none", f"{point.memory:,.0f}"
            row(
                f"`{name}`", *sizes, _time(point.seconds), f"{point.spilled:,.0f}", f"{point.read_back:,.0f}", *uncached
            )


def _rivals_table(measurements, workloads):
    def cell(point):
        if point.fault:
            return "none: see the notes"
        return f"{figures(point)} at {point.setting}" if point.setting else figures(point)

    heading(
        "PyTorch", "Workload", "As installed", "Every block checkpointed", "Compiled, at `activation_memory_budget`"
    )
    for name in workloads:
        tried = (measurements.tried(name, series) for series in (PYTORCH, BY_HAND, COMPILED))
        row(f"`{name}`", *("; ".join(map(cell, points)) or "not measured" for points in tried))


def _method(points):
    points = [point for point in points if not point.fault]

    def span(field, *series):
        sizes = [round(getattr(point, field)) for point in points if point.series in series]
        return " to ".join(map(str, sorted({min(sizes), max(sizes)}))) + " MiB" if sizes else "not measured"

    yield (
        "Each point has a fresh process, and its time is the median of the steps after the first. Memory is the "
        f"growth of the process after its imports (Rushlight's: {span('imported', OURS)}; PyTorch's: "
        f"{span('imported', *RIVALS)}). The page cache is no part of it."
    )
    yield (
        "Without the page cache, a control group holds the process to the memory that it took with one, and "
        f"{SPARE:.0%} more. What was read from the disk is the system's count."
    )
    if variants := {point.workload: point.variant for point in points if point.series == COMPILED}:
        yield (
            "A compiled run is charged neither its first step nor what is then resident besides tensors "
            f"({span('compiler', COMPILED)}), and its optimizer is fused: "
            + "; ".join(f"`{name}` is {variant}" for name, variant in variants.items())
            + ". By block, `activation_memory_budget` holds for each block, and the rest is compiled with none."
        )


def _caveat(point):
    if point.fault:
        return f"`{point.workload}`, {label(point)}: {point.fault.removeprefix('ValueError: ')}."
    if point.series == ON_DISK and point.read_from_disk < _MOSTLY * point.read_back:
        share = point.read_from_disk / point.read_back
        return f"`{point.workload}`, {label(point)}: only {share:.0%} of what was read back came from the disk."
    return None
