"""The board's one TOML config."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    model_validator,
)

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import (
    ConfigPath,
    NonNegative,
    Positive,
    Section,
    Whole,
    read_toml,
    validated,
)
from beltgrade_edge.cameras import SOURCES
from beltgrade_edge.config.calibration import Calibration, Tone, read_calibration
from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_protocol import wire

DEFAULT_RECIPE = "default"
INPUTS = ("enable", "air_ok", "bin_full", "belt_running")
OUTPUTS = ("ready", "fault", "heartbeat")
HIGH_AT_BOOT = frozenset({*range(9), 14, 15})
# Release 0.2.0 allowed this one. Such a config still opens, so that the pin can be driven low.
_ONCE_ALLOWED = 15
MOST_SCANNED_PX = 1 << 25
MOST_ROWS_PER_LINE = 1.5  # beyond this, too much belt lies between the lines to call it seen
GIGE_KEYS = ("address", "line_scan", "trigger", "trigger_mm", "features")


def _gpio_number(pin: object) -> int:
    number = str(pin).strip().upper().removeprefix("GPIO")
    if not number.strip().isdecimal() or len(number) > 9 or int(number) > 27:
        raise ValueError(f"{pin!r} is not a GPIO number; use 0-27 (BCM), not the header position")
    return int(number)


def _high_at_boot(user: str, pin: int) -> str:
    return f"{user}: pin {pin} is high while a Pi boots; wire it to one of 9-13 or 16-27"


def _known_source(name: str) -> str:
    if name not in SOURCES:
        raise ValueError(f"there is no source {name!r}; use one of {', '.join(SOURCES)}")
    return name


def _one_host(text: object) -> IPv4Address:
    try:
        address = IPv4Address(str(text).strip())
    except ValueError:
        raise ValueError(f'{text!r} is no IPv4 address; write it like "192.168.10.2"') from None
    if address.is_multicast or address.is_unspecified or address.is_reserved:
        raise ValueError(f"{address} is not the address of one device; give the camera's own")
    return address


def _feature(entry: str) -> str:
    if not re.fullmatch(r" *\w+ *(= *[!-~][ -~]*)?", entry, re.ASCII):
        raise ValueError(f'{entry!r} is no feature; write it like "ReverseX=true"')
    return entry


_any_case = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
_one_or_many = BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
Pin = Annotated[int, BeforeValidator(_gpio_number)]
Names = Annotated[tuple[str, ...], _one_or_many]
CameraAddress = Annotated[IPv4Address, BeforeValidator(_one_host)]
Sensitivity = Annotated[float, Field(ge=0, le=1)]

RecipeName = Annotated[str, AfterValidator(wire.name)]  # cut to what a message may hold


class CameraConfig(Section):
    source: Annotated[str, _any_case, AfterValidator(_known_source)]
    path: ConfigPath | None = None  # the folder, the video or the V4L2 device
    fps: float = Field(default=30, ge=0.001, le=2000)
    size_px: tuple[Whole, Whole] = (1280, 800)  # width, height
    bit_depth: Whole = 8
    colour: bool = False
    exposure_us: Whole = 200
    gain: float = Field(default=1, ge=1)
    colour_gains: tuple[Positive, Positive] = (1.5, 1.5)  # red, blue
    tone: Annotated[Tone, _any_case] = "linear"
    roi_px: tuple[NonNegativeInt, NonNegativeInt, Whole, Whole] | None = None
    strip_px: Whole | None = None
    travel: Annotated[Literal["down", "up", "left", "right"], _any_case] = "down"
    mm_per_px: Positive | None = None
    repeat: bool = False
    shuffle: bool = False
    address: CameraAddress | None = None
    line_scan: bool = False
    trigger: Annotated[str, Field(pattern=r"^\w+$")] | None = None  # the encoder's input
    trigger_mm: Positive | None = None  # of belt, from one trigger to the next
    features: Annotated[tuple[Annotated[str, AfterValidator(_feature)], ...], _one_or_many] = ()

    @property
    def live(self) -> bool:
        return SOURCES[self.source].live

    @property
    def has_tone(self) -> bool:
        """Whether `tone` applies. Other cameras' levels are taken as they come."""
        return self.source == "picamera2"

    @property
    def linear(self) -> bool:
        """Whether the camera's own tone curve is switched off."""
        return self.has_tone and self.tone == "linear"

    def correction(self, calibration: Calibration) -> str:
        """What is done to this camera's pictures, as frames and models record it."""
        name = calibration.correction
        return f"linear {name}".removesuffix(" none") if self.linear else name

    @property
    def follows_belt(self) -> bool:
        """Whether frames come by the belt's travel, so that a standing belt gives none."""
        return self.line_scan or self.trigger is not None

    @property
    def pitch_mm(self) -> float:
        """For such a camera, the belt between two lines or two frames, at top speed."""
        pitch_mm = self.trigger_mm or self.mm_per_px
        assert pitch_mm, "`_check_gige` asks for it"
        return pitch_mm

    @property
    def frame_mm(self) -> float:
        """For such a camera, the belt between two frames."""
        return (
            self.size_px[1] * self.mm_per_px if self.line_scan and self.mm_per_px else self.pitch_mm
        )

    @property
    def exposures_per_s(self) -> float:
        return self.fps * self.frame_mm / self.pitch_mm if self.line_scan else self.fps

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path is None and (example := SOURCES[self.source].example_path):
            raise ValueError(f'a {self.source} source needs a path, such as path = "{example}"')
        return self

    @model_validator(mode="after")
    def _check_gige(self) -> Self:
        stated = self.model_fields_set
        if self.source != "gige":
            if stray := stated.intersection(GIGE_KEYS):
                raise ValueError(f'{min(stray)} is only for source = "gige"; remove it')
            return self
        if self.address is None:
            raise ValueError('a gige source needs an address, such as address = "192.168.10.2"')
        if "colour_gains" in stated or self.bit_depth != 8:
            raise ValueError("a gige source takes no colour_gains or bit_depth; use features")
        if self.follows_belt and "fps" in stated:
            raise ValueError("this camera's rate follows belt.speed_mm_s; remove fps")
        if self.trigger_mm and not self.trigger:
            raise ValueError('trigger_mm needs the encoder\'s input, such as trigger = "Line1"')
        if self.trigger and not (self.line_scan or self.trigger_mm):
            raise ValueError("give the belt's travel from one trigger to the next as trigger_mm")
        if self.line_scan:
            self._check_line_scan()
        return self

    def _check_line_scan(self) -> None:
        if not self.mm_per_px or "size_px" not in self.model_fields_set:
            raise ValueError(
                "a line-scan camera needs mm_per_px, and size_px as [pixels, lines of a frame]"
            )
        if self.size_px[0] * self.size_px[1] > MOST_SCANNED_PX:
            raise ValueError(f"size_px is over {MOST_SCANNED_PX:,} pixels; use fewer lines")
        whole_length = not self.roi_px or self.roi_px[1::2] == (0, self.size_px[1])
        if self.travel != "down" or self.strip_px or not whole_length:
            raise ValueError(
                "a line-scan camera takes no travel or strip_px, and its roi_px must keep every row"
            )
        if not 1 / 16 <= self.pitch_mm / self.mm_per_px <= MOST_ROWS_PER_LINE:
            raise ValueError(
                f"trigger_mm must be from 1/16 to {MOST_ROWS_PER_LINE:g} times mm_per_px; change "
                "the encoder or the camera's divider"
            )


class BeltConfig(Section):
    speed_mm_s: Positive = 500  # with an encoder, the highest speed
    lanes: int = Field(default=1, ge=1, le=16)
    encoder_mm_per_pulse: Positive | None = None


class NozzleConfig(Section):
    pin: Pin
    lane: NonNegativeInt = 0
    classes: Names = ()  # none: whatever the lane's other nozzles do not take
    distance_mm: Positive = 300  # from the middle of the picture
    lead_ms: float = Field(default=0, ge=0, le=500)


class EjectionConfig(Section):
    dry_run: bool = False
    margin_mm: NonNegative = 0
    min_pulse_ms: Positive = 5
    max_pulse_ms: float = Field(default=500, gt=0, le=5000)
    max_duty: float = Field(default=0.6, gt=0, le=1)
    uninspected: Annotated[Literal["eject", "pass"], _any_case] = "eject"
    max_uninspected_mm: NonNegativeFloat = 250
    watchdog_ms: float = Field(default=60, ge=30, le=5000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_pulse_ms > self.max_pulse_ms:
            raise ValueError("min_pulse_ms is above max_pulse_ms; lower it")
        return self


class PinsConfig(Section):
    driver: Annotated[Literal["gpio", "simulated"], _any_case] = "gpio"
    enable: Pin | None = None
    air_ok: Pin | None = None
    bin_full: Pin | None = None
    belt_running: Pin | None = None
    encoder: Pin | None = None
    marker: Pin | None = None  # a sensor at the nozzles, for `calibrate`
    ready: Pin | None = None
    fault: Pin | None = None
    heartbeat: Pin | None = None
    active_low: Annotated[
        tuple[Literal["enable", "air_ok", "bin_full", "belt_running", "marker"], ...], _one_or_many
    ] = ()

    def wired(self, *names: str) -> dict[str, int]:
        return {name: pin for name in names if (pin := getattr(self, name)) is not None}


class RecipeConfig(Section):
    model: ConfigPath | None = None  # none: the trainer sends it
    reject: Names | None = None
    eject_if: Names | None = None  # limits, such as "length_mm<4.5"
    sensitivity: Sensitivity | None = None


class ModbusConfig(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=5020, ge=1, le=65535)


class Config(RecipeConfig):
    """The top level doubles as a recipe, so that a belt with one product needs no table for it."""

    version: Whole = 1
    recipe: RecipeName | None = None  # the one that a new board starts on
    recipes: dict[RecipeName, RecipeConfig] = Field(default_factory=dict)
    state_dir: ConfigPath
    threads: int = Field(default=1, ge=1, le=16)
    camera: CameraConfig
    belt: BeltConfig = BeltConfig()
    nozzles: tuple[NozzleConfig, ...] = (NozzleConfig(pin=17),)
    ejection: EjectionConfig = EjectionConfig()
    pins: PinsConfig = PinsConfig()
    modbus: ModbusConfig | None = None
    fleet: FleetConfig | None = None
    simulator: dict[str, Any] = Field(default_factory=dict)  # read by the simulated hardware alone

    @property
    def first_recipe(self) -> str:
        return self.recipe or next(iter(self.recipes), DEFAULT_RECIPE)

    @property
    def all_recipes(self) -> dict[str, RecipeConfig]:
        own = RecipeConfig(**{key: getattr(self, key) for key in RecipeConfig.model_fields})
        return self.recipes or {self.first_recipe: own}

    @property
    def unsafe_wiring(self) -> str | None:
        """Why this board may not be armed, if a valve or "ready" would be on while it boots."""
        return next((_high_at_boot(user, pin) for user, pin in self._unsafe_pins()), None)

    def _unsafe_pins(self) -> list[tuple[str, int]]:
        users = [(f"nozzles.{index}", nozzle.pin) for index, nozzle in enumerate(self.nozzles)]
        users += [(f"pins.{name}", pin) for name, pin in self.pins.wired("ready").items()]
        return [(user, pin) for user, pin in users if pin in HIGH_AT_BOOT]

    @model_validator(mode="after")
    def _check_recipes(self) -> Self:
        if self.recipes and (stray := self.model_fields_set & set(RecipeConfig.model_fields)):
            raise ValueError(f"move {min(stray)!r} into one of the [recipes.NAME] tables")
        if self.first_recipe not in self.all_recipes:
            raise ValueError(f"recipe {self.recipe!r} is not among {', '.join(self.recipes)}")
        return self

    @model_validator(mode="after")
    def _check_pins(self) -> Self:
        valves = {f"nozzles.{index}": nozzle.pin for index, nozzle in enumerate(self.nozzles)}
        wired = self.pins.wired(*INPUTS, "encoder", "marker", *OUTPUTS)
        users: dict[int, str] = {}
        for user, pin in (valves | {f"pins.{name}": pin for name, pin in wired.items()}).items():
            if users.setdefault(pin, user) != user:
                raise ValueError(f"pin {pin} is both {users[pin]} and {user}; give each its own")
        for user, pin in self._unsafe_pins():
            if pin != _ONCE_ALLOWED:
                raise ValueError(_high_at_boot(user, pin))
        if (self.pins.encoder is None) != (self.belt.encoder_mm_per_pulse is None):
            raise ValueError("an encoder needs both pins.encoder and belt.encoder_mm_per_pulse")
        return self

    @model_validator(mode="after")
    def _check_belt_sensors(self) -> Self:
        if self.camera.trigger and self.pins.encoder is None:
            raise ValueError("camera.trigger needs the encoder on the board too; set pins.encoder")
        if self.camera.line_scan and not self.pins.wired("encoder", "belt_running"):
            raise ValueError(
                "a line-scan camera cannot see that the belt stands; wire pins.encoder, or "
                "pins.belt_running if the belt has one speed"
            )
        return self

    @model_validator(mode="after")
    def _check_lanes(self) -> Self:
        lanes, served = self.belt.lanes, {nozzle.lane for nozzle in self.nozzles}
        if max(served, default=0) >= lanes:
            raise ValueError(
                f"a nozzle is in lane {max(served)}, but belt.lanes is {lanes}; lanes count from 0"
            )
        if bare := set(range(lanes)) - served:
            raise ValueError(f"lane {min(bare)} has no nozzle; add a [[nozzles]] table for it")
        return self


def read_config(path: Path) -> tuple[Config, Calibration]:
    """Read a config and its board's calibration, whose values are then in force in the config."""
    config = read_uncalibrated(path)
    calibration = read_calibration(config.state_dir)
    return calibrated(config, calibration), calibration


def read_uncalibrated(path: Path) -> Config:
    table = read_toml(path, Config)
    table.setdefault("state_dir", f"{path.stem}.state")
    if isinstance(table.get("nozzles"), dict):
        table["nozzles"] = [table["nozzles"]]  # [nozzles] typed for [[nozzles]]
    if "camera" not in table and not set(table) - set(Config.model_fields):
        raise BeltgradeError(f'{path}: add a [camera] table, with a line such as source = "folder"')
    _refuse_strays(path, table)
    return validated(path, table, Config)


def _refuse_strays(path: Path, table: dict[str, Any]) -> None:
    """In TOML a key belongs to the table above it, so a line added at the end goes astray."""
    homes: dict[str, type[Section]] = {
        "camera": CameraConfig,
        "belt": BeltConfig,
        "ejection": EjectionConfig,
        "pins": PinsConfig,
        "nozzles": NozzleConfig,
        "": Config,
    }
    for name, kind in homes.items():
        content = table.get(name) if name else table
        for section in content if isinstance(content, list) else [content]:
            for key in section if isinstance(section, dict) else ():
                home = next((h for h, other in homes.items() if key in other.model_fields), None)
                if home is not None and key not in kind.model_fields:
                    header = "[[nozzles]]" if home == "nozzles" else f"[{home}]"
                    cure = f"under {header}" if home else "above the first [table]"
                    raise BeltgradeError(f"{path}: {key!r} is in the wrong place; move it {cure}")


def calibrated(config: Config, calibration: Calibration) -> Config:
    def measured(*names: str) -> dict[str, Any]:
        return calibration.model_dump(include=set(names), exclude_none=True)

    nozzles = tuple(
        nozzle.model_copy(update={"distance_mm": calibration.distance_mm[nozzle.pin]})
        if nozzle.pin in calibration.distance_mm
        else nozzle
        for nozzle in config.nozzles
    )
    # What release 0.2.0 measured, and the models beside it, hold only with the stock curve.
    tone = {"tone": "stock"} if config.camera.has_tone and calibration != Calibration() else {}
    picture = tone | measured("tone", "exposure_us", "gain", "mm_per_px")
    camera = config.camera.model_copy(update=picture)
    belt = config.belt.model_copy(update=measured("speed_mm_s"))
    if camera.follows_belt:
        camera = camera.model_copy(update={"fps": belt.speed_mm_s / camera.frame_mm})
    return config.model_copy(update={"camera": camera, "belt": belt, "nozzles": nozzles})


def overruled(stated: Config, in_force: Config) -> list[str]:
    """The values of a config that its calibration has replaced, for a person to read."""
    tables: list[tuple[str, Section, Section]] = [
        ("camera", stated.camera, in_force.camera),
        ("belt", stated.belt, in_force.belt),
        *((f"nozzles.{i}", nozzle, in_force.nozzles[i]) for i, nozzle in enumerate(stated.nozzles)),
    ]
    return [
        f"{name}.{key} = {_shown(getattr(measured, key))} (not {_shown(value)})"
        for name, typed, measured in tables
        for key, value in typed
        if key in typed.model_fields_set and value != getattr(measured, key)
    ]


def _shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"
