"""Accounts for every piece of belt, by joining what was seen to what the nozzles did."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from beltgrade_edge.nozzle.air import EPSILON_MM, BeltPiece
from beltgrade_edge.nozzle.messages import AirPulse, Order, ValveReport
from beltgrade_edge.vision.observer import BeltVerdict, Judgement, Settings

MAX_AIR_PULSES = 100


@dataclass(frozen=True, slots=True)
class Finding:
    """The half of a verdict that comes from the camera."""

    judgement: Judgement
    settings: Settings
    nozzle: int | None = None  # the one that should eject it
    label: str | None = None
    score: float | None = None
    unfamiliar: bool = False
    reason: str | None = None  # why it is uninspected
    frame: int | None = None
    source: str | None = None

    @property
    def blind(self) -> bool:
        """Whether it shows the board failing to do its job, with no other fault to say so."""
        return self.reason not in (None, "no_model", "cut_off", "encoder")


class Claim(NamedTuple):
    order: Order
    finding: Finding


_order_numbers = itertools.count()


class Ledger:
    """One lane's account. Belt is claimed, then settled, each from where the last one ended."""

    def __init__(
        self,
        lane: int,
        start_mm: float,
        send: Callable[[Order], None],
        record: Callable[[BeltVerdict], None],
        unseen: Callable[[str], Finding],
        time_at: Callable[[float], int],
        margin_mm: float = 0,
    ) -> None:
        self._lane, self._send, self._record = lane, send, record
        self.unseen, self._time_at, self._margin_mm = unseen, time_at, margin_mm
        self._claims: deque[Claim] = deque()
        self.air: deque[AirPulse] = deque(maxlen=MAX_AIR_PULSES)  # what lost nozzle processes left
        self.claimed_mm = self.settled_mm = start_mm
        self.missing = "no_frame"  # why belt that nobody has claimed was not inspected

    def claim(self, end_mm: float, finding: Finding) -> None:
        """Order what to do with the belt up to here.

        With no new belt the order is empty, and tells the nozzle process that grading goes on.
        """
        start_mm, self.claimed_mm = self.claimed_mm, max(self.claimed_mm, end_mm)
        number = next(_order_numbers)
        order = Order(number, self._lane, start_mm, self.claimed_mm, finding.nozzle, finding.blind)
        self._send(order)
        if self.claimed_mm > max(start_mm, self.settled_mm):
            self._claims.append(Claim(order, finding))

    def settle(self, outcome: ValveReport) -> None:
        # Belt that was never reported on was lost with an earlier nozzle process.
        self.abandon(outcome.start_mm, "nozzle_process")
        if outcome.end_mm <= self.settled_mm:
            return
        claim = self._claims[0] if self._claims else None
        if claim and claim.order.number == outcome.order:
            finding = claim.finding
        elif claim:
            finding = self.unseen(claim.finding.reason or "late")
        else:
            finding = self.unseen(self.missing)
        self._close(outcome, finding)

    def abandon(self, end_mm: float, reason: str) -> None:
        """Settle belt that no nozzle process will report on."""
        while self.settled_mm < end_mm - EPSILON_MM:
            if self._claims:
                order, finding = self._claims[0]
                until_mm = min(end_mm, order.end_mm)
            else:
                finding, until_mm = self.unseen(self.missing), end_mm
            lost = BeltPiece(
                self._lane, self.settled_mm, until_mm, None, finding.nozzle, reason=reason
            )
            for outcome in lost.outcomes(self.air, self._margin_mm, 0):
                self._close(outcome, finding)

    def _close(self, outcome: ValveReport, finding: Finding) -> None:
        start_mm, end_mm = self.settled_mm, outcome.end_mm
        self.settled_mm = end_mm
        while self._claims and self._claims[0].order.end_mm <= end_mm:
            self._claims.popleft()
        self._record(
            BeltVerdict(
                lane=self._lane,
                start_mm=start_mm,
                end_mm=end_mm,
                time_ns=self._time_at((start_mm + end_mm) / 2),
                judgement=finding.judgement,
                label=finding.label,
                score=finding.score,
                reject=outcome.nozzle is not None and not outcome.stray,
                unfamiliar=finding.unfamiliar,
                uninspected_reason=finding.reason,
                action=outcome.action,
                suppressed_reason=outcome.reason,
                nozzle=outcome.nozzle,
                frame=finding.frame,
                source=finding.source,
                settings=finding.settings,
            )
        )
