"""Fetching a model in chunks, over a link that may lose, repeat or reorder them."""

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.live import ChunkRequest
from beltgrade_protocol.orders import Chunk, ModelFile

WINDOW = 16
ASK_AGAIN_S = 2.0
ATTEMPTS = 3


class Download:
    def __init__(self, board: str, file: ModelFile, now_s: float) -> None:
        self.progress_s = now_s
        self._board = board
        self._file = file
        self._pieces: dict[int, bytes] = {}
        self._awaited: set[int] = set()
        self._asked_s = now_s
        self._attempts = 1

    def request(self, now_s: float) -> ChunkRequest | None:
        """The next one to send, if it is time."""
        if self._awaited and now_s - max(self._asked_s, self.progress_s) < ASK_AGAIN_S:
            return None
        missing = [index for index in range(self._file.chunks) if index not in self._pieces]
        if not missing:
            return None
        self._awaited, self._asked_s = set(missing[:WINDOW]), now_s
        return ChunkRequest(board=self._board, model=self._file.sha256, indices=missing[:WINDOW])

    def take(self, chunk: Chunk, now_s: float) -> None:
        if chunk.model == self._file.sha256 and chunk.index in self._awaited:
            self._awaited.remove(chunk.index)
            self._pieces[chunk.index] = chunk.data
            self.progress_s = now_s

    def result(self) -> bytes | None:
        """The model, once all of it is here and matches its signed hash."""
        if len(self._pieces) < self._file.chunks:
            return None
        data = b"".join(piece for _, piece in sorted(self._pieces.items()))
        if len(data) == self._file.size and ModelFile.of(data) == self._file:
            return data
        if self._attempts < ATTEMPTS:
            self._attempts += 1
            self._pieces.clear()
            return None
        if len(data) < self._file.size:
            raise BeltgradeError(
                f"the model is truncated: {len(data):,} of {self._file.size:,} bytes arrived"
            )
        raise BeltgradeError("the model was altered: it does not match its signed hash")
