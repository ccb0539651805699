"""`beltgrade calibrate`: measure a board, and keep the results with it."""

import statistics
import sys
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from beltgrade_edge.config.schema import Config

calibrate = Typer(
    add_completion=False,
    help="Measure a board while it is not running. The results take the place of config values.",
)

ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="The board's TOML config.")]
Nozzles = Annotated[
    list[int] | None, Option("--nozzle", min=0, help="From 0; may be repeated. By default, all.")
]
MOST_SPREAD_MM = 5


@calibrate.command()
def focus(
    path: ConfigFile,
    seconds: Annotated[float | None, Option(min=0, help="By default, until Ctrl-C.")] = None,
) -> None:
    """Show the sharpness live. Turn the lens, with product in view, until it peaks."""
    from beltgrade_edge.commissioning import optics
    from beltgrade_edge.commissioning.camera import idle_board

    best, end = 0.0, "\r" if sys.stdout.isatty() else "\n"
    with idle_board(path) as (config, _), suppress(KeyboardInterrupt):
        for elapsed_s, thirds in optics.watch_focus(config):
            line = "no detail in view: put product under the camera"
            if thirds:
                best = max(best, sharpness := statistics.fmean(thirds))
                sides = " ".join(f"{third:5.1f}" for third in thirds)
                bar = "#" * round(16 * sharpness / best)
                line = (
                    f"sharpness {sharpness:5.1f} {bar:<16} best {best:5.1f}  left to right {sides}"
                )
            print(f"{line:<78}", end=end, flush=True)
            if seconds is not None and elapsed_s >= seconds:
                break
    print(f"\nThe best sharpness was {best:.1f}. Lock the lens there.")


@calibrate.command()
def tone(path: ConfigFile, curve: Annotated[Literal["linear", "stock"], Argument()]) -> None:
    """Switch a Pi camera between linear levels and the stock curve that release 0.2.0 left on."""
    from beltgrade_edge.commissioning.camera import idle_board

    with idle_board(path) as (config, _):
        if not config.camera.has_tone:
            raise BeltgradeError(
                f"this needs a Pi camera, and camera.source is {config.camera.source!r}"
            )
        if curve == config.camera.tone:
            print(f"The tone curve is {curve} already.")
            return
        _keep(config, tone=curve, dark_png=None, flat_png=None, empty_belt=None)
        print(
            f"The tone curve is now {curve}. Run `calibrate exposure`, `flat` and `empty` again. "
            "Only photos and models made with this curve suit the board."
        )


@calibrate.command()
def exposure(path: ConfigFile) -> None:
    """Find the exposure and gain, with the palest product in view."""
    from beltgrade_edge.commissioning import optics
    from beltgrade_edge.commissioning.camera import blur_px, idle_board

    with idle_board(path) as (config, _):
        exposure_us, gain, level = optics.find_exposure(config)
        blur = blur_px(config, exposure_us)
        print(f"{exposure_us} us at gain {gain:g} puts the highlights at {level:.0f} of 255.")
        if blur is None:
            print("Motion blur is not known without the scale: run this again after `speed`.")
        else:
            print(f"Motion blur is {blur:.1f} px at {config.belt.speed_mm_s:g} mm/s.")
        _keep(config, exposure_us=exposure_us, gain=gain, empty_belt=None)


@calibrate.command()
def flat(path: ConfigFile) -> None:
    """Measure the dark and flat fields, with a lens cap and a plain white card."""
    from beltgrade_edge.commissioning import optics
    from beltgrade_edge.commissioning.camera import idle_board
    from beltgrade_edge.config.calibration import pack_image

    with idle_board(path) as (config, _):
        _ask("Cover the lens")
        dark = optics.dark_field(config)
        _ask("Uncover it, and fill the view with a plain card at the height of the product")
        lit = optics.flat_field(config, dark)
        columns = (lit.astype(float) - dark).mean(axis=0)
        evenness = columns.min() / columns.max()
        print(f"Dark level {dark.mean():.1f}; the dimmest column gets {evenness:.0%} of the light.")
        _keep(config, dark_png=pack_image(dark), flat_png=pack_image(lit), empty_belt=None)


@calibrate.command()
def empty(
    path: ConfigFile,
    seconds: Annotated[float, Option(min=0, max=600, help="One turn of the belt is best.")] = 5,
) -> None:
    """Learn how the bare belt looks, so that a textured one is not taken for product."""
    from beltgrade_edge.commissioning import optics
    from beltgrade_edge.commissioning.camera import idle_board

    with idle_board(path) as (config, calibration):
        stats = optics.empty_belt_look(config, calibration, seconds)
        print(
            f"The empty belt has brightness {stats.brightness:.0f}, contrast {stats.contrast:.1f}."
        )
        _keep(config, empty_belt=stats)


@calibrate.command()
def speed(
    path: ConfigFile,
    known_mm_s: Annotated[
        float | None, Option(min=1, max=1e5, help="A tachometer's reading, to find the scale.")
    ] = None,
) -> None:
    """Measure the belt's speed from the pictures, or the pictures' scale from a known speed."""
    from beltgrade_edge.commissioning import motion
    from beltgrade_edge.commissioning.camera import idle_board

    with idle_board(path) as (config, _):
        encoded, mm_per_px = config.pins.encoder is not None, config.camera.mm_per_px
        if not (known_mm_s or encoded or mm_per_px):
            raise BeltgradeError("set camera.mm_per_px, or give the belt's speed with --known-mm-s")
        px_s, encoder_mm_s = motion.measure_travel(config, known_mm_s)
        speed_mm_s = known_mm_s or encoder_mm_s or px_s * (mm_per_px or 0)
        found = {"mm_per_px": round(speed_mm_s / px_s, 6)}
        print(f"{px_s:.0f} px/s at {found['mm_per_px']:.4f} mm per pixel is {speed_mm_s:.1f} mm/s.")
        if encoder_mm_s is None:
            found["speed_mm_s"] = round(speed_mm_s, 2)
            if not known_mm_s:
                del found["mm_per_px"]
        elif known_mm_s and config.belt.encoder_mm_per_pulse:
            pitch_mm = config.belt.encoder_mm_per_pulse * known_mm_s / encoder_mm_s
            print(
                f"The encoder read {encoder_mm_s:.1f}: set encoder_mm_per_pulse = {pitch_mm:.4f}."
            )
        if config.camera.line_scan:
            found.pop("mm_per_px", None)  # it is the config's own, and must stay open to change
        if found:
            _keep(config, **found)


@calibrate.command()
def pulse(
    path: ConfigFile,
    nozzles: Nozzles = None,
    ms: Annotated[float, Option(help="The length of each pulse.")] = 50,
) -> None:
    """Fire each nozzle once, a second apart. An open enable input or any fault blocks it."""
    from beltgrade_edge.commissioning.camera import idle_board
    from beltgrade_edge.nozzle.guard import NozzleGuard
    from beltgrade_edge.nozzle.wiring import plan_for

    with idle_board(path) as (config, _):
        chosen = _chosen(config, nozzles)
        with NozzleGuard(plan_for(config)) as guard:
            for number in chosen:
                guard.test_pulse(number, ms)
                nozzle = config.nozzles[number]
                print(
                    f"nozzle {number} (pin {nozzle.pin}, lane {nozzle.lane}): {ms:g} ms", flush=True
                )
                time.sleep(ms / 1000 + (0.1 if number == chosen[-1] else 1))


@calibrate.command()
def delay(
    path: ConfigFile,
    nozzles: Nozzles = None,
    passes: Annotated[int, Option(min=1, max=100, help="How often the card goes by.")] = 3,
    wait_s: Annotated[float, Option(min=0, help="How long to wait for each pass.")] = 120,
) -> None:
    """Time a card from the camera to a sensor that looks where the nozzles aim."""
    from beltgrade_edge.commissioning import motion
    from beltgrade_edge.commissioning.camera import idle_board

    with idle_board(path) as (config, calibration):
        aimed = [config.nozzles[number] for number in _chosen(config, nozzles)]
        staggered = len({nozzle.distance_mm for nozzle in aimed}) > 1
        if not nozzles and (staggered or len(aimed) > config.belt.lanes):
            raise BeltgradeError(
                "the nozzles are not one row across the belt; say with --nozzle which the sensor "
                "is at"
            )
        distances_mm = motion.card_distances_mm(config, wait_s)
        print("Run the belt empty, and send one card past the camera and the sensor.")
        print(f"Waiting up to {wait_s:g} s for each of {passes} passes.", flush=True)
        found_mm = []
        with closing(distances_mm):
            for distance_mm in islice(distances_mm, passes):
                found_mm.append(distance_mm)
                print(f"pass {len(found_mm)} of {passes}: {distance_mm:.1f} mm", flush=True)
        if (spread_mm := max(found_mm) - min(found_mm)) > MOST_SPREAD_MM:
            raise BeltgradeError(
                f"the passes differ by {spread_mm:.0f} mm; tape the card down, and if the belt's "
                "speed wanders, fit an encoder"
            )
        distance_mm = round(statistics.median(found_mm), 1)
        delay_ms = 1000 * distance_mm / config.belt.speed_mm_s
        print(f"{distance_mm:g} mm, which is {delay_ms:.1f} ms at {config.belt.speed_mm_s:g} mm/s.")
        _keep(config, distance_mm=calibration.distance_mm | {n.pin: distance_mm for n in aimed})


@calibrate.command()
def show(path: ConfigFile) -> None:
    """Print what has been measured."""
    from beltgrade_edge.config.calibration import CALIBRATION_FILE
    from beltgrade_edge.config.schema import read_config

    config, calibration = read_config(path)
    measured = calibration.model_dump(exclude_defaults=True, exclude={"dark_png", "flat_png"})
    for name, value in (measured | {"correction": config.camera.correction(calibration)}).items():
        print(f"{name}: {value}")
    print(f"Delete {config.state_dir / CALIBRATION_FILE} to go back to the config's values.")


def _chosen(config: "Config", numbers: list[int] | None) -> list[int]:
    count = len(config.nozzles)
    if numbers and max(numbers) >= count:
        raise BeltgradeError(f"there is no nozzle {max(numbers)}; they go from 0 to {count - 1}")
    return numbers or list(range(count))


def _ask(task: str) -> None:
    print(f"{task}, then press Enter.", file=sys.stderr, flush=True)
    if not sys.stdin.readline():
        raise BeltgradeError("this job asks questions; run it in a terminal, such as `ssh -t`")


def _keep(config: "Config", **measured: Any) -> None:
    from beltgrade_edge.config.calibration import (
        CALIBRATION_FILE,
        Calibration,
        read_calibration,
        write_calibration,
    )

    before = read_calibration(config.state_dir)
    if config.camera.has_tone:
        measured.setdefault("tone", config.camera.tone)
    write_calibration(config.state_dir, after := Calibration(**dict(before) | measured))
    print(f"Saved in {config.state_dir / CALIBRATION_FILE}.")
    if before.empty_belt and not after.empty_belt:
        print("The picture has changed, so run `beltgrade calibrate empty` again.")
