"""Which settings were in force as each piece of belt passed the camera."""

import math
from bisect import bisect_right
from collections.abc import Iterator

from beltgrade_edge.nozzle.air import EPSILON_MM
from beltgrade_protocol.verdict import BeltVerdict, Settings


class SettingsLog:
    def __init__(self, settings: Settings) -> None:
        self._from_mm = [-math.inf]
        self._settings = [settings]

    def change(self, position_mm: float, settings: Settings) -> None:
        if settings == self._settings[-1]:
            return
        if position_mm <= self._from_mm[-1]:
            self._settings[-1] = settings  # no belt went by under the last ones
        else:
            self._from_mm.append(position_mm)
            self._settings.append(settings)

    def take_back(self, position_mm: float) -> None:
        """The belt has come only this far, though changes may have been placed further on."""
        while self._from_mm[-1] > position_mm:
            self._from_mm.pop()
            self.change(position_mm, self._settings.pop())

    def forget(self, before_mm: float) -> None:
        count = self._index(before_mm)
        del self._from_mm[1 : count + 1], self._settings[:count]

    def applied(self, verdict: BeltVerdict) -> Iterator[BeltVerdict]:
        """Belt that no frame showed is cut at each change. A frame's verdict stays whole, and keeps
        the recipe that graded it."""
        start_mm, end_mm = verdict.start_mm, verdict.end_mm
        if verdict.frame is not None:
            then, own = self._settings[self._index((start_mm + end_mm) / 2)], verdict.settings
            if (then.lot, then.armed) != (own.lot, own.armed):
                own = own.model_copy(update={"lot": then.lot, "armed": then.armed})
                verdict = verdict.changed(settings=own)
            yield verdict
            return
        cuts_mm = [mm for mm in self._from_mm if start_mm + EPSILON_MM < mm < end_mm - EPSILON_MM]
        for low_mm, high_mm in zip([start_mm, *cuts_mm], [*cuts_mm, end_mm], strict=True):
            settings = self._settings[self._index((low_mm + high_mm) / 2)]
            yield verdict.changed(start_mm=low_mm, end_mm=high_mm, settings=settings)

    def _index(self, position_mm: float) -> int:
        return bisect_right(self._from_mm, position_mm) - 1
