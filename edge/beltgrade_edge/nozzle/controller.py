"""Everything that the nozzle process decides. It never sleeps, and its clock is passed in."""

from collections.abc import Callable

from beltgrade_edge.hardware import MS, SECOND, Clock, Encoder, Pins
from beltgrade_edge.nozzle.lane import Lane
from beltgrade_edge.nozzle.messages import (
    Beat,
    Intent,
    Order,
    Plan,
    Pulse,
    PulseAnswer,
    Report,
    Request,
    Slip,
    Status,
)
from beltgrade_edge.nozzle.odometer import EncoderWheel, FixedSpeed

POLL_NS = 5 * MS  # inputs and the encoder
BEAT_NS = 10 * MS  # each process tells the other this often that it is alive
# Silence shuts the valves after the plan's watchdog time, and drops "ready" after this much.
LASTING_SILENCE_NS = 500 * MS
HEARTBEAT_NS = 500 * MS
# Pressure dips with every pulse and rejects fall past the bin's sensor, so these must persist.
DEBOUNCE_NS = 100 * MS
ENCODER_SILENCE_NS = SECOND
RUN_DOWN_NS = 10 * SECOND  # a belt may run on for a while after `belt_running` goes off
# These drop "ready" but leave the valves at work, since shutting them would let more through.
EJECTING_FAULTS = ("unfamiliar_run", "reject_flood")


class Controller:
    def __init__(
        self,
        plan: Plan,
        pins: Pins,
        encoder: Encoder | None,
        send: Callable[[Report], None],
        clock: Clock,
        previous: Status | None = None,
    ) -> None:
        self._clock, now_ns = clock, clock()
        self._plan, self._pins, self._encoder, self._send = plan, pins, encoder, send
        self._before = previous or Status(now_ns, 0, 0, False, False, (), {}, 0, 0, 0)
        lanes = range(len(plan.fallbacks))
        self._lanes = [Lane(plan, index, self._before, now_ns) for index in lanes]
        self._jets = dict(sorted(jet for lane in self._lanes for jet in lane.jets.items()))
        unseen_mm = self._before.speed_mm_s * (now_ns - self._before.time_ns) / SECOND
        position_mm = self._before.position_mm + unseen_mm
        self._odometer = (
            EncoderWheel(plan.mm_per_pulse, plan.speed_mm_s, position_mm)
            if plan.mm_per_pulse
            else FixedSpeed(plan.speed_mm_s, position_mm, now_ns)
        )
        self._beat = Beat(now_ns - 10 * SECOND, Intent())
        self._tests: list[Pulse] = []
        self._levels = dict.fromkeys(plan.output_pins, False)
        # A fault that is there from the start needs no time to prove itself.
        self._fine_ns = {"air_pressure": now_ns - DEBOUNCE_NS, "bin_full": now_ns - DEBOUNCE_NS}
        self._fine_ns |= {"encoder": now_ns, "belt_running": now_ns}
        self._status_ns = now_ns - BEAT_NS
        self._said_busy = False

    def hear(self, message: Request) -> None:
        match message:
            case Beat():
                self._beat = message
            case Order():
                self._lanes[message.lane].take(message, self._clock())
            case Pulse():
                self._tests.append(message)
            case Slip():
                self._odometer.slip(message.length_mm)
                for lane in self._lanes:
                    lane.lose_aim("encoder")

    def step(self) -> int:
        """Bring the pins up to date, and return the time by which to step again."""
        plan, odometer, intent = self._plan, self._odometer, self._beat.intent
        now_ns = self._clock()
        inputs = {name: self._pins.read(pin) for name, pin in plan.inputs.items()}
        edges = self._encoder.edges() if self._encoder else []
        silence_ns = now_ns - self._beat.sent_ns
        odometer.update(now_ns, edges, self._running(inputs, silence_ns))
        for lane in self._lanes:
            if odometer.miscounted:
                lane.lose_aim(odometer.miscounted)
            lane.advance(now_ns, odometer, intent.finished)

        faults = self._faults(now_ns, inputs)
        shutting = (code for code in (*faults, intent.fault) if code not in EJECTING_FAULTS)
        test_block = next(shutting, None)
        if silence_ns > plan.watchdog_ns:
            test_block = test_block or "vision_silent"
        if plan.dry_run:
            test_block = "dry_run"
        block = test_block or ("no_model" if intent.collecting else None)
        tests = self._start_tests(now_ns)
        for lane in self._lanes:
            lane.fire(now_ns, block if intent.armed else "disarmed", test_block)

        alive = silence_ns <= max(LASTING_SILENCE_NS, plan.watchdog_ns)
        faulty = bool(faults or intent.fault) or (intent.started and not alive)
        ready = intent.armed and intent.started and not faulty
        busy = any(jet.valve.is_open for jet in self._jets.values()) or (
            intent.armed and not block and any(x.fires_within(2 * BEAT_NS) for x in self._lanes)
        )
        # The guard must know that a valve may be open before it is, in case we freeze right then.
        if busy and not self._said_busy:
            self._report(now_ns, busy, ready, faults, inputs)
        switched = self._switch_valves(now_ns)
        heartbeat = alive and now_ns // HEARTBEAT_NS % 2 == 0
        for name, level in (("ready", ready), ("fault", faulty), ("heartbeat", heartbeat)):
            if name in plan.outputs:
                self._write(plan.outputs[name], level)

        for test in tests:
            self._send(PulseAnswer(test.number, test_block or self._refusal(test, now_ns)))
        for lane in () if odometer.unconfirmed else self._lanes:
            for outcome in lane.settle():
                self._send(outcome)
        if switched or now_ns - self._status_ns >= BEAT_NS:
            self._report(now_ns, busy, ready, faults, inputs)
        changes_ns = [time_ns for lane in self._lanes for time_ns in lane.changes_ns(now_ns)]
        return min(now_ns + POLL_NS, self._status_ns + BEAT_NS, *changes_ns)

    def _running(self, inputs: dict[str, bool], silence_ns: int) -> bool | None:
        """The pictures only overrule a guess: that of a board with no sensor, or of a bridge."""
        running = inputs.get("belt_running")
        guessing = self._odometer.unconfirmed if self._encoder else running is None
        standing = self._beat.intent.standing and silence_ns <= self._plan.watchdog_ns
        return False if guessing and standing else running

    def _faults(self, now_ns: int, inputs: dict[str, bool]) -> tuple[str, ...]:
        faults = [] if inputs.get("enable", True) else ["enable"]
        running, odometer = inputs.get("belt_running"), self._odometer
        counting = odometer.speed_mm_s > 0 and not odometer.unconfirmed
        for code, wrong, patience_ns in (
            ("air_pressure", not inputs.get("air_ok", True), DEBOUNCE_NS),
            ("bin_full", inputs.get("bin_full", False), DEBOUNCE_NS),
            ("encoder", running and not counting, ENCODER_SILENCE_NS),
            ("belt_running", running is False and counting, RUN_DOWN_NS),
        ):
            if not wrong:
                self._fine_ns[code] = now_ns
            elif now_ns - self._fine_ns[code] >= patience_ns:
                faults.append(code)
        if any(lane.too_blind for lane in self._lanes):
            faults.append("uninspected")
        if any(jet.valve.overloaded for jet in self._jets.values()):
            faults.append("reject_flood")
        return tuple(faults)

    def _start_tests(self, now_ns: int) -> list[Pulse]:
        tests, self._tests = self._tests, []
        for test in tests:
            if now_ns <= test.expires_ns:
                self._jets[test.nozzle].test_until_ns = now_ns + test.length_ns
        return tests

    def _refusal(self, test: Pulse, now_ns: int) -> str | None:
        if now_ns > test.expires_ns:
            return "late"
        return None if self._jets[test.nozzle].valve.is_open else "valve_limit"

    def _switch_valves(self, now_ns: int) -> bool:
        switched = False
        for number, jet in self._jets.items():
            if self._write(jet.nozzle.pin, jet.valve.is_open):
                # We may have been held up since the step began, so the edge gets its own time.
                self._lanes[jet.nozzle.lane].switched(number, self._clock() - now_ns)
                switched = True
        return switched

    def _write(self, pin: int, high: bool) -> bool:
        if changed := self._levels[pin] != high:
            self._pins.write(pin, high)
            self._levels[pin] = high
        return changed

    def _report(
        self, now_ns: int, busy: bool, ready: bool, faults: tuple[str, ...], inputs: dict[str, bool]
    ) -> None:
        self._status_ns, self._said_busy = now_ns, busy
        jets, odometer, before = self._jets.values(), self._odometer, self._before
        self._send(
            Status(
                now_ns,
                odometer.position_mm,
                odometer.speed_mm_s,
                busy,
                ready,
                faults,
                inputs,
                pulses=before.pulses + sum(jet.valve.pulses for jet in jets),
                late_pulses=before.late_pulses + sum(jet.late_pulses for jet in jets),
                encoder_missed=before.encoder_missed + odometer.missed,
                air=tuple(pulse for lane in self._lanes for pulse in lane.air),
                duty=tuple(jet.valve.duty for jet in jets),
            )
        )
