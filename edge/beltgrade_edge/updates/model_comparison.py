"""Comparing a candidate with another model on the same tiles, away from the grading loop."""

import statistics
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from beltgrade.model.grading import Model
from beltgrade_edge.updates.trial import frame_ms
from beltgrade_edge.vision.observer import GradedFrame
from beltgrade_protocol.orders import Guard
from beltgrade_protocol.records import Comparison

DUTY = 0.25  # of one core, for a model whose features have to be computed too
TIMED_FRAMES = 30
# On a board that is over its budget, the candidate is the cause if the model before it would fit,
# or takes less than this share of its time. With none, if it takes this share of the loop's.
CHEAPER = 0.75
OWN_SHARE = 0.5


class ModelComparison:
    """The loop runs one of the two models, and `other` runs here.

    In shadow the other is the candidate. On probation it is the model that was replaced, or None
    if there was none, which leaves only the time budget to watch.
    """

    def __init__(
        self, other: Model | None, guard: Guard, budget_ms: float, shadow_ms: float | None = None
    ) -> None:
        self.frames = 0
        self._other = other
        self._guard = guard
        self._budget_ms = budget_ms
        self._shadow_ms = shadow_ms  # the candidate's time in its trial run; None on probation
        self._loop_ms: deque[float] = deque(maxlen=TIMED_FRAMES)
        self._tiles = 0
        # In tiles. One of many objects counts by the share of them that is rejected.
        self._loop_rejects = self._other_rejects = self._disagreements = 0.0
        self._rest_until_s = 0.0
        self._position_mm = float("nan")
        self._slow_frame: GradedFrame | None = None  # the latest that was over the budget
        self._is_cause: bool | None = True if shadow_ms is not None else None

    def see(self, frames: Sequence[GradedFrame], running: Model) -> None:
        """`running` is the model, with the settings in force, that graded these frames."""
        self.frames += len(frames)
        self._loop_ms.extend(frame.grade_ms for frame in frames)
        self._compare(frames, running)
        for frame in frames:
            if frame.grade_ms > self._budget_ms:
                self._slow_frame = frame
        if self._is_cause is None and self._slow_frame and self._overrun:
            self._is_cause = self._causes_overrun(self._slow_frame, running)

    def _compare(self, frames: Sequence[GradedFrame], running: Model) -> None:
        # A stopped belt shows the same product again and again, which proves nothing.
        moved = {frame.position_mm: frame for frame in frames}
        moved.pop(self._position_mm, None)
        self._position_mm = frames[-1].position_mm if frames else self._position_mm
        graded = [
            (tile.pixels, verdict)
            for frame in moved.values()
            for tile in frame.tiles
            if (verdict := tile.verdict) and verdict.vector is not None and not verdict.cut_off
        ][: self._guard.tiles - self._tiles]
        if not graded:
            return
        if self._other is None:
            self._tiles += len(graded)
            return
        if self._other.sensitivity != running.sensitivity:
            self._other = self._other.with_settings(sensitivity=running.sensitivity)
        if self._other.needs_only_vectors_of(running):
            verdicts = self._other.grade_vectors(np.stack([own.vector for _, own in graded]))
        else:
            verdicts = []
            started_s = time.monotonic()
            # Resting from when the last rest ended lets a cheap model grade several at a time.
            self._rest_until_s = max(self._rest_until_s, started_s - 0.1)
            while len(verdicts) < len(graded) and self._rest_until_s <= started_s:
                before_s = time.monotonic()
                verdicts.append(self._other.grade(graded[len(verdicts)][0]))
                self._rest_until_s += (time.monotonic() - before_s) / DUTY
        for (_, own), others in zip(graded, verdicts, strict=False):
            self._tiles += 1
            # The older model ejects all that it does not know, which the candidate may have been
            # trained to put right. Such a tile counts for neither.
            if not (others if self._shadow_ms is None else own).unfamiliar:
                self._loop_rejects += own.reject_share
                self._other_rejects += others.reject_share
                self._disagreements += abs(own.reject_share - others.reject_share)

    @property
    def totals(self) -> Comparison:
        live, candidate = round(self._loop_rejects), round(self._other_rejects)
        candidate_ms = self._shadow_ms
        if candidate_ms is None:
            live, candidate = candidate, live
            candidate_ms = statistics.median(self._loop_ms) if self._loop_ms else None
        return Comparison(
            tiles=self._tiles if self._other else 0,
            live_rejects=live,
            candidate_rejects=candidate,
            disagreements=round(self._disagreements),
            candidate_ms=candidate_ms,
            budget_ms=self._budget_ms,
        )

    @property
    def finished(self) -> bool:
        return self._tiles >= self._guard.tiles

    @property
    def failure(self) -> str | None:
        """Known before the end if the candidate is far out, which cuts the damage short."""
        result = self.totals
        if self._is_cause and (overrun := self._overrun):
            return overrun
        shift = abs(result.candidate_rejects - result.live_rejects)
        if shift > self._guard.max_reject_shift * self._guard.tiles:
            return (
                f"it rejected {result.candidate_rejects} of {result.tiles} tiles, where the live "
                f"model rejected {result.live_rejects} of the same"
            )
        return None

    @property
    def _overrun(self) -> str | None:
        if self.frames < TIMED_FRAMES and not self.finished:
            return None
        return over_budget(self.totals.candidate_ms or 0.0, self._budget_ms)

    def _causes_overrun(self, frame: GradedFrame, candidate: Model) -> bool:
        """On a board that is overloaded or throttled, going back would not help."""
        tiles = [tile.pixels for tile in frame.tiles]
        # Copies, since the originals' threads belong to the loop.
        candidate_ms = frame_ms(candidate.with_settings(threads=1), tiles)
        loop_ms = statistics.median(self._loop_ms)
        if self._other is None:
            return candidate_ms > OWN_SHARE * loop_ms
        other_ms = frame_ms(self._other.with_settings(threads=1), tiles)
        return other_ms < max(CHEAPER, self._budget_ms / loop_ms) * candidate_ms


def over_budget(taken_ms: float, budget_ms: float) -> str | None:
    if taken_ms <= budget_ms:
        return None
    return f"it takes {taken_ms:.1f} ms a frame, and the budget is {budget_ms:.1f} ms"
