"""Good objects that were lost to air meant for something else, in their own lane or the next."""

from collections import deque
from collections.abc import Callable

from beltgrade_edge.nozzle.air import EPSILON_MM, SLACK_MM
from beltgrade_edge.nozzle.messages import AirPulse
from beltgrade_edge.tracking.ledger import Settled
from beltgrade_edge.tracking.objects import Place
from beltgrade_protocol.verdict import BeltVerdict

LOST_SHARE = 0.25  # of an object's box; with so much air on it, it does not stay on its course
KEPT_PULSES = 200  # of each lane, which is more than lie between any two of a board's nozzles


class Neighbours:
    """Passes each lane's verdicts on in order. That of a good object waits until all of the object
    has passed the nozzles, since its own piece of belt may be only a sliver of it."""

    def __init__(self, lanes: int, record: Callable[[BeltVerdict], None]) -> None:
        self._record = record
        self._waiting: list[deque[Settled]] = [deque() for _ in range(lanes)]
        self._air: list[deque[AirPulse]] = [deque(maxlen=KEPT_PULSES) for _ in range(lanes)]
        self._settled_mm = [-float("inf")] * lanes

    def take(self, settled: Settled) -> None:
        lane = settled.verdict.lane
        self._settled_mm[lane], air = settled.verdict.end_mm, self._air[lane]
        for pulse in settled.air:
            if air and pulse.start_mm <= air[-1].end_mm + EPSILON_MM:
                air[-1] = air[-1]._replace(end_mm=max(air[-1].end_mm, pulse.end_mm))
            else:
                air.append(pulse)
        self._waiting[lane].append(settled)

    def release(self, everything: bool = False) -> None:
        for waiting in self._waiting:
            while waiting:
                verdict, place, _ = waiting[0]
                if place and not verdict.reject:
                    lanes = place.lanes(len(self._waiting))
                    passed_mm = min(self._settled_mm[lane] for lane in lanes)
                    if passed_mm < place.end_mm - EPSILON_MM and not everything:
                        break
                    verdict = self._with_air(verdict, place, lanes)
                waiting.popleft()
                self._record(verdict)

    def _with_air(self, verdict: BeltVerdict, place: Place, lanes: range) -> BeltVerdict:
        areas: dict[int, float] = {}  # by nozzle
        for lane in lanes:
            for pulse in reversed(self._air[lane]):
                if pulse.end_mm <= place.start_mm:
                    break
                area = place.shared(Place(pulse.start_mm, pulse.end_mm, lane, lane + 1))
                areas[pulse.nozzle] = areas.get(pulse.nozzle, 0) + area
        if areas and sum(areas.values()) >= LOST_SHARE * place.area:
            return verdict.changed(action="fired", nozzle=max(areas, key=areas.__getitem__))
        if verdict.action == "fired" and verdict.length_mm <= SLACK_MM:
            return verdict.changed(action="passed", nozzle=None)
        return verdict
