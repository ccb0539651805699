"""The modules that commands call, as `lazy.NAME`. Each is imported when it is first used.

Importing SQLAlchemy alone takes longer than `--help` may.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

_FOLDERS = (
    "",
    "commands.",
    "fleet.",
    "labels.",
    "ingest.",
    "rollout.",
    "store.",
    "training.",
    "reports.",
)

if TYPE_CHECKING:
    from beltgrade_trainer import settings as settings
    from beltgrade_trainer.commands import listings as listings
    from beltgrade_trainer.commands import model_view as model_view
    from beltgrade_trainer.commands import orders as orders
    from beltgrade_trainer.commands import report_view as report_view
    from beltgrade_trainer.commands import waiting as waiting
    from beltgrade_trainer.fleet import alarms as alarms
    from beltgrade_trainer.fleet import control as control
    from beltgrade_trainer.fleet import recipes as recipes
    from beltgrade_trainer.ingest import records as records
    from beltgrade_trainer.labels import lab as lab
    from beltgrade_trainer.labels import labelling as labelling
    from beltgrade_trainer.labels import uploads as uploads
    from beltgrade_trainer.reports import compiling as compiling
    from beltgrade_trainer.reports import lots as lots
    from beltgrade_trainer.reports import spreadsheet as spreadsheet
    from beltgrade_trainer.rollout import catalogue as catalogue
    from beltgrade_trainer.rollout import decisions as decisions
    from beltgrade_trainer.store import backup as backup
    from beltgrade_trainer.training import comparison as comparison
    from beltgrade_trainer.training import queue as queue
else:

    def __getattr__(name):
        for folder in _FOLDERS if not name.startswith("_") else ():
            if find_spec(module := f"beltgrade_trainer.{folder}{name}"):
                return import_module(module)
        raise AttributeError(name)
