"""The deployed models on a board's disk.

A model file is whole and synced before the index names it, and the index is replaced in one step,
so a power cut at any moment leaves the old model or the new.
"""

import contextlib
import logging
from pathlib import Path

from pydantic import Field

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import read_stored
from beltgrade.io.files import write_atomically
from beltgrade.model.file import parse_model
from beltgrade.model.grading import Model
from beltgrade_protocol.orders import Deployment, Guard, ModelFile
from beltgrade_protocol.wire import Count, Payload, Sha256

log = logging.getLogger(__name__)

SPARE_MODELS = 3  # kept beyond those in use, so that a rollback has nothing to fetch
REPLACED_MODELS = 16
PARSED_MODELS = 2  # the one in force, and its shadow or the one that it replaced


class Deployed(Payload):
    """What was deployed for one recipe."""

    model: ModelFile | None = None

    @classmethod
    def of(cls, deployment: Deployment) -> "Deployed":
        return cls(model=deployment.model)

    @property
    def sha256(self) -> str | None:
        return self.model.sha256 if self.model else None


class Probation(Payload):
    counter: Count
    recipe: str
    previous: Deployed
    guard: Guard
    starts: Count = 0  # of the board, in a row, that ended before the new model had graded much


class Index(Payload):
    version: int = 1
    counter: Count = 0  # the highest seen
    applied: Count = 0  # the highest that took effect
    recipes: dict[str, Deployed] = Field(default_factory=dict)
    probation: Probation | None = None
    # Models that were in force until a deployment replaced them, latest last. That a model is on
    # disk says nothing, since one that failed its trial is there too.
    replaced: tuple[Sha256, ...] = ()

    def replaced_after(self, old: Deployed, new: Deployed) -> tuple[str, ...]:
        known = dict.fromkeys([*self.replaced, old.sha256])
        return tuple(one for one in known if one and one != new.sha256)[-REPLACED_MODELS:]


class ModelStore:
    def __init__(self, folder: Path) -> None:
        self._models = folder / "models"
        self._index_file = folder / "deployed.json"
        self._parsed: dict[str, Model] = {}  # by hash, the latest used last
        self.index_lost = False
        try:
            self.index = read_stored(self._index_file, Index, "the trainer will send it again")
        except (BeltgradeError, OSError) as error:
            log.warning("%s", error)
            self.index, self.index_lost = Index(), True

    def change(self, **changes: object) -> None:
        """A change that cannot be saved still holds until the next start."""
        self.index = self.index.model_copy(update=changes)
        try:
            self._index_file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._index_file, self.index.model_dump_json().encode())
        except OSError as error:
            log.warning("cannot save the deployment: %s", error)

    def deployed(self, recipe: str) -> Deployed:
        return self.index.recipes.get(recipe, Deployed())

    def path(self, file: ModelFile) -> Path:
        return self._models / f"{file.sha256}.model"

    def read(self, file: ModelFile) -> bytes | None:
        """None if it is missing or damaged."""
        try:
            data = self.path(file).read_bytes()
        except OSError:
            return None
        return data if data and ModelFile.of(data) == file else None

    def load(self, deployed: Deployed) -> Model | None:
        if deployed.model is None:
            return None
        if (data := self.read(deployed.model)) is None:
            raise BeltgradeError(f"{self.path(deployed.model)} is missing or damaged")
        digest = deployed.model.sha256
        model = self._parsed.pop(digest, None) or parse_model(data, "the model")
        self._parsed = dict([*self._parsed.items(), (digest, model)][-PARSED_MODELS:])
        return model

    def add(self, file: ModelFile, data: bytes) -> None:
        self._models.mkdir(parents=True, exist_ok=True)
        self._prune()
        write_atomically(self.path(file), data)

    def _prune(self) -> None:
        probation = self.index.probation
        in_use = [*self.index.recipes.values(), *([probation.previous] if probation else [])]
        kept = {self.path(deployed.model) for deployed in in_use if deployed.model}
        with contextlib.suppress(OSError):
            others = sorted(set(self._models.iterdir()) - kept, key=lambda p: p.stat().st_mtime)
            spares = [path for path in others if path.suffix == ".model"][-SPARE_MODELS:]
            for path in set(others) - set(spares):
                path.unlink()
