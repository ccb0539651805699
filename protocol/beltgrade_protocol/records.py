"""Records: what a board keeps in its spool until the trainer says that it has stored them.

Times ending in ``_s`` are on the board's monotonic clock, except `Record.wall_s`.
"""

import struct
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from beltgrade_protocol.verdict import Action, Outcome, SentVerdict, Settings
from beltgrade_protocol.wire import (
    MAX_MESSAGE_BYTES,
    Count,
    Message,
    Name,
    Payload,
    Seconds,
    Sentence,
    Sha256,
    Token,
)

if TYPE_CHECKING:  # the network process does without NumPy
    from beltgrade.arrays import Floats

MAX_FLOAT32 = 3.4e38
MAX_REJECTS = 200  # in one tile

Lane: TypeAlias = Annotated[int, Field(ge=0, lt=256)]
SeqRange: TypeAlias = tuple[Count, Count]  # first and last, both included


class Record(Message):
    """Identified by (board, boot, seq). `seq` counts all kinds of record of a boot, from 0."""

    boot: Token  # random for each start, so a spare board never reuses one
    seq: Count
    clock: Token  # boots with the same token share one monotonic clock
    at_s: Seconds  # when it happened; for verdicts, the end of the batch
    wall_s: float  # the board's Unix time at `at_s`, which may be far out


class Stretch(Payload):
    """Belt that went by uninspected. A long stretch continues from one batch into the next."""

    reason: Name
    start_s: Seconds
    end_s: Seconds
    start_mm: float
    end_mm: float


class Columns(Payload):
    """Single verdicts, as parallel lists. Of a belt with many objects, only a sample."""

    unlisted: Count | None = None  # how many the sample leaves out
    origin_mm: float = 0.0
    lane: list[Lane] = Field(default_factory=list)
    start_mm: list[int] = Field(default_factory=list)  # from `origin_mm`
    length_mm: list[int] = Field(default_factory=list)
    outcome: list[Count] = Field(default_factory=list)  # an index into the batch's outcomes
    score_pct: list[int] = Field(default_factory=list)


class VerdictRecord(Record):
    """Up to a second of verdicts, all made under the same settings."""

    kind: ClassVar[str] = "verdicts"
    max_bytes: ClassVar[int] = 256_000

    start_s: Seconds
    run: Count  # rises within a boot whenever the settings change
    settings: Settings
    outcomes: list[Outcome]
    uninspected: list[Stretch] = Field(default_factory=list)
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None
    verdicts: Columns

    @model_validator(mode="after")
    def _columns_match_totals(self) -> Self:
        each = self.verdicts
        columns = (each.lane, each.start_mm, each.length_mm, each.outcome, each.score_pct)
        listed = sum(outcome.count for outcome in self.outcomes) - (each.unlisted or 0)
        if {len(column) for column in columns} != {listed}:
            raise ValueError("the verdict columns do not match the outcomes' counts")
        if each.outcome and max(each.outcome) >= len(self.outcomes):
            raise ValueError("a verdict names an outcome that is not listed")
        return self


class Description(Payload):
    """A feature vector with some of its sub-image vectors.

    Classes differ by little in these values, so the vector keeps all 32 bits. Sub-images are
    16-bit differences from it, scaled to at most 1, which keeps 3 digits of their scatter.
    """

    vector: bytes  # little-endian float32
    sub_images: bytes = b""  # little-endian float16, row by row
    scale: Annotated[float, Field(gt=0, lt=1e30)] = 1.0

    @classmethod
    def pack(cls, rows: "Floats") -> Self:
        """Pack rows shaped (1 + k, d), as `Extractor.describe` gives them."""
        differences = rows[1:] - rows[0]
        scale = float(abs(differences).max(initial=0.0)) or 1.0
        return cls(
            vector=rows[0].astype("<f4").tobytes(),
            sub_images=(differences / scale).astype("<f2").tobytes(),
            scale=scale,
        )

    def rows(self) -> "Floats":
        import numpy as np

        vector = np.frombuffer(self.vector, "<f4")
        differences = np.frombuffer(self.sub_images, "<f2").reshape(-1, vector.size)
        sub_images = vector + differences.astype(np.float32) * np.float32(self.scale)
        return np.vstack([vector, sub_images])

    @model_validator(mode="after")
    def _whole_and_finite(self) -> Self:
        length, spare = divmod(len(self.vector), 4)
        if spare or not length or len(self.sub_images) % (2 * length):
            raise ValueError("the vector and its sub-images are not of one length")
        vector = struct.unpack(f"<{length}f", self.vector)
        differences = struct.unpack(f"<{len(self.sub_images) // 2}e", self.sub_images)
        if not sum(map(abs, vector)) + self.scale * sum(map(abs, differences)) < MAX_FLOAT32:
            raise ValueError("the vector is not finite")
        return self


class TileGeometry(Payload):
    """What a model must have been trained on to suit this board."""

    tile_size_px: tuple[Count, Count]  # height, width
    colour: bool = False
    lanes: Annotated[int, Field(ge=1, le=256)] = 1
    mm_per_px: float | None = None
    correction: Name | None = None


class VectorRecord(Record):
    """One healthy, familiar tile, drawn at random without regard to its verdict."""

    kind: ClassVar[str] = "vectors"
    max_bytes: ClassVar[int] = 1_000_000

    recipe: Name
    lot: Name | None = None
    spec: Token  # the feature spec's fingerprint
    geometry: TileGeometry | None = None  # release 0.2.0 does not say
    description: Description


FrameReason: TypeAlias = Literal["random", "uncertain", "unfamiliar", "snapshot", "sample"]


class TileRecord(Record):
    """One lane's tile, lossless and exactly as it was graded."""

    max_bytes: ClassVar[int] = MAX_MESSAGE_BYTES

    lane: Lane = 0
    settings: Settings
    geometry: TileGeometry
    grade: SentVerdict | None = None
    healthy: bool = True
    png: bytes


class FrameRecord(TileRecord):
    """A tile for a person to label."""

    kind: ClassVar[str] = "frames"

    reason: FrameReason
    bag: Name | None = None  # with "sample"


class Reject(Payload):
    """A spot or an object, which has a box, or else a whole tile."""

    grade: SentVerdict
    action: Action | None = None  # None: its belt got its verdict from a neighbouring tile
    suppressed_by: Name | None = None


class RejectRecord(TileRecord):
    """A tile with all that was rejected in it. Boards send only a sample of these."""

    kind: ClassVar[str] = "rejects"

    rejects: Annotated[list[Reject], Field(min_length=1, max_length=MAX_REJECTS)]


class BootRecord(Record):
    """The first record of every boot."""

    kind: ClassVar[str] = "boot"

    software: Name
    previous_boot: Token | None = None
    unclean: bool = False  # the previous boot was killed, or lost its power
    # Where the previous boot's records end, on its own clock. After an unclean stop, whatever
    # happened between there and this record is a gap.
    previous_seq: Count | None = None
    previous_clock: Token | None = None
    previous_end_s: Seconds | None = None
    previous_wall_s: float | None = None


class LotRecord(Record):
    """The moment at which the lot was changed. Its first verdicts come later, or never."""

    kind: ClassVar[str] = "lot"

    lot: Name | None


class Alarm(Payload):
    code: Name
    severity: Literal["fault", "warning"] = "warning"  # a fault has shut the valves
    text: Sentence  # what is wrong, and what to do


class AlarmRecord(Record):
    kind: ClassVar[str] = "alarms"

    alarm: Alarm
    active: bool


class Loss(Payload):
    """Records of one kind and one boot that the spool had to drop."""

    kind: Name
    boot: Token
    records: Count
    seqs: list[SeqRange]  # empty if they never had numbers, or those cannot be read
    clock: Token
    start_s: Seconds
    end_s: Seconds
    wall_s: float  # at `end_s`


class LossRecord(Record):
    kind: ClassVar[str] = "losses"
    max_bytes: ClassVar[int] = 256_000

    reason: Sentence
    loss: Loss


class Comparison(Payload):
    """A candidate against the model that it would replace, on the same tiles."""

    tiles: Count = 0
    live_rejects: Count = 0
    candidate_rejects: Count = 0
    disagreements: Count = 0
    candidate_ms: float | None = None  # a whole frame's grading time
    budget_ms: float | None = None


RolloutState: TypeAlias = Literal[
    "refused",  # nothing changed
    "shadowing",
    "shadow_passed",
    "shadow_failed",
    "adopted",
    "confirmed",  # adopted, and through its probation
    "rolled_back",
]


class RolloutRecord(Record):
    """What became of a deployment."""

    kind: ClassVar[str] = "rollout"

    counter: Count | None = None  # None: the deployment could not be trusted or read
    model: Sha256 | None = None
    state: RolloutState
    reason: Sentence = ""
    comparison: Comparison | None = None


class CalibrationRecord(Record):
    """The board's calibration files by name, sent when they change, for a spare to take over."""

    kind: ClassVar[str] = "calibration"
    max_bytes: ClassVar[int] = MAX_MESSAGE_BYTES

    files: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")], bytes]
