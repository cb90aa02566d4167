"""`view`: small views that hold large storages."""

from __future__ import annotations

from rushlight.diagnose.crowd import Crowd
from rushlight.diagnose.findings.detector import Detector
from rushlight.diagnose.findings.finding import Finding
from rushlight.diagnose.heap.blocks import size_of
from rushlight.diagnose.heap.slivers import FIX, Slivers, find_slivers
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.inspector import Occasion
from rushlight.diagnose.listening import Subscriptions
from rushlight.memory.origin import Origin, Site

_MANY, _SOME_BYTES = 8, 8 << 20
_SEVERAL, _LARGE = 4, 32 << 20
_LEAST_SHARE = 1 / 10  # Of the device's memory.
_TINY_SHARE = 1 / 16  # Of its storage, that a single view may show.
_MANY_PASSES = 32


class Views(Detector):
    """A collection of such views is a finding at once. A single one is usual, as with `logits = model(x)[:, -1]`, and
    counts only if it was held at a peak, or through many steps, and the very same one is still held at the end."""

    kind = "view"

    def listen(self, subscriptions: Subscriptions) -> None:
        # Memory is known by the identity of its origin, which unlike its buffer outlasts a spill.
        self._singles: dict[Site, tuple[Origin, int]] = {}  # With the peaks that it has seen.
        self._large: dict[int, tuple[Origin, int]] = {}  # With the backward passes before it.
        subscriptions.add(self.inspector.surveyed, self._examine)

    def _examine(self, survey: Survey, occasion: Occasion) -> None:
        groups = find_slivers(survey)
        kept = {device: size_of(survey.kept(device)) for device in {group.blocks[0].allocator for group in groups}}
        crowd = Crowd(survey, self.inspector.device) if groups and occasion is Occasion.SHORTAGE else None
        for group in groups:
            wasted, count, in_use = group.held - group.shown, len(group.blocks), kept[group.blocks[0].allocator]
            is_much = (count >= _MANY and wasted >= _SOME_BYTES) or (
                wasted >= _LARGE and (count >= _SEVERAL or self._has_lasted(group, occasion))
            )
            if (crowd is not None and crowd.is_much(crowd.wasted_by(group))) or (
                is_much and wasted >= in_use * _LEAST_SHARE and not _is_one_steps_work(group)
            ):
                self.findings.tell(Finding(self.kind, group.site, str(group.holder), wasted, group.describe(), FIX))
        if occasion is Occasion.PEAK:
            self._note_large_buffers(survey)

    def _note_large_buffers(self, survey: Survey) -> None:
        """The peak that a buffer makes comes before any view of it, and may be the last."""
        origins = [block.origin for block in survey.blocks.values() if block.size >= _LARGE and block.takes_room]
        self._large = {id(origin): self._large.get(id(origin), (origin, self.training.passes)) for origin in origins}

    def _has_lasted(self, group: Slivers, occasion: Occasion) -> bool:
        origin = group.blocks[0].origin
        if group.shown > group.held * _TINY_SHARE:
            return False
        earlier, peaks = self._singles.get(group.site, (None, 0))
        peaks = (peaks if earlier is origin else 0) + (occasion is Occasion.PEAK)
        self._singles[group.site] = origin, peaks
        noted, passes = self._large.get(id(origin), (None, 0))
        is_old = noted is origin and self.training.passes - passes >= _MANY_PASSES
        return (peaks > 0 or is_old) and occasion is Occasion.END


def _is_one_steps_work(group: Slivers) -> bool:
    """Views with history that one backward pass is to use. If it never comes, they are the matter of `leak`."""
    nodes = [block.tensors[0].node if block.tensors else None for block in group.blocks]
    return None not in nodes and len({node.passed for node in nodes if node is not None}) <= 2
