"""One real board: what it sends, and whether it notices when nobody is listening."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from beltgrade_edge.config.fleet import TRAFFIC_BYTES_PER_S
from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fleet.belts import RELAXED_LIMITS, FleetBelt, running
from beltgrade_hil.fleet.load_generator import LINE_SCAN
from beltgrade_hil.fleet.lost_records import records_lost
from beltgrade_hil.fleet.site import open_site
from beltgrade_hil.fleet.usage import BOARD_MEMORY_MB, board_memory
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.results import CaseResult, Check, at_least, at_most
from beltgrade_hil.rig.scenario import Scenario
from beltgrade_hil.rig.scoring import p99

FRAMING_BYTES = 12  # MQTT's header, packet id and PUBACK
IMAGES = ("frames", "rejects", "preview")
MEMORY_SLACK_MB = 3.0
EDGE_ERROR_MS = 1.0


def traffic(folder: Path, seconds: float) -> CaseResult:
    with open_site(folder) as site:
        belt = site.add_belt("belt-1", RELAXED_LIMITS, LINE_SCAN)
        with running([belt]):
            site.trainer.wait_connected()
            _, received = site.listen()
            time.sleep(1)
            start_s, first = time.monotonic(), len(received)
            time.sleep(seconds)
            messages, span_s = received[first:], time.monotonic() - start_s
        sizes: Counter[str] = Counter()
        for topic, payload, *_ in messages:
            sizes[topic.rpartition("/")[2]] += len(topic) + len(payload) + FRAMING_BYTES
        per_s = sum(size for kind, size in sizes.items() if kind not in IMAGES) / span_s
        shares = ", ".join(f"{kind} {size / span_s:.0f}" for kind, size in sizes.most_common())
        verdicts = sum(
            start_s <= line.time_ns / SECOND <= start_s + span_s
            for line in belt.output
            if line.record["type"] == "verdict"
        )
        checks = [
            at_least("verdicts", verdicts / span_s, 74, "a second", timed=True),
            at_most(
                "traffic both ways, images aside", per_s / 1e3, TRAFFIC_BYTES_PER_S / 1e3, "kB/s"
            ),
            Check("bytes a second, by kind", shares, "verdicts among them", "verdicts" in sizes),
        ]
        return CaseResult(checks, log=site.log)


def outage(folder: Path, seconds: float) -> CaseResult:
    """The same measurements with the broker up, frozen and gone, and while catching up."""
    with open_site(folder) as site:
        # Short lots give many pulses to time.
        belt = site.add_belt(
            "belt-1", RELAXED_LIMITS, LINE_SCAN, {"simulator": {"belt": {"lot_frames": 3}}}
        )
        broker = site.broker
        phases: dict[str, Callable[[], object]] = {
            "up": lambda: None,
            "frozen": broker.freeze,
            "gone": broker.kill,
            "back": broker.start,
        }
        spans_ns, memory_mb, missed = {}, {}, {}
        with running([belt]):
            site.trainer.wait_connected()
            time.sleep(3)
            for name, begin in phases.items():
                begin()
                start_ns, before = time.monotonic_ns(), belt.frames_missed
                time.sleep(seconds)
                spans_ns[name] = (start_ns, time.monotonic_ns())
                memory_mb[name], missed[name] = _memory_mb(belt), belt.frames_missed - before
            total = _total_memory(belt)
            site.drain_and_stop()
        errors_ms = {name: _edge_error_ms(belt, *span) for name, span in spans_ns.items()}
        limit_ms = max(EDGE_ERROR_MS, 2 * errors_ms["up"])
        checks = []
        for name in phases:
            when = f"broker {name}:"
            checks += [
                at_most(f"{when} pulse-edge error, p99", errors_ms[name], limit_ms, "ms", True),
                at_most(f"{when} frames missed or late", missed[name], 0, "frames", True),
                at_most(
                    f"{when} memory", memory_mb[name], memory_mb["up"] + MEMORY_SLACK_MB, "MB", True
                ),
            ]
        checks.append(total)
        checks.append(at_most("records lost", records_lost(site.store, [belt]), 0, "records"))
        return CaseResult(checks, log=site.log)


def _total_memory(belt: FleetBelt) -> Check:
    memory = board_memory(belt.process_ids())
    each = ", ".join(f"{role} {size_mb:.0f} MB" for role, size_mb in memory.resident_mb.items())
    name = f"memory with each library counted once (resident: {each})"
    return at_most(name, memory.total_mb, BOARD_MEMORY_MB, "MB")


def _memory_mb(belt: FleetBelt) -> float:
    """Resident, over all of the board's processes."""
    return sum(psutil.Process(pid).memory_info().rss for pid in belt.process_ids().values()) / 1e6


def _edge_error_ms(belt: FleetBelt, start_ns: int, end_ns: int) -> float:
    config = belt.config
    assert config.pins.ready is not None
    recording = Recording(
        Scenario(summary="", seconds=(end_ns - start_ns) / SECOND),
        config,
        belt.belt,
        belt.world.timeline,
        start_ns,
        end_ns,
        edges={p: belt.world.wire(p).edges() for p in (config.nozzles[0].pin, config.pins.ready)},
        output=belt.output,
    )
    return p99(recording.edge_errors_ms)
