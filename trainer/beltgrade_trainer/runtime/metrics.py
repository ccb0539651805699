"""Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection, func, select

from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.ingest.intake import Receipt
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.store.clock import read_clock
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import (
    alarms,
    boards,
    frames,
    losses,
    recipes,
    rollouts,
    runs,
    trainings,
)
from beltgrade_trainer.store.totals import COUNTS, OUTCOMES

LAG_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 600, 3600)


class Metrics:
    def __init__(
        self, store: Store, connected: Callable[[], bool], queued: Callable[[], int]
    ) -> None:
        self.registry = registry = CollectorRegistry()
        self._messages = Counter(
            "beltgrade_ingested", "Records and bad messages.", ["result"], registry=registry
        )
        self._lag = Histogram(
            "beltgrade_ingest_lag_seconds",
            "From the end of a verdict batch to its commit.",
            buckets=LAG_BUCKETS_S,
            registry=registry,
        )
        for result in ("stored", "repeated", "refused", "failed"):
            self._messages.labels(result)
        for name, meaning, read in (
            ("beltgrade_broker_connected", "1 while the broker is reachable.", connected),
            ("beltgrade_ingest_queue", "Messages waiting to be stored.", queued),
        ):
            Gauge(name, meaning, registry=registry).set_function(read)
        ProcessCollector(registry=registry)
        registry.register(_StoreCollector(store))

    def count(self, receipt: Receipt) -> None:
        for result, count in receipt.counts.items():
            self._messages.labels(result).inc(count)
        for lag_s in receipt.lags_s:
            self._lag.observe(lag_s)


class _StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        with self._store.read() as db:
            yield from _of_boards(db)
            yield from _of_measurements(db)
            yield from _of_learning(db)


def _of_boards(db: Connection) -> Iterator[Metric]:
    fleet = db.execute(
        select(*boards.c["name", "online", "seen_s", "armed", "boot"]).where(~boards.c.retired)
    ).all()
    clock = read_clock(db)
    online = [(board.name, is_online(board, clock)) for board in fleet]
    yield _gauge("board_online", "1 while a board is heard.", ["board"], online)
    armed = [(board.name, board.armed) for board in fleet]
    yield _gauge("board_armed", "1 while a board may fire.", ["board"], armed)
    meaning = "Since each board last started."
    verdicts = CounterMetricFamily("beltgrade_verdicts", meaning, labels=["board", "outcome"])
    # These overlap the outcomes, so as outcomes they would spoil a sum over that label.
    apart = {
        name: CounterMetricFamily(f"beltgrade_{name}_verdicts", meaning, labels=["board"])
        for name in COUNTS
        if name not in OUTCOMES
    }
    this_boot = (runs.c.board == boards.c.name) & (runs.c.boot == boards.c.boot)
    totals = select(boards.c.name, *(func.sum(runs.c[name]) for name in COUNTS))
    for board, *counts in db.execute(totals.join(runs, this_boot).group_by(boards.c.name)):
        for name, count in zip(COUNTS, counts, strict=True):
            if name in apart:
                apart[name].add_metric([board], float(count))
            else:
                verdicts.add_metric([board, name], float(count))
    yield from (verdicts, *apart.values())
    missing = missing_records(db).items()
    yield _gauge("records_missing", "Holes in a board's records.", ["board"], missing)
    lost = select(losses.c.board, func.sum(losses.c.records)).group_by(losses.c.board)
    yield _gauge("records_lost", "Dropped by a spool, or refused.", ["board"], db.execute(lost))
    open_alarms = select(alarms.c.kind, func.count()).where(alarms.c.cleared_s.is_(None))
    by_kind = db.execute(open_alarms.group_by(alarms.c.kind))
    yield _gauge("alarms_open", "Alarms that have not cleared.", ["kind"], by_kind)


def _of_measurements(db: Connection) -> Iterator[Metric]:
    """As the boards that are online give them to their PLCs."""
    clock = read_clock(db)
    fleet = db.execute(select(*boards.c["name", "online", "seen_s", "health", "recipe"]))
    heard = [board for board in fleet if board.health and is_online(board, clock)]
    means = (
        (board.name, board.recipe or "", name, mean)
        for board in heard
        for name, mean in (board.health.get("measurements") or {}).items()
    )
    yield _gauge("measurement", "The last minute's mean.", ["board", "recipe", "name"], means)
    for name, meaning in (("objects", "Objects"), ("objects_lost", "Good objects that air hit")):
        since = f"{meaning}, since each board last started."
        family = CounterMetricFamily(f"beltgrade_{name}", since, labels=["board"])
        for board in heard:
            if (count := board.health["gauges"].get(name)) is not None:
                family.add_metric([board.name], count)
        yield family


def _of_learning(db: Connection) -> Iterator[Metric]:
    live = select(recipes.c.name, func.coalesce(recipes.c.live_model_id, 0))
    yield _gauge("live_model", "The live model's number, or 0.", ["recipe"], db.execute(live))
    for name, meaning, by in (
        ("labels", "Labelled frames.", frames.c["recipe", "label"]),
        ("trainings", "Trainings so far.", trainings.c["recipe", "state"]),
        ("rollouts", "Rollouts so far.", rollouts.c["recipe", "stage"]),
    ):
        counts = select(*by, func.count()).where(by[1].is_not(None)).group_by(*by)
        yield _gauge(name, meaning, [column.name for column in by], db.execute(counts))


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row holds the labels' values, and then the figure."""
    family = GaugeMetricFamily(f"beltgrade_{name}", meaning, labels=labels)
    for *values, figure in rows:
        family.add_metric(values, float(figure))
    return family
