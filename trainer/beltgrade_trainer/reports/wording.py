"""Reasons and amounts, in the same words on every page, file and terminal."""

from collections.abc import Iterable, Mapping

from beltgrade_protocol.verdict import REMAINDER
from beltgrade_trainer.ingest.gaps import LOST, MISSING, SHARED_NAME

ENCODER, SILENT = "encoder", "no_records_yet"
# Nothing was judged in these times. In the others the board may have sorted, but there is no proof.
BLIND = ("not_running", "unclean_stop", ENCODER)
UNRECORDED = (LOST, MISSING, SILENT)

_EITHER = {ENCODER: "Encoder dead", "no_model": "No model", "stopped": "Board stopping"}
WHY_UNINSPECTED = _EITHER | {
    "not_running": "Board not running",
    "unclean_stop": "Board crashed or lost power",
    LOST: "Records lost",
    MISSING: "Records missing",
    SHARED_NAME: "Two boards under one name",
    "model_missing": "Model missing or damaged",
    SILENT: "Records not yet received",
    "late": "Graded too late",
    "no_frame": "No frame from the camera",
    "gap": "Gap between frames",
    "frozen": "Camera frozen",
    "lighting": "Too dark or too bright",
    "focus": "Lens fogged or out of focus",
    "cut_off": "Part cut off by the frame",
    "crowded": "Too many objects to tell apart",
}
WHY_REJECTED = {
    "class": "Graded as a reject class",
    "anomaly": "Foreign body or flaw",
    "limit": "Outside a limit",
    REMAINDER: "More belt of a foreign body or object that is counted already",
    "unfamiliar": "Unlike the training images",
}
WHY_SUPPRESSED = _EITHER | {
    "late": "Valve opened too late",
    "pulse_limit": "Valve at its pulse limit",
    "duty_limit": "Valve at its duty limit",
    "vision_silent": "Grading stalled",
    "nozzle_process": "Nozzle process stopped",
    "enable": "Guard open or emergency stop",
    "air_pressure": "Air pressure low",
    "bin_full": "Reject bin full",
    "uninspected": "Valves shut after uninspected belt",
}


def describe(reason: str, known: Mapping[str, str]) -> str:
    return known.get(reason) or reason.replace("_", " ").capitalize()


def length(mm: float) -> str:
    return f"{max(mm, 1):.0f} mm" if mm < 1000 else f"{mm / 1000:,.1f} m"


def figure(value: float, name: str) -> str:
    """A quantity, to three digits or so, as in "4.25%"."""
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    text = f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:,.{digits}f}"
    return text + "%" * name.endswith("_percent")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def listed(parts: Iterable[tuple[str, str]]) -> str:
    """Descriptions with their amounts, as in "camera frozen (2 m), no model (5 m)"."""
    return ", ".join(f"{text[0].lower()}{text[1:]} ({amount})" for text, amount in parts)
