"""What a frame costs in time: a whole model's, and each block's. This runs on a board."""

import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.block import WHOLE, Block, Pass
from beltgrade.features.extractor import Extractor
from beltgrade.features.objects import ObjectFinder, Views
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import FeatureSpec
from beltgrade.io.config_files import read_json
from beltgrade.model.grading import Model
from beltgrade.model.synthetic import synthetic_model, synthetic_spots
from beltgrade.spots.parts import crop_part
from beltgrade.training import spec_for

_MIN_ROUNDS = 3
_COST_ROUNDS = 15
_COST_SECONDS = 5.0

Milliseconds = Annotated[float, Field(ge=1e-6, le=1e9)]  # bounded, so that sums and ratios are too


class PassCost(BaseModel):
    """Blocks that share work, such as the patterns of one level or the templates of one scale."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    alone_ms: Annotated[dict[str, Milliseconds], Field(min_length=1)]
    together_ms: Milliseconds

    def of(self, names: Iterable[str]) -> float:
        """The dearest pays in full, the others at the discount that the whole pass showed."""
        times_ms = [self.alone_ms[name] for name in names if name in self.alone_ms]
        if len(times_ms) < 2:
            return sum(times_ms)
        *others_ms, dearest_ms = sorted(self.alone_ms.values())
        rate = max(self.together_ms - dearest_ms, 0) / sum(others_ms)
        return max(times_ms) + rate * (sum(times_ms) - max(times_ms))


class Costs(BaseModel):
    """The file that `beltgrade bench -o` writes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    machine: str
    frame_size_px: tuple[PositiveInt, PositiveInt]  # (height, width)
    parts: bool
    view_ms: Milliseconds  # converting to grey, or finding the part
    verdict_ms: Milliseconds  # of a small spline model; it is also the machine's yardstick
    spots_ms: Annotated[float, Field(ge=0, le=1e9)] = 0  # release 0.2.0 did not time them
    passes: list[PassCost]

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_json(path, cls, "not a cost file", "`beltgrade bench -o FILE` makes one")

    @property
    def setting(self) -> str:
        return f"{self.frame_size_px[1]}x{self.frame_size_px[0]} on {self.machine}"

    def covers(self, spec: FeatureSpec) -> bool:
        timed = {name for each in self.passes for name in each.alone_ms}
        return self.parts == bool(spec.part) and all(block.name in timed for block in spec.blocks)

    def features_ms(self, names: Sequence[str]) -> float:
        """The time from a frame to its vector of these blocks."""
        return self.view_ms + sum(each.of(names) for each in self.passes)

    def verdict_ms_of(self, model: Model) -> float:
        """Time a model's classifier here, and scale that to the machine these costs are from."""
        own_ms, yardstick_ms = _medians_ms([_verdict_job(model), _verdict_job(_yardstick())])
        return self.verdict_ms * own_ms / yardstick_ms


def measure_costs(spec: FeatureSpec, frame: Pixels, threads: int = 1) -> Costs:
    """Time each block of a spec on this frame, alone and with those that it shares work with."""
    spec = spec_for(spec, [frame])
    extractor = Extractor(spec, threads)
    clock = time.thread_time if threads == 1 else time.perf_counter

    def view() -> Pyramid | Views:
        if isinstance(spec.part, ObjectFinder):
            objects = extractor.objects(frame)
            found: Pyramid | Views | None = objects.views if objects else None
        else:
            found = extractor.view(frame)
        if found is None:
            raise BeltgradeError("no part was found in the image to time; name one that shows one")
        return found

    def job(blocks: list[Block]) -> Callable[[], float]:
        run: Callable[[Any], object] = partial(_whole, type(blocks[0]).plan(blocks))
        if isinstance(spec.part, ObjectFinder):
            run = Extractor(spec.keep([spec.blocks.index(b) for b in blocks])[0]).object_rows
        # A new view each time, because a view keeps what is computed from it.
        return lambda: _time_ms(partial(run, view()), clock)

    groups: dict[object, list[Block]] = {}
    for block in spec.blocks:
        key = type(block), *(getattr(block, name, None) for name in ("level", "scale_px"))
        groups.setdefault(key, []).append(block)
    verdicts = len(seen) if isinstance(seen := view(), Views) else 1
    jobs: list[Callable[[], float]] = [
        partial(_time_ms, view),
        _verdict_job(_yardstick(), verdicts),
        _spots_job(extractor, frame),
    ]
    for blocks in groups.values():
        jobs += [job([block]) for block in blocks] + [job(blocks)] * (len(blocks) > 1)

    times_ms = iter(_medians_ms(jobs))
    view_ms, verdict_ms, spots_ms, passes = next(times_ms), next(times_ms), next(times_ms), []
    for blocks in groups.values():
        alone_ms = {block.name: next(times_ms) for block in blocks}
        together_ms = next(times_ms) if len(blocks) > 1 else alone_ms[blocks[0].name]
        passes.append(PassCost(alone_ms=alone_ms, together_ms=together_ms))
    return Costs(
        machine=machine_name(),
        frame_size_px=frame.shape[:2],
        parts=spec.part is not None,
        view_ms=view_ms,
        verdict_ms=verdict_ms,
        spots_ms=spots_ms,
        passes=passes,
    )


def _whole(run: Pass, view: Pyramid) -> object:
    return run(view, WHOLE)


def grading_times_ms(model: Model, frame: Pixels, seconds: float) -> Floats:
    """The time from frame to verdict, again and again for about this long."""
    job = partial(_time_ms, partial(model.grade, frame), time.perf_counter)
    return _take_turns([job], sys.maxsize, seconds)[:, 0]


def machine_name() -> str:
    board = Path("/proc/device-tree/model")  # such as "Raspberry Pi 5 Model B Rev 1.0"
    return board.read_text().strip("\0\n") if board.exists() else platform.machine()


@cache
def _yardstick() -> Model:
    return synthetic_model("bulk", colour=False)


def _verdict_job(model: Model, count: int = 1) -> Callable[[], float]:
    vectors = np.zeros((count, model.spec.length), np.float32)
    return partial(_time_ms, partial(model.grade_vectors, vectors))


def _spots_job(extractor: Extractor, frame: Pixels) -> Callable[[], float]:
    if found := extractor.measure_objects(frame) if extractor.spec.part else None:
        spots = synthetic_spots(extractor.spec, crop_part(frame, found.boxes_px[0])[0].shape)
        return partial(_time_ms, partial(spots.object_anomalies, frame, found, found.vectors))
    detector = synthetic_spots(extractor.spec, frame.shape).detector
    return lambda: _time_ms(partial(detector.find, Pyramid(frame)))


def _time_ms(job: Callable[[], object], clock: Callable[[], float] = time.thread_time) -> float:
    """Processor time by default, so that a busy machine does not make long blocks look longer."""
    start_s = clock()
    job()
    return 1000 * (clock() - start_s)


def _medians_ms(jobs: Sequence[Callable[[], float]]) -> list[float]:
    medians_ms = np.median(_take_turns(jobs, _COST_ROUNDS, _COST_SECONDS), axis=0)
    return [max(round(float(time_ms), 4), 1e-4) for time_ms in medians_ms]


def _take_turns(jobs: Sequence[Callable[[], float]], rounds: int, seconds: float) -> Floats:
    """What each job returns (rounds, jobs). In turns, so that a busy moment slows all alike."""
    for job in jobs:
        job()  # compiles
    deadline_s = time.monotonic() + seconds
    results: list[list[float]] = []
    while len(results) < _MIN_ROUNDS or (len(results) < rounds and time.monotonic() < deadline_s):
        results.append([job() for job in jobs])
    return np.array(results)
