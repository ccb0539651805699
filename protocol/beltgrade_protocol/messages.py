"""Reading whatever a board publishes."""

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import live, records, topics
from beltgrade_protocol.wire import Count, Message, Payload, Token

FROM_BOARDS: dict[str, type[Message]] = {
    message.kind: message
    for message in (
        live.Status,
        live.Health,
        live.Preview,
        live.Reply,
        live.ChunkRequest,
        records.BootRecord,
        records.VerdictRecord,
        records.VectorRecord,
        records.FrameRecord,
        records.RejectRecord,
        records.AlarmRecord,
        records.LossRecord,
        records.RolloutRecord,
        records.CalibrationRecord,
        records.LotRecord,
    )
}


def decode(topic: str, payload: bytes) -> Message:
    """Raises BeltgradeError, with the reason, for anything malformed, oversized or newer."""
    board, direction, kind = topics.parse(topic)
    if direction != "up" or kind not in FROM_BOARDS:
        raise BeltgradeError(f"unknown kind of message {kind[:40]!r}; upgrade the trainer")
    return FROM_BOARDS[kind].decode(payload, board)


class RecordId(Payload):
    """All that is needed to acknowledge a refused record, which would otherwise come for ever."""

    boot: Token
    seq: Count
