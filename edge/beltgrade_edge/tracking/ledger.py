"""Accounts for every piece of belt, by joining what was seen to what the nozzles did."""

import itertools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from beltgrade_edge.nozzle.air import EPSILON_MM, BeltPiece
from beltgrade_edge.nozzle.messages import AirPulse, Order, ValveReport
from beltgrade_edge.tracking.objects import Place
from beltgrade_protocol.verdict import BeltVerdict

MAX_AIR_PULSES = 100


class Claim(NamedTuple):
    order: Order
    verdict: BeltVerdict
    place: Place | None  # of the object whose own verdict it is


class Settled(NamedTuple):
    verdict: BeltVerdict
    place: Place | None
    air: tuple[AirPulse, ...]  # that flowed on its belt


_order_numbers = itertools.count()


class Ledger:
    """One lane's account. Belt is claimed, then settled, each from where the last one ended."""

    def __init__(
        self,
        lane: int,
        start_mm: float,
        send: Callable[[Order], None],
        record: Callable[[Settled], None],
        unseen: Callable[[str], BeltVerdict],
        time_at: Callable[[float], int],
        margin_mm: float = 0,
    ) -> None:
        self._lane, self._send, self._record = lane, send, record
        self.unseen, self._time_at, self._margin_mm = unseen, time_at, margin_mm
        self._claims: deque[Claim] = deque()
        self.air: deque[AirPulse] = deque(maxlen=MAX_AIR_PULSES)  # what lost nozzle processes left
        self.claimed_mm = self.settled_mm = start_mm
        self.missing = "no_frame"  # why belt that nobody has claimed was not inspected

    def claim(self, end_mm: float, verdict: BeltVerdict, place: Place | None = None) -> None:
        """Order what to do with the belt up to here.

        With no new belt the order is empty, and tells the nozzle process that grading goes on.
        """
        start_mm, self.claimed_mm = self.claimed_mm, max(self.claimed_mm, end_mm)
        number = next(_order_numbers)
        # A frame's own verdict, such as "cut_off" or "no_model", is no failure to see the belt.
        blind = verdict.judgement == "uninspected" and verdict.frame is None
        order = Order(number, self._lane, start_mm, self.claimed_mm, verdict.nozzle, blind)
        self._send(order)
        if self.claimed_mm > max(start_mm, self.settled_mm):
            self._claims.append(Claim(order, verdict, place))

    def settle(self, report: ValveReport) -> None:
        # Belt that was never reported on was lost with an earlier nozzle process.
        self.abandon(report.start_mm, "nozzle_process")
        if report.end_mm <= self.settled_mm:
            return
        claim = self._claims[0] if self._claims else None
        if claim and claim.order.number == report.order:
            verdict = claim.verdict
        elif claim:
            uninspected = claim.verdict.judgement == "uninspected"
            verdict = claim.verdict if uninspected else self.unseen("late")
        else:
            verdict = self.unseen(self.missing)
        self._close(report, verdict)

    def abandon(self, end_mm: float, reason: str) -> None:
        """Settle belt that no nozzle process will report on."""
        while self.settled_mm < end_mm - EPSILON_MM:
            if self._claims:
                order, verdict, _ = self._claims[0]
                until_mm = min(end_mm, order.end_mm)
            else:
                verdict, until_mm = self.unseen(self.missing), end_mm
            lost = BeltPiece(
                self._lane, self.settled_mm, until_mm, None, verdict.nozzle, reason=reason
            )
            for report in lost.outcomes(self.air, self._margin_mm, 0):
                self._close(report, self._claims[0].verdict if self._claims else verdict)

    def _close(self, report: ValveReport, verdict: BeltVerdict) -> None:
        start_mm, end_mm = self.settled_mm, report.end_mm
        self.settled_mm, claims, place = end_mm, self._claims, None
        if verdict.box and claims and verdict is claims[0].verdict:
            # Air may cut a claim into several reports, and a spot or object counts only once.
            place = claims[0].place
            claims[0] = Claim(claims[0].order, verdict.as_remainder(), None)
        while claims and claims[0].order.end_mm <= end_mm:
            claims.popleft()
        verdict = verdict.changed(
            start_mm=start_mm,
            end_mm=end_mm,
            time_ns=self._time_at((start_mm + end_mm) / 2),
            reject=report.nozzle is not None and not report.stray,
            nozzle=report.nozzle,
            action=report.action,
            suppressed_by=report.reason,
        )
        self._record(Settled(verdict, place, report.air))
