"""Which points make each workload's curves, and the file that keeps their measurements."""

import json
from dataclasses import asdict, dataclass

OURS, ON_DISK, PYTORCH, BY_HAND, COMPILED = "rushlight", "on-disk", "pytorch", "by-hand", "compiled"
RIVALS = PYTORCH, BY_HAND, COMPILED
SERIES = {
    OURS: "Rushlight",
    ON_DISK: "Rushlight, no page cache",
    PYTORCH: "PyTorch",
    BY_HAND: "PyTorch, blocks checkpointed",
    COMPILED: "torch.compile",
}

# In MiB. The last of each is near the floor, which is what the workload's largest operation needs.
_BUDGETS = {
    "mlp": (4,),
    "lstm": (64, 56),
    "tree": (160, 80, 64),
    "pinn": (240, 160, 80, 32),
    "resnet": (550, 400, 320),
    "unet": (400, 250, 180),
    "deep": (800, 400, 160, 64),
    "gpt2": (2048, 1024, 640),
}
_ACTIVATION_SHARES = {"deep": (0.5, 0.1)}  # The others have one, since each takes minutes to compile.


def settings(workload, series):
    """Budgets in MiB, or values of `activation_memory_budget`. None is no limit."""
    if series == COMPILED:
        return _ACTIVATION_SHARES.get(workload, (0.5,))
    return {OURS: (None, *_BUDGETS[workload]), ON_DISK: _BUDGETS[workload]}.get(series, (None,))


@dataclass
class Point:
    """Sizes are in MiB. Times and transfers are those of one step."""

    workload: str
    series: str
    setting: float | None
    machine: str
    fault: str = ""  # Why there are no figures.
    variant: str = ""
    seconds: float = 0
    memory: float = 0
    imported: float = 0  # Left out of `memory`.
    compiler: float = 0  # Likewise.
    has_spilled: bool = False  # At any time: a value that never changes is written only once.
    spilled: float = 0
    read_back: float = 0
    read_from_disk: float = 0


class Measurements:
    def __init__(self, path):
        self._path = path
        points = [Point(**fields) for fields in json.loads(path.read_text())] if path.exists() else []
        self._points = {(point.workload, point.series, point.setting): point for point in points}

    def add(self, point):
        self._points[point.workload, point.series, point.setting] = point
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".new")
        draft.write_text(json.dumps([asdict(each) for each in self._points.values()], indent=1))
        draft.replace(self._path)

    def get(self, workload, series, setting):
        return self._points.get((workload, series, setting))

    def tried(self, workload, *series):
        found = (self.get(workload, each, setting) for each in series for setting in settings(workload, each))
        return [point for point in found if point is not None]

    def measured(self, workload, *series):
        return [point for point in self.tried(workload, *series) if not point.fault]

    def curve(self, workload, series):
        """From the least memory up. A run that spills nothing has no use for a page cache, so it is on both of ours."""
        points = self.measured(workload, series)
        if series == ON_DISK and points:
            points += [point for point in self.measured(workload, OURS) if not point.has_spilled]
        return sorted(points, key=lambda point: point.memory)
