"""`leak`: history that piles up from step to step.

A pile alone proves nothing: an episode's log-probabilities, or a sum over micro-batches, wait for one backward pass.
It is a leak once it has outlived optimizer steps, has filled memory, or has died without that pass. Until then it is a
*suspect*, whose finding is written in advance, since its holder may be gone by the time of the verdict.
"""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Sequence

from rushlight.core import events
from rushlight.core.node import Node, Pass
from rushlight.core.tensor import Tensor
from rushlight.diagnose.crowd import Crowd
from rushlight.diagnose.findings.detector import Detector
from rushlight.diagnose.findings.finding import Finding
from rushlight.diagnose.findings.training import Trainer
from rushlight.diagnose.heap.piles import LEAST_TURNS, Mark, Pile
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.inspector import Occasion
from rushlight.diagnose.listening import Subscriptions

_MANY_STEPS = 32  # A pile that has outlived this many is no window of recent steps.
_MANY_RETAINING_PASSES = 512  # With no optimizer in sight, and a graph that could still be used, it takes more.
_MANY_RETRACING_PASSES = 128  # Fewer, if each of them runs all that came before.
_SOME_TURNS = 8  # A pile that has ended needs this many, and one that only waited needs some size too.
_SOME_BYTES, _SOME_NODES = 1 << 20, 256
_LARGE = 32 << 20  # At this size, `LEAST_TURNS` are enough.
_LONGEST_WINDOW = 256  # A deque that is longer than this is a store, whatever its `maxlen`.


class _Suspect:
    def __init__(self, pile: Pile, finding: Finding, is_serious: bool) -> None:
        self.finding, self.is_serious, self.is_waiting = finding, is_serious, pile.is_waiting
        self.oldest, self.newest = weakref.ref(pile.members[0]), weakref.ref(pile.members[-1])
        self.first = pile.members[0].sequence
        self.leaves = frozenset(pile.leaf_users)
        sequences = sorted(node.sequence for node in pile.reach)
        # A backward pass through these puts it to use. Each turn's own pass is no such thing, and runs only new nodes.
        self.sequences = frozenset(sequences if self.is_waiting else sequences[: len(sequences) // 2])


class Leaks(Detector):
    kind = "leak"

    def listen(self, subscriptions: Subscriptions) -> None:
        self._suspects: dict[Mark, _Suspect] = {}
        self._acquitted: set[Mark] = set()  # Piles like these have been seen to be used, or to be windows.
        self._told: set[int] = set()  # The oldest member of each pile that has been reported.
        self._is_outdated = False  # Whether a waiting pile may have grown since its survey.
        subscriptions.add(self.inspector.surveyed, self._examine)
        subscriptions.add_unguarded(self.inspector.swept, self._bury)
        subscriptions.add_unguarded(self.training.stepped, self._stepped)
        subscriptions.add(events.backward_began, self._backward_began)

    def conclude(self, finished: bool) -> None:
        self._bury()
        for mark, suspect in list(self._suspects.items()):
            if finished or not suspect.is_waiting:
                self._convict(mark, "It had no backward pass" if suspect.is_waiting else "")

    def _examine(self, survey: Survey, occasion: Occasion) -> None:
        self._bury()
        crowd = Crowd(survey, self.inspector.device) if occasion is Occasion.SHORTAGE else None
        for pile in survey.piles:
            if len(pile.nodes) < LEAST_TURNS:
                continue
            if pile.is_stepwise or pile.is_waiting:
                if not self._is_known(pile):
                    self._judge(pile, occasion, crowd is not None and crowd.is_much(crowd.by_pile[pile]))
            elif pile.is_retraced and pile.holder.is_typeable and not self._is_known(pile):
                self._judge_retraced(pile)

    def _judge_retraced(self, pile: Pile) -> None:
        """Each step's pass runs through all earlier steps. That can be meant within one sequence, until its update."""
        if self._has_optimizer(pile):
            steps, enough = self._steps_outlived(pile), _MANY_STEPS
        else:
            steps, enough = self.training.rounds_of(pile.nodes), _MANY_RETRACING_PASSES
        if steps >= enough:
            self._told.add(pile.members[0].sequence)
            message = f"{pile.describe(f'{steps:,} steps')}. Each backward pass runs through all of it"
            fix = "call .detach() on it between steps, and take away retain_graph=True"
            self.findings.tell(Finding(self.kind, pile.mark.site, str(pile.holder), pile.size, message, fix))

    def _is_known(self, pile: Pile) -> bool:
        """Whether it has been seen under another holder, such as the list that this sum was made from."""
        others = self._told | {suspect.first for mark, suspect in self._suspects.items() if mark != pile.mark}
        return not self.findings.wants(self.kind, pile.mark.site) or any(node.sequence in others for node in pile.nodes)

    def _judge(self, pile: Pile, occasion: Occasion, fills_memory: bool) -> None:
        is_window = pile.window is not None and pile.window <= _LONGEST_WINDOW
        if (is_window and not fills_memory) or (pile.is_waiting and self.inspector.backward_depth):
            return
        if not pile.holder.is_typeable and pile.is_stepwise and occasion is not Occasion.SHORTAGE:
            return  # With no holder it may be garbage, which is the matter of `cycle`.
        if pile.is_stepwise and self.training.rounds_of(pile.nodes) < LEAST_TURNS:
            return  # It was made in one go, and is being used up: each backward pass adds nothing to it.
        steps = self._steps_outlived(pile)
        is_training = pile.is_stepwise or steps >= LEAST_TURNS
        turns = max(steps, 0 if is_training else pile.turns)
        if is_training and not self._has_optimizer(pile):
            turns = len(pile.passes)
        is_spent = steps > 0 or not any(backward.retains_graph for backward in pile.passes)
        is_large = turns >= LEAST_TURNS and pile.size >= _LARGE
        is_certain = is_training and (turns >= _MANY_STEPS or is_large if is_spent else turns >= _MANY_RETAINING_PASSES)
        has_size = is_training or pile.size >= _SOME_BYTES or len(pile.nodes) >= _SOME_NODES

        history = f"{max(turns, pile.turns):,} {'steps' if is_training else 'forward passes'}"
        holder = str(pile.holder) if pile.holder.is_typeable else ""
        finding = Finding(self.kind, pile.mark.site, holder, pile.size, pile.describe(history), pile.fix(is_training))
        if pile.mark in self._acquitted and not is_certain:
            return
        if not holder and pile.mark in self._suspects and self._suspects[pile.mark].finding.holder:
            finding = self._suspects[pile.mark].finding  # Its function has returned or raised, but the name was right.
        self._suspects[pile.mark] = _Suspect(pile, finding, is_large or (turns >= _SOME_TURNS and has_size))
        self._is_outdated |= pile.is_waiting
        if is_certain or fills_memory:
            self._suspects[pile.mark].is_serious = True
            self._convict(pile.mark, "" if is_certain else "It has filled memory")
        elif steps and pile.is_waiting and not is_training:
            self._convict_if_serious(pile.mark)

    def _has_optimizer(self, pile: Pile) -> bool:
        return any(id(each) in pile.leaf_users for trainer in self.training for each in trainer.parameters())

    def _steps_outlived(self, pile: Pile) -> int:
        """In how many different steps of one optimizer it has used weights that have since been updated."""
        most = 0
        for trainer in self.training:
            marks = list(trainer.marks)
            users = (node for each in trainer.parameters() for node in pile.leaf_users.get(id(each), ()))
            most = max(most, len({bisect.bisect(marks, node.sequence) for node in users} - {len(marks)}))
        return most

    def _backward_began(self, backward: Pass, outputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
        if not self._suspects:
            return
        if self._is_outdated:  # This pass may use only the newest turns, as when it takes the best of several tries.
            depth, self.inspector.backward_depth = self.inspector.backward_depth, 0
            try:
                self.inspector.inspect()
            finally:
                self.inspector.backward_depth, self._is_outdated = depth, False
        sequences = [node.sequence for node in nodes]
        for mark, suspect in list(self._suspects.items()):
            if not suspect.sequences.isdisjoint(sequences):
                self._acquit(mark)

    def _stepped(self, trainer: Trainer) -> None:
        self._bury()
        for mark, suspect in list(self._suspects.items()):
            if (
                suspect.is_waiting
                and suspect.is_serious
                and not suspect.leaves.isdisjoint(map(id, trainer.parameters()))
            ):
                self._convict_if_serious(mark)

    def _convict_if_serious(self, mark: Mark) -> None:
        if self._suspects[mark].is_serious:
            self._convict(mark, "It had no backward pass before its weights were updated")

    def _bury(self) -> None:
        for mark, suspect in list(self._suspects.items()) if self._suspects else ():
            if suspect.oldest() is None:
                if suspect.newest() is None:
                    self._convict(mark, "It died without a backward pass" if suspect.is_waiting else "")
                else:
                    self._acquit(mark)

    def _acquit(self, mark: Mark) -> None:
        self._acquitted.add(mark)
        self._suspects.pop(mark, None)

    def _convict(self, mark: Mark, reason: str) -> None:
        suspect = self._suspects.pop(mark, None)
        if suspect is not None and suspect.is_serious:
            self._told.add(suspect.first)
            finding = suspect.finding
            self.findings.tell(finding._replace(message=f"{finding.message}. {reason}") if reason else finding)
