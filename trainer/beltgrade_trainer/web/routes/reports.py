"""Lot and shift reports, and the audit log."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Depends, Query, Response

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.api_types import Id, Line
from beltgrade_trainer.fleet.audit_log import Change, list_changes
from beltgrade_trainer.reports import lots
from beltgrade_trainer.reports.compiling import lot_report, shift_products, shift_report
from beltgrade_trainer.reports.contents import LotSummary, Report
from beltgrade_trainer.reports.products import Product
from beltgrade_trainer.reports.scope import unix_s
from beltgrade_trainer.reports.spreadsheet import audit_csv, report_csv
from beltgrade_trainer.web.access import VIEWERS, Reading, State, download

router = APIRouter(tags=["Reports"], dependencies=[VIEWERS])

Limit = Annotated[int, Query(ge=1, le=1000)]
When = Annotated[datetime, Query(description="ISO 8601. Without an offset, it is in `zone`.")]
Cut = Annotated[int | None, Query(ge=1, le=10**6, description="Rows in each list. Default: all.")]


def _zone(
    state: State,
    zone: Annotated[Line, Query(description="Such as Europe/Rome. Default: the trainer's.")] = "",
) -> ZoneInfo:
    try:
        return ZoneInfo(zone or state.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BeltgradeError(f"{zone!r} is not a time zone; write it like Europe/Rome") from None


def _board(board: Line | None = None) -> str | None:
    return board or None  # a form sends an empty one for "all"


Zone = Annotated[ZoneInfo, Depends(_zone)]
Board = Annotated[str | None, Depends(_board)]


@router.get("/lots")
def list_lots(db: Reading, search: Line = "", limit: Limit = 50) -> list[LotSummary]:
    """The most recent lots whose names contain `search`."""
    return lots.list_lots(db, search, limit)


@router.get("/reports/lot")
def get_lot_report(lot: Line, db: Reading, board: Board, limit: Cut = None) -> Report:
    return lot_report(db, lot, board, limit)


@router.get("/reports/lot.csv", response_class=Response)
def download_lot_report(lot: Line, db: Reading, board: Board, zone: Zone) -> Response:
    report = lot_report(db, lot, board, None)
    return download(report_csv(report, zone), "text/csv", f"lot {lot}.csv")


@router.get("/reports/shift")
def get_shift_report(
    start: When,
    end: When,
    db: Reading,
    board: Board,
    zone: Zone,
    limit: Cut = None,
    products: Annotated[bool, Query(description="False skips adding up what was measured.")] = True,
) -> Report:
    """Any window of up to 31 days. The answer has its edges as they were used."""
    return shift_report(db, unix_s(start, zone), unix_s(end, zone), board, limit, products=products)


@router.get("/reports/shift/products")
def get_shift_products(
    start: When, end: When, db: Reading, board: Board, zone: Zone
) -> list[Product]:
    """What a shift report with `products=false` leaves out."""
    return shift_products(db, unix_s(start, zone), unix_s(end, zone), board)


@router.get("/reports/shift.csv", response_class=Response)
def download_shift_report(
    start: When, end: When, db: Reading, board: Board, zone: Zone
) -> Response:
    report = get_shift_report(start, end, db, board, zone)
    begun = datetime.fromtimestamp(report.start_s, zone)
    return download(report_csv(report, zone), "text/csv", f"shift {begun:%Y-%m-%d %H%M}.csv")


@router.get("/audit")
def read_audit_log(
    db: Reading, search: Line = "", before: Id | None = None, limit: Limit = 100
) -> list[Change]:
    """Who changed what, newest first. For the next page, pass the last id as `before`."""
    return list_changes(db, search, before, limit)


@router.get("/audit.csv", response_class=Response)
def download_audit_log(db: Reading, zone: Zone, search: Line = "") -> Response:
    return download(audit_csv(list_changes(db, search), zone), "text/csv", "audit log.csv")
