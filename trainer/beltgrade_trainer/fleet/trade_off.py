"""What each sensitivity would cost a belt, in good product lost and bad product missed."""

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.catalogue import load_model
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards, runs, throughputs

RECENT_RUNS = 20
ENOUGH_VERDICTS = 2000


class SensitivityCost(Answer):
    sensitivity: float
    good_lost: float = Field(description="The share of good product that is ejected.")
    bad_missed: float | None = Field(
        description="The share of bad product that passes. Null for a model of one class."
    )
    good_lost_range: tuple[float, float] = Field(description="95%, from the number of labels.")
    bad_missed_range: tuple[float, float] | None
    good_lost_kg_h: float | None = None
    bad_missed_kg_h: float | None = None


class TradeOff(Answer):
    labelled: int = Field(description="The labels whose cross-validation this comes from.")
    bad_share: float | None = Field(description="Of the feed, estimated from recent verdicts.")
    settings: list[SensitivityCost]


def trade_off(db: Connection, name: str) -> TradeOff:
    board = find(db, boards, name)
    if board.model is None:
        raise BeltgradeError(f"{name} has no model yet")
    model = load_model(db, board.model)
    if model.only_measures:
        raise BeltgradeError("its model ejects by limits, which no sensitivity moves")
    in_force = ((board.status or {}).get("settings") or {}).get("reject_classes")
    if in_force:
        model = model.with_settings(reject_classes=in_force)
    recent = db.execute(
        runs.select()
        .where(runs.c.board == name, runs.c.model == board.model)
        .order_by(runs.c.end_s.desc())
        .limit(RECENT_RUNS)
    )
    graded, bad = 0, 0.0
    for run in recent:
        rejects = run.ejected + run.suppressed
        if run.passed + rejects and graded < ENOUGH_VERDICTS:
            share = bad_share(rejects / (run.passed + rejects), *model.trade_off(run.sensitivity))
            graded += run.passed + rejects
            bad += share * (run.passed + rejects)
    feed_bad = bad / graded if graded else None
    kg_per_h = db.scalar(select(throughputs.c.kg_per_h).where(throughputs.c.board == name))
    settings, knows_bad = [], len(model.classes) > 1
    for step in range(101):
        good_lost, bad_missed = model.trade_off(step / 100)
        lost_range, missed_range = model.likely_ranges(good_lost, bad_missed)
        setting = SensitivityCost(
            sensitivity=step / 100,
            good_lost=good_lost,
            bad_missed=bad_missed if knows_bad else None,
            good_lost_range=lost_range,
            bad_missed_range=missed_range if knows_bad else None,
        )
        if kg_per_h and feed_bad is not None:
            setting.good_lost_kg_h = kg_per_h * (1 - feed_bad) * good_lost
            setting.bad_missed_kg_h = kg_per_h * feed_bad * bad_missed if knows_bad else None
        settings.append(setting)
    return TradeOff(labelled=model.scores.labelled, bad_share=feed_bad, settings=settings)


def bad_share(reject_rate: float, good_lost: float, bad_missed: float) -> float:
    """The share of bad product that explains a reject rate, given the model's own two errors."""
    separation = 1 - good_lost - bad_missed
    if separation < 0.2:  # dividing by so little would only magnify noise
        return reject_rate
    return min(1.0, max(0.0, (reject_rate - good_lost) / separation))
