"""Carrying out commands: each at most once, and only while it is fresh."""

import logging
import time
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.outbox.sampling import Sampler
from beltgrade_protocol import signing
from beltgrade_protocol.live import Reply
from beltgrade_protocol.orders import MAX_COMMAND_LIFE_S, Command
from beltgrade_protocol.wire import sentence

log = logging.getLogger(__name__)

# A command that was overtaken on the way must not undo the later one.
_SETTINGS = {
    "arm": "armed",
    "disarm": "armed",
    "recipe": "recipe",
    "sensitivity": "sensitivity",
    "lot": "lot",
}
_ROUNDING_S = 0.001  # of the time in a health message


class CommandHandler:
    def __init__(
        self,
        board: str,
        key: Ed25519PublicKey,
        controls: Controls,
        sampler: Sampler,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._board = board
        self._key = key
        self._controls = controls
        self._sampler = sampler
        self._clock = clock
        self._answered: dict[str, tuple[float, Reply]] = {}
        self._changed_s: dict[str, float] = {}  # `seen_s` of the last command on each setting

    def handle(self, payload: bytes, boot: str) -> Reply:
        try:
            command = signing.verify(Command, payload, self._board, self._key)
        except BeltgradeError as error:
            return Reply(board=self._board, command="unknown", done=False, reason=sentence(error))
        now_s = self._clock()
        # Anything older than this has expired, so it no longer needs remembering.
        self._answered = {
            token: (at_s, reply)
            for token, (at_s, reply) in self._answered.items()
            if now_s - at_s <= 2 * MAX_COMMAND_LIFE_S
        }
        if command.id not in self._answered:
            reason = ""
            try:
                self._check_fresh(command, boot, now_s)
                self._carry_out(command, now_s)
            except BeltgradeError as error:
                reason = sentence(error)
            log.info("command %s: %s", command.action, reason or "done")
            reply = Reply(board=self._board, command=command.id, done=not reason, reason=reason)
            self._answered[command.id] = (now_s, reply)
        return self._answered[command.id][1]

    def _check_fresh(self, command: Command, boot: str, now_s: float) -> None:
        if command.boot != boot or command.seen_s > now_s + _ROUNDING_S:
            raise BeltgradeError("the board has restarted since this was ordered; order it again")
        if now_s > command.seen_s + command.life_s:
            raise BeltgradeError(f"it expired after {command.life_s:g} s; order it again")
        if setting := _SETTINGS.get(command.action):
            if command.seen_s < self._changed_s.get(setting, 0.0):
                raise BeltgradeError("a later command has replaced it")
            self._changed_s[setting] = command.seen_s

    def _carry_out(self, command: Command, now_s: float) -> None:
        controls = self._controls
        match command:
            case Command(action="arm" | "disarm"):
                controls.arm(command.action == "arm")
            case Command(action="recipe", recipe=str(recipe)):
                controls.select_recipe(recipe)
            case Command(action="sensitivity", sensitivity=float(sensitivity)):
                controls.set_sensitivity(sensitivity)
            case Command(action="lot"):
                controls.set_lot(command.lot or "")
            case Command(action="snapshot"):
                self._sampler.snapshot(now_s)
            case Command(action="sample", bag=str(bag)):
                self._sampler.sample(bag, now_s, command.window_s, command.frames)
            case Command(action="test_pulse"):
                lanes = [nozzle.lane for nozzle in controls.view.config.nozzles]
                if command.lane not in lanes:
                    raise BeltgradeError(f"there is no lane {command.lane}; lanes count from 0")
                for nozzle, lane in enumerate(lanes):
                    if lane == command.lane:
                        controls.test_pulse(nozzle)
