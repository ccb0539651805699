"""Working out what each board should run, and issuing a deployment wherever that has changed.

Nothing here remembers what it did. Catching up a board that was offline, or a spare,
is therefore the same code as an ordinary rollout.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from beltgrade_protocol.orders import Deployment, Guard, ModelFile
from beltgrade_trainer.rollout import decisions, restored_store
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import boards, deployments, models, recipes, rollouts


class Switch(NamedTuple):
    """A board has been told to go to a recipe, by a deployment."""

    recipe: str
    asked_s: float

    def is_sent(self, board: Row) -> bool:
        return bool(board.sent_recipe == self.recipe and board.sent_created_s >= self.asked_s)

    def is_begun(self, board: Row) -> bool:
        return self.is_sent(board) and board.counter_seen >= board.counter_sent

    def is_done(self, board: Row) -> bool:
        """The board's recipe alone proves nothing while an earlier switch may still take effect."""
        answered = self.is_sent(board) and board.sent_state not in ("sent", "refused")
        return answered and board.recipe == self.recipe


class _Target(NamedTuple):
    recipe: str
    model: ModelFile | None
    shadow: ModelFile | None
    rollout: Row | None  # the one under way, if it concerns this board


# The dispatcher runs these several times a second, and building one costs more than running it.
_LATEST = (deployments.c.board == boards.c.name) & (deployments.c.counter == boards.c.counter_sent)
_SENT = (
    *deployments.c["recipe", "model", "shadow", "boot", "state", "reason"],
    *deployments.c["rollout_id", "created_s", "answer_boot"],
)
_FLEET = (
    select(
        *boards.c["name", "online", "seen_s", "boot", "recipe", "model"],
        *boards.c["counter_seen", "counter_sent"],
        *(column.label(f"sent_{column.name}") for column in _SENT),
    )
    .outerjoin(deployments, _LATEST)
    .where(~boards.c.retired)
    .order_by(boards.c.name)
)
_MESSAGE = select(deployments.c.message).filter_by(
    board=bindparam("board"), counter=bindparam("counter")
)
_ADD = deployments.insert()
_COUNT = (
    boards.update()
    .where(boards.c.name == bindparam("board"))
    .values(counter_sent=bindparam("counter"))
)
_LAST_APPROVED_STAGE = (
    select(rollouts.c.stage)
    .join(models, models.c.id == rollouts.c.model_id)
    .where(rollouts.c.recipe == bindparam("recipe"), models.c.sha256 == bindparam("sha256"))
    .where(rollouts.c.approved_by.is_not(None))
    .order_by(rollouts.c.id.desc())
    .limit(1)
)


def read_fleet(db: Connection) -> Sequence[Row]:
    """The boards in service, each with its latest deployment in the columns `sent_*`."""
    return db.execute(_FLEET).all()


def latest_deployment(db: Connection, board: Row) -> Deployment:
    this = {"board": board.name, "counter": board.counter_sent}
    return Deployment.model_validate(db.scalar(_MESSAGE, this))


def issue(
    db: Connection, fleet: Sequence[Row], switches: Mapping[str, Switch], started_s: float
) -> set[str]:
    """Returns the names of the boards that got one."""
    plans = {recipe.name: _Plan(db, recipe) for recipe in db.execute(recipes.select()).all()}
    issued = set()
    for board in fleet:
        switch = switches.get(board.name)
        plan = plans.get(switch.recipe if switch else board.recipe)
        # An offline board may be switched to another product by hand, so it gets nothing new
        # until it is back. But what it has not yet collected must not be left to go stale.
        uncollected = board.sent_state == "sent" and board.counter_seen < board.counter_sent
        if board.recipe is None or not (board.online or uncollected):
            continue
        if plan is None:  # the recipe is the board's own
            target = _Target(switch.recipe if switch else board.recipe, None, None, None)
            # A switch that did not happen must be withdrawn: the board may still be fetching its
            # model, and tries a refused one again at each start.
            due = board.sent_state in ("sent", "refused") and board.sent_recipe != target.recipe
        else:
            target = plan.target(board)
            wanted = target.model.sha256 if target.model else None
            if not switch and restored_store.keeps_its_model(db, board, wanted, started_s):
                continue
            due = _is_due(board, target) or _limit_was_lifted(db, board, target)
        if due or (switch and not switch.is_sent(board)):
            _insert(db, board, target, plan.guard(db, target) if plan else Guard(), bool(switch))
            restored_store.caught_up(db, board)
            issued.add(board.name)
    return issued


class _Plan:
    """What the boards on one recipe should run."""

    def __init__(self, db: Connection, recipe: Row) -> None:
        self.recipe = recipe
        self.rollout = decisions.under_way(db, recipe.name)
        self.live = _model_file(db, recipe.live_model_id)
        self.candidate = _model_file(db, self.rollout.model_id) if self.rollout else None

    def target(self, board: Row) -> _Target:
        name, rollout, candidate = self.recipe.name, self.rollout, self.candidate
        if rollout is None or candidate is None:
            return _Target(name, self.live, None, None)
        if rollout.stage == "all" or rollout.first_board == board.name:
            return _Target(name, candidate, None, rollout)
        running = self.live.sha256 if self.live else board.model
        if running in (None, candidate.sha256):
            return _Target(name, self.live, None, None)
        return _Target(name, self.live, candidate, rollout)

    def guard(self, db: Connection, target: _Target) -> Guard:
        rollout = target.rollout or decisions.that_made_live(db, self.recipe)
        if rollout and rollout.accept_rate_change:
            return Guard(tiles=self.recipe.trial_frames, max_reject_shift=1)
        return Guard(tiles=self.recipe.trial_frames)


def _limit_was_lifted(db: Connection, board: Row, target: _Target) -> bool:
    """A shadow that began under the usual limit on the reject rate has to be run again."""
    return bool(
        target.rollout
        and target.rollout.stage == "shadow"
        and target.rollout.accept_rate_change
        and board.sent_state != "shadow_passed"
        and latest_deployment(db, board).guard.max_reject_shift < 1
    )


def _is_due(board: Row, target: _Target) -> bool:
    model, shadow = (file.sha256 if file else None for file in (target.model, target.shadow))
    if not board.counter_sent:
        return bool(model or shadow)
    if (board.sent_recipe, board.sent_model, board.sent_shadow) != (target.recipe, model, shadow):
        return True
    if target.rollout and target.rollout.id != board.sent_rollout_id:
        return True  # the same model, approved again
    if restored_store.is_ahead(board):
        return True
    if board.sent_state == "rolled_back" and board.sent_answer_boot == board.boot:
        return False  # the restarts since it was sent may be the model's own doing
    # A restart may have cured whatever made the board refuse, or have cost it its model.
    wrong = model is not None and board.model != model
    return bool(wrong and board.boot != board.sent_boot and board.sent_state != "sent")


def _insert(db: Connection, board: Row, target: _Target, guard: Guard, switch: bool) -> None:
    deployment = Deployment(
        board=board.name,
        counter=max(board.counter_sent, board.counter_seen) + 1,
        recipe=target.recipe,
        switch=switch,  # even to the recipe that it runs, since it may be about to leave that
        model=target.model,
        shadow=target.shadow,
        probation=_needs_probation(db, board, target),
        guard=guard,
    )
    key = {"board": board.name, "counter": deployment.counter}
    row = {
        "recipe": target.recipe,
        "model": target.model.sha256 if target.model else None,
        "shadow": target.shadow.sha256 if target.shadow else None,
        "message": deployment.model_dump(mode="json"),
        "rollout_id": target.rollout.id if target.rollout else None,
        "boot": board.boot,
        "created_s": trainer_time_s(db),
    }
    db.execute(_ADD, key | row)
    db.execute(_COUNT, key)


def _needs_probation(db: Connection, board: Row, target: _Target) -> bool:
    """Not when the model to be replaced is for another product, or is itself being withdrawn."""
    if board.recipe != target.recipe or target.model is None:
        return False
    for replaced in {board.model, board.sent_model} - {None, target.model.sha256}:
        stage = db.scalar(_LAST_APPROVED_STAGE, {"recipe": target.recipe, "sha256": replaced})
        if stage not in (None, "all", "done"):
            return False
    return True


def _model_file(db: Connection, model_id: int | None) -> ModelFile | None:
    if model_id is None:
        return None
    row = db.execute(select(models.c.sha256, models.c.summary).where(models.c.id == model_id)).one()
    return ModelFile(sha256=row.sha256, size=row.summary["bytes"])
