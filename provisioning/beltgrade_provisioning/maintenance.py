"""After the first day: expiry, renewal, revocation and spares."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

import beltgrade
from beltgrade_edge.config.controls import SETTINGS_FILE, Adjustment, Remembered
from beltgrade_edge.config.schema import RecipeConfig, read_uncalibrated
from beltgrade_provisioning import authority
from beltgrade_provisioning.names import VIEWER
from beltgrade_provisioning.site import BoardFolder, Site
from beltgrade_provisioning.writing import inherit_owner, put
from beltgrade_trainer.commands.options import shell_user, writing
from beltgrade_trainer.fleet import alarms
from beltgrade_trainer.fleet.catalogue import load_model
from beltgrade_trainer.ingest.records import calibration_files
from beltgrade_trainer.store import audit, schema

WARNING = timedelta(days=90)


class CertificateExpiry(NamedTuple):
    name: str
    ends: datetime
    undelivered: bool = False  # renewed, but the board still has the old one

    @property
    def soon(self) -> bool:
        return self.ends - authority.now() < WARNING


def expiries(site: Site) -> list[CertificateExpiry]:
    """Of the certificates in use, soonest first."""
    found = []
    for name, path in _in_force(site).items():
        old = BoardFolder(site, name).old_certificate
        found.append(CertificateExpiry(name, _end(old if old.exists() else path), old.exists()))
    return sorted(found, key=lambda expiry: (expiry.ends, expiry.name))


def warn_of_expiry(site: Site) -> str | None:
    """Raise or clear the dashboard's alarm, and return its message."""
    message = None
    if soon := [expiry for expiry in expiries(site) if expiry.soon]:
        names = ", ".join(expiry.name for expiry in soon)
        message = f"These certificates run out, the first on {soon[0].ends:%Y-%m-%d}: {names}."
    with _store(site) as db:
        if message:
            alarms.raise_alarm(db, alarms.Kind.CERTIFICATE, message)
        else:
            alarms.clear_alarm(db, alarms.Kind.CERTIFICATE)
    return message


def renew(site: Site, everything: bool = False) -> list[str]:
    """Renew what expires soon, and return the names."""
    paths = _in_force(site)
    due = [
        name
        for name, path in paths.items()
        if everything or CertificateExpiry(name, _end(path)).soon
    ]
    for name in due:
        old = BoardFolder(site, name).old_certificate
        if name not in site.certificates and not old.exists():
            put(old, paths[name].read_bytes())
        site.authority.renew(paths[name])
    return due


def revoke(site: Site, name: str) -> None:
    site.authority.revoke(name)
    with _store(site) as db:
        audit.record(db, shell_user(), "revoke certificate", name)


def replace_viewer(site: Site) -> None:
    revoke(site, VIEWER)
    _rekey(site, VIEWER, site.certificates[VIEWER])


def replace(board: BoardFolder) -> None:
    """Shut the old board out, and make the key for a spare."""
    revoke(board.site, board.name)
    board.old_certificate.unlink(missing_ok=True)
    board.host_key.unlink(missing_ok=True)
    _rekey(board.site, board.name, board.certificate)


def last_state(board: BoardFolder) -> tuple[dict[str, bytes], str]:
    """The state files for a belt's new card, from what the trainer last heard; and in words."""
    with _store(board.site) as db:
        files = calibration_files(db, board.name)
        remembered = _last_settings(db, board)
    taken = ["the calibration"] if files else []
    if remembered:
        files = files | {SETTINGS_FILE: remembered.model_dump_json().encode()}
        taken.append(f"the recipe {remembered.recipe!r}")
    return files, " and ".join(["the config", *taken])


def _last_settings(db: Connection, board: BoardFolder) -> Remembered | None:
    last = db.execute(select(schema.boards).where(schema.boards.c.name == board.name)).first()
    if not (last and last.recipe):
        return None
    recipe = read_uncalibrated(board.config).all_recipes.get(last.recipe, RecipeConfig())
    # An operator's sensitivity carries over. A model's own must not be pinned on later models.
    usual = recipe.sensitivity
    if usual is None and db.scalar(select(exists().where(schema.models.c.sha256 == last.model))):
        usual = load_model(db, last.model).sensitivity
    elif usual is None and recipe.model:
        usual = beltgrade.load(recipe.model).sensitivity
    adjustments = {}
    if usual is not None and last.sensitivity not in (None, usual):
        change = Adjustment(sensitivity=last.sensitivity, configured=recipe.sensitivity)
        adjustments[last.recipe] = change
    return Remembered(recipe=last.recipe, lot=last.lot, adjustments=adjustments)


def _in_force(site: Site) -> dict[str, Path]:
    paths = site.certificates | {board.name: board.certificate for board in site.boards()}
    return {name: path for name, path in paths.items() if not site.authority.is_revoked(path)}


def _rekey(site: Site, name: str, certificate: Path) -> None:
    certificate.with_suffix(".key").unlink(missing_ok=True)
    site.authority.ensure(certificate, name)


def _end(path: Path) -> datetime:
    return authority.read_certificate(path).not_valid_after_utc


@contextmanager
def _store(site: Site) -> Iterator[Connection]:
    with writing(site.trainer) as db:
        yield db
    for path in site.trainer.iterdir():  # opening a store for the first time makes its files
        with suppress(FileNotFoundError):
            inherit_owner(path)
