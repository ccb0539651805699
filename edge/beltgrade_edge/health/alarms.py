"""Every alarm that the loop can raise, with what to do about it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Alarm:
    code: str
    severity: Literal["fault", "warning"]  # a fault drops "ready"; most also shut the valves
    message: str


_FAULTS = {
    "camera_hung": "The camera sends no frames and is being restarted. If this lasts, check its "
    "cable and power.",
    "camera_frozen": "The camera repeats one picture and is being restarted. If this lasts, check "
    "its cable and power.",
    "no_light": "The picture is far too dark or too bright to grade. Check the lamp and the lens. "
    "If the bare belt is black or white, measure it with `beltgrade calibrate`.",
    "uninspected": "Too much belt went by uninspected. Re-sort what passed. Unless another "
    "alarm gives the cause, stop other programs, lower the frame rate or use a cheaper model.",
    "nozzle_process": "The nozzle process stopped and is being restarted. If this repeats, read "
    "the log and look for a program that hogs the processor or the pins.",
    "enable": "The guard is open or the emergency stop is pressed. Close or release it.",
    "air_pressure": "Air pressure is low. Check the compressor, the regulator and the hoses.",
    "bin_full": "The reject bin is full, or its sensor's wire is cut. Empty it; if that does not "
    "help, check that the sensor holds the input off while there is room.",
    "encoder": "The belt moves but the encoder is silent, so nothing is ejected. Check its wheel "
    "and cable, or with no encoder the belt_running input, and re-sort what passed.",
    "belt_running": "The encoder turns but the belt_running input is off. Check its wire.",
    "model_missing": "This recipe's model is missing or damaged, so nothing is graded. The trainer "
    "sends it again; check the link, and re-sort what passed.",
    "unfamiliar_run": "Too much product is unlike what the model was trained on, and is being "
    "ejected. Check the recipe, the lamp and the lens, or label these frames and train again.",
    "reject_flood": "There are more rejects than a valve may eject, so some have passed. Re-sort "
    "what passed, and check the product and the sensitivity.",
}
_WARNINGS = {
    "empty_belt": "The belt is running empty. Check the feed; if there is product, clean the lens.",
    "focus": "The picture is blurred or shows nothing. Clean the lens, then check the focus with "
    "`beltgrade calibrate`. If the belt is only bare, run `beltgrade calibrate empty`.",
    "lighting": "The brightness has drifted. Clean or replace the lamp and shield the belt from "
    "daylight. If the picture is as it should be, run `beltgrade control CONFIG baseline`.",
    "unfamiliar": "The product is unlike what the model was trained on. Check the recipe, or "
    "label some of these frames and train again.",
    "valve_limit": "Rejects are passing because a valve is at its pulse or duty limit. Check the "
    "product and the sensitivity.",
    "frames_lost": "Frames are late or missing. Stop other programs, lower the frame rate or "
    "use a cheaper model.",
    "no_model": "This recipe has no model yet, so nothing is ejected. Label some frames and "
    "deploy one.",
    "disk": "Settings cannot be saved and will not survive a restart. Free some space or replace "
    "the SD card.",
    "late_shots": "Rejects are passing because the board was held up when their shot was due. "
    "Stop other programs, and check its cooling and the service's LimitRTPRIO.",
    "sensitivity": "At this sensitivity the model ejected most of the good product in its own "
    "test. Lower it, or train with more labels.",
    "all_rejected": "Every frame of a lane is a reject or has a spot. Check the product and the "
    "recipe, look for a mark on the lens or the belt, or lower the sensitivity.",
}

# The order fixes each alarm's Modbus address. Faults that shut the valves come first.
ALARMS = {code: Alarm(code, "fault", message) for code, message in _FAULTS.items()} | {
    code: Alarm(code, "warning", message) for code, message in _WARNINGS.items()
}
