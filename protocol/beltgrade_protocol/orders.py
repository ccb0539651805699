"""What the trainer sends to a board. Deployments and commands travel signed."""

from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from beltgrade_protocol.intervals import union
from beltgrade_protocol.live import ChunkRequest
from beltgrade_protocol.records import Lane, SeqRange
from beltgrade_protocol.topics import Direction
from beltgrade_protocol.wire import Count, Message, Name, Payload, Seconds, Sha256, Share, Token
from beltgrade_protocol.wire import sha256 as digest

CHUNK_BYTES = 48_000
MAX_MODEL_BYTES = 64_000_000
MAX_COMMAND_LIFE_S = 60.0


class DownMessage(Message):
    direction: ClassVar[Direction] = "down"


class Ack(DownMessage):
    """These records are committed to the trainer's store; the board may forget them."""

    kind: ClassVar[str] = "ack"
    qos: ClassVar[int] = 0

    boot: Token
    seqs: Annotated[list[SeqRange], Field(max_length=2000)]


def seq_ranges(seqs: list[int]) -> list[SeqRange]:
    return union(((seq, seq) for seq in seqs), gap=1)


class ModelFile(Payload):
    sha256: Sha256
    size: Annotated[int, Field(gt=0, le=MAX_MODEL_BYTES)]

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(sha256=digest(data), size=len(data))

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


class Chunk(DownMessage):
    """Unsigned: the hash in the signed deployment vouches for the whole file."""

    kind: ClassVar[str] = "chunk"
    qos: ClassVar[int] = 0
    max_bytes: ClassVar[int] = 66_000

    model: Sha256
    index: Count
    data: bytes


def answer(request: ChunkRequest, model: bytes) -> list[Chunk]:
    pieces = {i: model[i * CHUNK_BYTES : (i + 1) * CHUNK_BYTES] for i in request.indices}
    return [
        Chunk(board=request.board, model=request.model, index=index, data=data)
        for index, data in pieces.items()
        if data
    ]


class Guard(Payload):
    """How a board judges a candidate, in shadow and on probation."""

    tiles: Annotated[int, Field(ge=1)] = 300
    max_reject_shift: Share = 0.1  # between the two models' reject rates on those tiles


class Deployment(DownMessage):
    """All that a board should be running, so the latest one is enough to catch up with."""

    kind: ClassVar[str] = "deployment"
    retained: ClassVar[bool] = True

    counter: Annotated[Count, Field(ge=1)]
    recipe: Name
    # False: update that recipe, but leave the board on whichever it runs. It may have been changed
    # to another product by hand since this was signed.
    switch: bool = True
    model: ModelFile | None = None  # None: keep the board's own model for this recipe, or collect
    shadow: ModelFile | None = None  # graded beside `model`; it never fires a nozzle
    # Compare a new `model` with the one it replaces, and go back if they differ too much.
    # A rollback is sent without.
    probation: bool = True
    guard: Guard = Field(default_factory=Guard)


CommandAction: TypeAlias = Literal[
    "arm", "disarm", "recipe", "sensitivity", "lot", "snapshot", "sample", "test_pulse"
]


class Command(DownMessage):
    """Names the boot and the time of a health message, and expires `life_s` after that time.

    Only the board's monotonic clock is involved, so no wall clock can revive a stale command.
    """

    kind: ClassVar[str] = "command"

    id: Name
    boot: Token
    seen_s: Seconds  # `at_s` of the latest health message that the sender had
    life_s: Annotated[float, Field(gt=0, le=MAX_COMMAND_LIFE_S)] = 10.0
    action: CommandAction
    recipe: Name | None = None
    sensitivity: Share | None = None
    lot: Name | None = None  # None ends the lot
    lane: Lane = 0  # for a test pulse
    bag: Name | None = None
    window_s: Annotated[float, Field(gt=0, le=600)] = 10.0  # a sample's frames span this
    frames: Annotated[int, Field(ge=1, le=100)] = 10

    @model_validator(mode="after")
    def _has_its_argument(self) -> Self:
        needed = {"recipe": "recipe", "sensitivity": "sensitivity", "sample": "bag"}
        if self.action in needed and getattr(self, needed[self.action]) is None:
            raise ValueError(f"a {self.action} command needs `{needed[self.action]}`")
        return self
