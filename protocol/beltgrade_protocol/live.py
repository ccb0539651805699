"""Messages about the present moment. They are not spooled: a lost one is simply superseded."""

from typing import Annotated, ClassVar

from pydantic import Field

from beltgrade_protocol.records import Alarm, Lane, TileGeometry
from beltgrade_protocol.verdict import MAX_MEASUREMENTS, SentVerdict, Settings
from beltgrade_protocol.wire import Count, Message, Name, Payload, Seconds, Sentence, Sha256, Token

HEALTH_INTERVAL_S = 1.0


class Status(Message):
    """Retained, and sent again on every change. The last will is one with `online` false."""

    kind: ClassVar[str] = "status"
    retained: ClassVar[bool] = True

    online: bool
    boot: Token
    software: Name | None = None
    settings: Settings | None = None
    geometry: TileGeometry | None = None
    recipes: tuple[Name, ...] = ()  # those that a `recipe` command can switch to
    models: dict[Name, Sha256] | None = None  # as deployed, by recipe; release 0.2.0 does not say
    counter: Count = 0  # the highest deployment dealt with; a new one must be above it
    shadow: Sha256 | None = None
    alarms: tuple[Alarm, ...] = ()


class Health(Message):
    """Sent every second. Its arrival dates the board's monotonic clock."""

    kind: ClassVar[str] = "health"
    qos: ClassVar[int] = 0

    boot: Token
    clock: Token  # as in the records
    at_s: Seconds
    state: Name
    frames_per_s: float = 0.0
    speed_mm_s: float | None = None
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None
    budget_ms: float | None = None
    # Image health, temperature and the like; docs/reference/mqtt.md lists the names.
    gauges: Annotated[dict[Name, float], Field(max_length=64)] = Field(default_factory=dict)
    # The mean of each over the last minute.
    measurements: Annotated[dict[Name, float], Field(max_length=MAX_MEASUREMENTS)] | None = None
    spooled_bytes: Count = 0
    backlog_s: Seconds = 0.0  # how long the oldest record that is still waiting has waited
    records_lost: Count = 0  # during this boot


class PreviewLane(Payload):
    lane: Lane
    box: tuple[float, float, float, float]  # left, top, right, bottom, as shares of the image
    grade: SentVerdict | None = None


class Preview(Message):
    """A small, lossy picture of one recent frame with its verdicts. Never used for training."""

    kind: ClassVar[str] = "preview"
    qos: ClassVar[int] = 0
    max_bytes: ClassVar[int] = 256_000

    boot: Token
    at_s: Seconds
    model: Sha256 | None = None
    lanes: list[PreviewLane]
    jpeg: bytes


class Reply(Message):
    """The answer to a command. A repeated command gets the first answer again."""

    kind: ClassVar[str] = "reply"

    command: Name  # its id
    done: bool
    reason: Sentence = ""


class ChunkRequest(Message):
    """Asks for pieces of a model. The board asks again for whatever does not arrive."""

    kind: ClassVar[str] = "fetch"
    qos: ClassVar[int] = 0

    model: Sha256
    indices: Annotated[list[Count], Field(min_length=1, max_length=16)]
