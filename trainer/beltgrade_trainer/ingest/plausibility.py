"""Values that the protocol lets through, but that no board can mean.

Once stored, one of them would overflow the fleet's totals, date a run beyond the reach of
retention, or make its recipe's training fail.
"""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image
from beltgrade_protocol.live import Health, Status
from beltgrade_protocol.measurements import HIGHEST_BIN, LOWEST_BIN
from beltgrade_protocol.records import (
    BootRecord,
    LossRecord,
    Record,
    RejectRecord,
    TileRecord,
    VectorRecord,
    VerdictRecord,
)
from beltgrade_protocol.verdict import Summary
from beltgrade_protocol.wire import Message

LONGEST_UPTIME_S = 1e9  # 30 years
SLACK_S = 60.0
LARGEST = 1e12  # of a length in mm, a count of records, a latency or a feature
MOST_ALARMS = 100
MOST_UNLISTED = 1_000_000
# A few kilobytes of PNG can unpack to 200 MB. No real tile of this size fits in a message.
MOST_PIXELS = 16_000_000


def check(message: Message) -> None:
    """Raise BeltgradeError, with the reason, if the message cannot be true."""
    if isinstance(message, Record | Health):
        _within("time since power-on", [message.at_s], 0, LONGEST_UPTIME_S)
    match message:
        case Status():
            _within("number of alarms", [len(message.alarms)], 0, MOST_ALARMS)
        case VerdictRecord():
            _check_verdicts(message)
        case VectorRecord():
            _within("feature", [float(np.abs(message.description.rows()).max())], 0, LARGEST)
        case TileRecord():
            _check_frame(message)
        case BootRecord():
            _within("time since power-on", [message.previous_end_s or 0], 0, LONGEST_UPTIME_S)
        case LossRecord():
            loss = message.loss
            latest_s = message.at_s + SLACK_S if loss.clock == message.clock else LONGEST_UPTIME_S
            _within("time of a loss", [loss.start_s, loss.end_s], 0, latest_s)
            _within("number of records", [loss.records], 0, LARGEST)


def _check_verdicts(batch: VerdictRecord) -> None:
    stretches = batch.uninspected
    _within("time in the batch", (one.end_s for one in stretches), 0, batch.at_s)
    durations_s = [batch.at_s - batch.start_s, *(one.end_s - one.start_s for one in stretches)]
    _within("duration", durations_s, 0, LONGEST_UPTIME_S)
    places_mm = (at_mm for one in stretches for at_mm in (one.start_mm, one.end_mm))
    _within("place on the belt", places_mm, -LARGEST * 1000, LARGEST * 1000)
    lengths_mm = [outcome.length_mm for outcome in batch.outcomes]
    _within("length", [*lengths_mm, *(one.end_mm - one.start_mm for one in stretches)], 0, LARGEST)
    _within("latency", [batch.latency_p99_ms or 0], -LARGEST, LARGEST)
    _within("number of verdicts", [batch.verdicts.unlisted or 0], 0, MOST_UNLISTED)
    for outcome in batch.outcomes:
        for summary in (outcome.measurements or {}).values():
            _check_summary(summary)


def _check_summary(summary: Summary) -> None:
    _within("weight of a measurement", [summary.weight], 0, LARGEST)
    _within("measurement", [summary.sum / summary.weight], -LARGEST, LARGEST)
    if summary.bins:
        first = summary.first_bin or 0
        _within("size", [first, first + len(summary.bins) - 1], LOWEST_BIN, HIGHEST_BIN)
        _within("number of objects", [sum(summary.bins)], summary.weight, summary.weight)


def _check_frame(frame: TileRecord) -> None:
    _within("tile size", frame.geometry.tile_size_px, 1, MOST_PIXELS)
    if frame.geometry.mm_per_px is not None:
        _within("scale", [frame.geometry.mm_per_px], 1 / LARGEST, LARGEST)
    try:
        width, height = Image.open(io.BytesIO(frame.png), formats=["PNG"]).size
    except Exception:  # noqa: BLE001 (Pillow raises many kinds)
        raise BeltgradeError("a frame for labelling is damaged, or is not a PNG") from None
    _within("number of pixels", [width * height], 1, MOST_PIXELS)
    decode_image(frame.png, "a frame for labelling")
    for reject in frame.rejects if isinstance(frame, RejectRecord) else ():
        if box := reject.grade.box:
            _within("box", [box.left, box.right - 1, box.right - box.left - 1], 0, width - 1)
            _within("box", [box.top, box.bottom - 1, box.bottom - box.top - 1], 0, height - 1)


def _within(what: str, values: Iterable[float], lowest: float, highest: float) -> None:
    for value in values:
        if not lowest <= value <= highest:
            raise BeltgradeError(f"an impossible {what}, {value:g}")
