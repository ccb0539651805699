"""Accounts for every piece of belt, by joining what was seen to what the nozzles did."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from beltgrade_edge.nozzle.messages import Order, Outcome
from beltgrade_edge.records import Action, BeltVerdict, Judgement, Settings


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
        """Whether it shows the board failing to do its job."""
        return self.reason not in (None, "no_model", "cut_off")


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
    ) -> None:
        self._lane, self._send, self._record = lane, send, record
        self._unseen, self._time_at = unseen, time_at
        self._claims: deque[Claim] = deque()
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

    def settle(self, outcome: Outcome) -> None:
        # Belt that was never reported on was lost with an earlier nozzle process.
        self.abandon(outcome.start_mm, "nozzle_process")
        if outcome.end_mm <= self.settled_mm:
            return
        claim = self._claims[0] if self._claims else None
        if claim and claim.order.number == outcome.order:
            finding = claim.finding
        elif claim:
            finding = self._unseen(claim.finding.reason or "late")
        else:
            finding = self._unseen(self.missing)
        self._close(outcome.end_mm, finding, outcome.nozzle, outcome.action, outcome.reason)

    def abandon(self, end_mm: float, reason: str) -> None:
        """Settle belt that no nozzle will act on."""
        while self.settled_mm < end_mm - 1e-6:
            if self._claims:
                order, finding = self._claims[0]
                until_mm = min(end_mm, order.end_mm)
            else:
                finding, until_mm = self._unseen(self.missing), end_mm
            if finding.nozzle is None:
                self._close(until_mm, finding, None, "passed", None)
            else:
                self._close(until_mm, finding, finding.nozzle, "suppressed", reason)

    def _close(
        self, end_mm: float, finding: Finding, nozzle: int | None, action: Action, why: str | None
    ) -> None:
        start_mm, self.settled_mm = self.settled_mm, end_mm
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
                reject=nozzle is not None,
                unfamiliar=finding.unfamiliar,
                uninspected_reason=finding.reason,
                action=action,
                suppressed_reason=why,
                nozzle=nozzle,
                frame=finding.frame,
                source=finding.source,
                settings=finding.settings,
            )
        )
