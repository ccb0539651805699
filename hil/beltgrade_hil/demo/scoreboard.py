"""How well the demo's belts sort, against what the simulator knows was on them."""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_hil.rig import scoring
from beltgrade_hil.rig.object_scoring import ObjectTally, tally_objects
from beltgrade_hil.rig.scoring import GOOD, Blown, Span
from beltgrade_protocol.verdict import REMAINDER

MOST_OBJECTS = 20_000  # only the latest are scored, so that a long demo still ends promptly


class Scoreboard:
    def __init__(self, belts: Sequence[FleetBelt], start_ns: int) -> None:
        self._belts = belts
        self._start_ns = start_ns
        self._totals: dict[str, dict[str, Any]] = {}
        self._health: dict[str, dict[str, Any]] = {}  # the last while it was sorting
        # For each model, in order of first use: verdicts by (truly bad, judged bad).
        self.verdicts: dict[str, Counter[tuple[bool, bool]]] = {}
        self.foreign_bodies: list[str] = []  # each that a board fired on, in words
        self._objects_ns = deque[int](maxlen=MOST_OBJECTS)  # when each was under the camera
        self._models: dict[str, list[str]] = {belt.name: [] for belt in belts}

    def update(self) -> None:
        for belt in self._belts:
            del belt.log[:-100]
            for _, _, record in belt.take_lines():
                if record["type"] == "summary":
                    self._totals[belt.name] = record
                elif record["type"] == "health" and record["counters"]["graded"]:
                    self._health[belt.name] = record
                elif belt.belt.spec.scattered:
                    if record.get("box"):
                        self._objects_ns.append(record["time_ns"])
                elif record["type"] == "verdict" and record["reason"] in ("anomaly", REMAINDER):
                    self._note_spot(belt, record)
                elif record["type"] == "verdict" and record["judgement"] == "class":
                    truth = belt.truth(record["time_ns"], record["end_mm"] - record["start_mm"])
                    model, used = record["model_id"], self._models[belt.name]
                    self.verdicts.setdefault(model, Counter())[truth != GOOD, record["reject"]] += 1
                    if used[-1:] != [model]:
                        used.append(model)

    def _note_spot(self, belt: FleetBelt, record: dict[str, Any]) -> None:
        if record["action"] != "fired" or not (box := record["box"]):
            return
        middle_mm = belt.world.timeline.position_mm(record["time_ns"])
        half_mm = (record["end_mm"] - record["start_mm"]) / 2
        for body in belt.belt.bodies(middle_mm - half_mm, middle_mm + half_mm):
            if body.left_px < box["right"] and box["left"] < body.right_px:
                text = f"{belt.name} ejected a {body.kind}, with {2 * half_mm:.0f} mm of belt"
                self.foreign_bodies.append(text)

    @property
    def frames(self) -> int:
        return sum(health["counters"]["frames"] for health in self._health.values())

    @property
    def model_updates(self) -> int:
        return sum(len(used[1:]) for used in self._models.values())

    def results(self, end_ns: int) -> dict[str, Any]:
        """Once the boards have stopped."""
        self.update()
        totals = list(self._totals.values())
        bulk = [belt for belt in self._belts if not belt.belt.spec.scattered]
        tallies = [scoring.tally(b.belt, *_air(b, self._start_ns, end_ns)) for b in bulk]
        air = scoring.Tally(*map(sum, zip(*tallies, strict=True)))
        return {
            "belts": len(self._belts),
            "seconds": round((end_ns - self._start_ns) / 1e9, 1),
            "frames": sum(total["frames"] for total in totals),
            "frames_per_s": round(sum(total["fps"] for total in totals), 1),
            "frames_missed": sum(total["skipped"] + total["dropped"] for total in totals),
            "uninspected_share": _worst_share(totals, "uninspected_mm", "inspected_mm"),
            "suppressed_share": _worst_share(totals, "suppressed", "fired"),
            "latency_ms": round(median([total["latency_ms"] for total in totals] or [0]), 1),
            "latency_p99_ms": round(max((t["latency_p99_ms"] for t in totals), default=0), 1),
            "ejections": sum(total["pulses"] for total in totals),
            "bad_caught": round(air.caught, 4),
            "good_lost": round(air.good_lost, 4),
            "foreign_bodies": air.bodies,
            "foreign_bodies_hit": air.bodies_hit,
            **self._objects(end_ns),
            "balanced_error": balanced_error(sum(self.verdicts.values(), Counter())),
            "model_updates": self.model_updates,
            "models": [
                {"model": model, "frames": counts.total(), "balanced_error": balanced_error(counts)}
                for model, counts in self.verdicts.items()
            ],
        }

    def _objects(self, end_ns: int) -> dict[str, Any]:
        true, counted = ObjectTally(), 0
        for belt in self._belts:
            if belt.belt.spec.scattered and self._objects_ns:
                blown, passed = _air(belt, max(self._start_ns, self._objects_ns[0]), end_ns)
                true = tally_objects(belt.belt, blown, passed)
                places_mm = map(belt.world.timeline.position_mm, self._objects_ns)
                counted = sum(span.start <= mm < span.end for mm in places_mm for span in passed)
        return {
            "objects": true.objects,
            "objects_counted": counted,
            "bad_objects": true.bad,
            "bad_objects_hit": true.bad_hit,
            "good_objects_lost": true.good_lost,
        }


def _worst_share(totals: Sequence[dict[str, Any]], part: str, rest: str) -> float:
    """On any belt. A busy machine raises these, and the sorting suffers by as much."""
    shares = (total[part] / (total[part] + total[rest]) for total in totals if total[part])
    return float(round(max(shares, default=0), 4))


def _air(belt: FleetBelt, start_ns: int, end_ns: int) -> tuple[Blown, list[Span]]:
    """What the air really hit, from the valves' pins and the belt's true motion; and the belt that
    this speaks for."""
    timeline, blown = belt.world.timeline, []
    for nozzle in belt.config.nozzles:
        edges = (wire := belt.world.wire(nozzle.pin)).edges()
        if len(edges) < wire.count:  # after some hours the wire has forgotten its first edges
            start_ns = max(start_ns, edges[0].time_ns)
        hits = scoring.blown_mm(scoring.high_spans(edges, end_ns), nozzle, timeline)
        blown.append((nozzle, hits))
    end_mm = timeline.position_mm(end_ns) - max(n.distance_mm for n in belt.config.nozzles)
    return blown, scoring.union([Span(timeline.position_mm(start_ns), end_mm)])


def balanced_error(verdicts: Counter[tuple[bool, bool]]) -> float:
    """The mean of the shares of good and of bad frames that were judged wrongly."""
    shares = [
        verdicts[bad, not bad] / total
        for bad in (False, True)
        if (total := verdicts[bad, False] + verdicts[bad, True])
    ]
    return round(fmean(shares or [0.5]), 4)
