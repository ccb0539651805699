"""A report at a terminal: the window as it is typed, and the answer in brief."""

from datetime import datetime
from zoneinfo import ZoneInfo

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.output import columns, moment, plain, print_columns, print_rows
from beltgrade_trainer.reports.contents import Report
from beltgrade_trainer.reports.products import Product
from beltgrade_trainer.reports.scope import unix_s
from beltgrade_trainer.reports.wording import WHY_UNINSPECTED, describe, figure

STRETCHES_SHOWN = 20
BELT_COLUMNS = (
    "board",
    "passed",
    "ejected",
    "suppressed",
    "unfamiliar",
    "uninspected_passed_mm",
    "no_verdicts_s",
)


def window(start: str, end: str | None, zone: ZoneInfo, now_s: float) -> tuple[float, float]:
    return _edge_s(start, zone), now_s if end is None else _edge_s(end, zone)


def _edge_s(text: str, zone: ZoneInfo) -> float:
    try:
        when = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BeltgradeError(f'{text!r} is not a time; write it like "2027-01-31 06:00"') from None
    return unix_s(when, zone)


def print_report(report: Report, zone: ZoneInfo) -> None:
    title = "Shift" if report.lot is None else f"Lot {report.lot}"
    print(plain(f"{title}, {moment(report.start_s, zone)} to {moment(report.end_s, zone)}"))
    print(*map(plain, (*report.findings, *report.unsorted)), "", sep="\n")
    belts = [belt.model_dump() for belt in report.belts]
    print_rows(({key: belt[key] for key in BELT_COLUMNS} for belt in belts), False, "No belt ran.")
    for product in report.products or ():
        _print_product(product)
    if report.reject_reasons:
        print()
        shown = ("reason", "rejects", "pictures")
        print_rows((columns(why, *shown) for why in report.reject_reasons), False, "")
    if any(why.pictures for why in report.reject_reasons):
        print(f"See them with `beltgrade fleet rejects`, or on the dashboard at {report.gallery}")
    if len(report.stretches) > STRETCHES_SHOWN:
        print(f"\nThere are over {STRETCHES_SHOWN} uninspected stretches; --csv FILE lists them.")
    elif report.stretches:
        lines = [["BOARD", "FROM", "SECONDS", "METRES", "OF THOSE PASSED", "WHY"]]
        for one in report.stretches:
            when = [moment(one.start_s, zone), f"{one.end_s - one.start_s:.1f}"]
            metres = [
                "?" if m is None else f"{m / 1000:.2f}" for m in (one.length_mm, one.passed_mm)
            ]
            lines.append([one.board, *when, *metres, describe(one.reason, WHY_UNINSPECTED)])
        print()
        print_columns(lines)


def _print_product(product: Product) -> None:
    for one in product.quantities:
        estimate, low, high = (figure(v, one.name) for v in (one.estimate, one.low, one.high))
        title = f"{product.recipe}, {one.heading}: {estimate} (90% interval {low} to {high})"
        print("", *map(plain, (title, *one.findings)), sep="\n")
        lines = [["BAG", "BOARD", "LAB", "BELT", "LOW", "HIGH", "AGREES"]]
        for bag in one.bags:
            if bag.belt:
                lab, *belt = (figure(v, one.name) for v in (bag.lab, *vars(bag.belt).values()))
                agrees = "yes" if bag.agrees else "no"
                lines.append([bag.id, bag.board, bag.bound + lab, *belt, agrees])
        if lines[1:]:
            print_columns(lines)
    if objects := product.objects:
        rate = f", {objects.per_min:,.0f} a minute on a belt" if objects.per_min else ""
        print("", plain(f"{product.recipe}: {objects.objects:,} objects{rate}"), sep="\n")
        lines = [["CLASS", "OBJECTS", "BY COUNT", "BY AREA", "EJECTED", "NOT EJECTED", "LOST"]]
        for own in objects.classes:
            shares = [f"{own.objects:,}", f"{own.by_count:.1%}", f"{own.by_area:.1%}"]
            fates = (f"{count:,}" for count in (own.ejected, own.suppressed, own.lost))
            lines.append([own.label or "(unfamiliar)", *shares, *fates])
        print_columns(lines)
        lines = [["SIZE", "MEAN", "5% UNDER", "MEDIAN", "5% OVER"]]
        for size in objects.sizes:
            figures = (figure(v, size.name) for v in (size.mean, size.p5, size.median, size.p95))
            lines.append([size.name, *figures])
        print_columns(lines)
