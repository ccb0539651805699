"""What all messages share: JSON with a version, a size limit, and a topic that follows the type."""

import hashlib
from typing import Annotated, ClassVar, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_protocol.topics import BOARD_ID, Direction, Topic

VERSION = 1
MAX_MESSAGE_BYTES = 6_000_000  # a lossless frame; every other kind has a far lower limit
MAX_COUNT = 2**53
MAX_S = 1e11

BoardId: TypeAlias = Annotated[str, Field(pattern=BOARD_ID)]
Token: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{8,32}$")]
Sha256: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# No NUL, and no number past 64 bits: a database would refuse what the protocol had let in.
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Sentence: TypeAlias = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=MAX_COUNT)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Seconds: TypeAlias = Annotated[float, Field(ge=0, lt=MAX_S)]


class Payload(BaseModel):
    """Unknown keys are ignored, so that a release can add a field within one version."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )


class Message(Payload):
    kind: ClassVar[str]
    direction: ClassVar[Direction] = "up"
    max_bytes: ClassVar[int] = 64_000
    qos: ClassVar[int] = 1
    retained: ClassVar[bool] = False

    v: int = VERSION
    board: BoardId

    @field_validator("v")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this release reads version {VERSION}, not {version}; upgrade it")
        return version

    @property
    def topic(self) -> str:
        return str(Topic(self.board, self.direction, self.kind))

    def encode(self) -> bytes:
        payload = self.model_dump_json(exclude_none=True).encode()
        self._check_size(payload)
        return payload

    @classmethod
    def decode(cls, payload: bytes, board: str) -> Self:
        """Parse what arrived on `board`'s topic. The topic, which the broker vouches for, wins."""
        cls._check_size(payload)
        try:
            message = cls.model_validate_json(payload)
        except ValidationError as error:
            problem = first_problem(error)[:300]
            raise BeltgradeError(f"malformed {cls.kind} message: {problem}") from None
        if message.board != board:
            raise BeltgradeError(f"a {cls.kind} message of {message.board} came on {board}'s topic")
        return message

    @classmethod
    def _check_size(cls, payload: bytes) -> None:
        if len(payload) > cls.max_bytes:
            raise BeltgradeError(
                f"oversized {cls.kind} message: {len(payload):,} bytes; "
                f"the limit is {cls.max_bytes:,}"
            )


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def sentence(text: object) -> str:
    """Make any error fit a `Sentence`."""
    words = str(text).replace("\0", "").encode(errors="replace").decode().split()
    return " ".join(words)[:1000]


def name(text: str) -> str:
    """Make a board's own name for something fit a `Name`, so that it cannot cost a record."""
    return text.replace("\0", "").encode(errors="replace").decode()[:200] or "?"
