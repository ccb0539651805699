"""People, their roles, and the secrets that sign them in: passwords, links, sessions, tokens."""

import hashlib
import secrets
import threading
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.accounts.roles import ROLES, Role
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, credentials, users

CredentialKind: TypeAlias = Literal["link", "session", "token"]

MAX_NAME_LENGTH = 64
MIN_PASSWORD_LENGTH = 10
LIFE_S: dict[CredentialKind, float | None] = {"link": DAY_S, "session": 30 * DAY_S, "token": None}
SESSION_IDLE_S = 12 * HOUR_S
NOTE_USE_EVERY_S = 600  # so that a page which polls does not write at every request
FIRST_ADMIN = "admin"

_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # each hash takes 64 MB


@dataclass(frozen=True)
class Caller:
    """Whoever a request comes from."""

    user_id: int
    name: str
    role: Role
    credential_id: int
    has_password: bool
    came_by_link: bool

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    @property
    def only_user_id(self) -> int | None:
        """The one account whose tokens this caller sees. An admin sees everybody's."""
        return None if self.may("admin") else self.user_id


class User(Answer):
    id: int
    name: str
    role: Role
    has_password: bool
    created_s: float


class Token(Answer):
    id: int
    user: str
    label: str
    role: Role
    created_s: float
    used_s: float | None


class Accounts:
    def __init__(self, store: Store, now_s: Callable[[], float] = time.time) -> None:
        self._store = store
        self._now_s = now_s

    def everyone(self) -> list[User]:
        with self._store.read() as db:
            rows = db.execute(users.select().order_by(users.c.name))
            return [User.of(row, has_password=row.password_hash is not None) for row in rows]

    def named(self, name: str) -> Row:
        with self._store.read() as db:
            if user := _named(db, name):
                return user
        raise NotFound(f"there is no account {name!r}; `beltgrade users list` shows them")

    def add(self, name: str, role: Role, *, actor: str) -> int:
        """Make an account with no password. Its owner signs in by a link, and chooses one."""
        name = account_name(name)
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise BeltgradeError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters")
        with self._store.write() as db:
            if name == audit.TRAINER or _named(db, name):
                raise BeltgradeError(f"the name {name!r} is taken; choose another")
            audit.record(db, actor, "add account", f"{name}, as {role}")
            row = users.insert().values(name=name, role=role, created_s=self._now_s())
            return int(db.execute(row.returning(users.c.id)).scalar_one())

    def set_role(self, user_id: int, role: Role, *, actor: str) -> None:
        with self._store.write() as db:
            user = find(db, users, user_id)
            if user.role != role:
                _refuse_if_last_admin(db, user)
                db.execute(users.update().where(users.c.id == user_id).values(role=role))
                audit.record(db, actor, "change role", f"{user.name}: {user.role} to {role}")

    def remove(self, user_id: int, *, actor: str) -> None:
        with self._store.write() as db:
            user = find(db, users, user_id)
            _refuse_if_last_admin(db, user)
            db.execute(credentials.delete().where(credentials.c.user_id == user_id))
            db.execute(users.delete().where(users.c.id == user_id))
            audit.record(db, actor, "remove account", user.name)

    def set_password(self, user_id: int, password: str, *, actor: str) -> None:
        """Set a password, which ends the account's sessions and unused links."""
        if len(password) < MIN_PASSWORD_LENGTH:
            raise BeltgradeError(f"a password needs at least {MIN_PASSWORD_LENGTH} characters")
        with _hashing:
            hashed = _hasher.hash(_normalised(password))
        with self._store.write() as db:
            user = find(db, users, user_id)
            db.execute(users.update().where(users.c.id == user_id).values(password_hash=hashed))
            _withdraw(db, user_id, "session", "link")
            audit.record(db, actor, "set password", user.name)

    def check_password(self, name: str, password: str) -> Row | None:
        with self._store.read() as db:
            user = _named(db, name)
        # An unknown name costs a hash too, so that timing does not tell which names exist.
        hashed = (user and user.password_hash) or _dummy_hash()
        try:
            with _hashing:
                _hasher.verify(hashed, _normalised(password))
        except VerifyMismatchError:
            return None
        return user

    def start_session(self, user_id: int) -> str:
        with self._store.write() as db:
            return self._start_session(db, find(db, users, user_id), "password")

    def link(self, user_id: int, base_url: str, *, actor: str) -> str:
        """A link that signs in once. It replaces the account's earlier one."""
        with self._store.write() as db:
            audit.record(db, actor, "make sign-in link", find(db, users, user_id).name)
            _withdraw(db, user_id, "link")
            secret = self._issue(db, "link", user_id)
        # After the #, the secret reaches no log, and a chat program's preview cannot use it up.
        return f"{base_url.rstrip('/')}/#/welcome/{secret}"

    def sign_in_link(self, name: str, base_url: str) -> str:
        """A link for that account, which is made, as an admin, if need be."""
        try:
            user_id = self.named(name).id
        except NotFound:
            user_id = self.add(name, "admin", actor=audit.TRAINER)
        return self.link(user_id, base_url, actor=audit.TRAINER)

    def first_admin(self) -> str | None:
        """The way in to a new installation, made if need be; none once an admin has a password."""
        admins = [user for user in self.everyone() if user.role == "admin"]
        if any(admin.has_password for admin in admins):
            return None
        if not admins:
            self.add(FIRST_ADMIN, "admin", actor=audit.TRAINER)
        return admins[0].name if admins else FIRST_ADMIN

    def use_link(self, secret: str) -> str | None:
        """Exchange a link's secret for a session's."""
        if self.caller("link", secret) is None:
            return None
        with self._store.write() as db:
            link = credentials.delete().where(credentials.c.digest == _digest(secret))
            user_id = db.execute(link.returning(credentials.c.user_id)).scalar()
            if user_id is None:  # another request was quicker
                return None
            return self._start_session(db, find(db, users, user_id), "link")

    def create_token(self, user_id: int, label: str, role: Role, *, actor: str) -> str:
        with self._store.write() as db:
            user = find(db, users, user_id)
            if ROLES.index(role) > ROLES.index(user.role):
                raise BeltgradeError(f"a token cannot have more than its owner's role, {user.role}")
            audit.record(db, actor, "make token", f"{label}: {role}, for {user.name}")
            return self._issue(db, "token", user_id, label, role)

    def tokens(self, user_id: int | None = None) -> list[Token]:
        """One account's tokens, or everybody's."""
        query = (
            select(credentials, users.c.name.label("user"), users.c.role.label("own_role"))
            .join(users, users.c.id == credentials.c.user_id)
            .where(credentials.c.kind == "token")
            .order_by(credentials.c.id)
        )
        with self._store.read() as db:
            rows = (row for row in db.execute(query) if user_id in (None, row.user_id))
            return [Token.of(row, role=_role_in_force(row)) for row in rows]

    def revoke_token(self, token_id: int, *, actor: str, caller: Caller | None = None) -> None:
        """Only an admin may revoke another's token, and nobody one of a higher role."""
        tokens = self.tokens(caller.only_user_id if caller else None)
        if not any(t.id == token_id and (caller is None or caller.may(t.role)) for t in tokens):
            raise NotFound(f"there is no token {token_id} that you may revoke")
        self.revoke(token_id, actor=actor)

    def revoke(self, credential_id: int, *, actor: str) -> None:
        with self._store.write() as db:
            credential = find(db, credentials, credential_id)
            db.execute(credentials.delete().where(credentials.c.id == credential_id))
            if credential.kind == "token":
                audit.record(db, actor, "revoke token", credential.label)
            else:
                audit.record(db, actor, "sign out")

    def caller(self, kind: CredentialKind, secret: str) -> Caller | None:
        query = (
            select(credentials, users.c.name, users.c.role.label("own_role"), users.c.password_hash)
            .join(users, users.c.id == credentials.c.user_id)
            .where(credentials.c.digest == _digest(secret), credentials.c.kind == kind)
        )
        with self._store.read() as db:
            found = db.execute(query).first()
        now_s = self._now_s()
        if found is None or (found.expires_s is not None and now_s > found.expires_s):
            return None
        idle_s = now_s - (found.used_s or found.created_s)
        if kind == "session" and idle_s > SESSION_IDLE_S:
            return None
        if idle_s > NOTE_USE_EVERY_S or (kind == "token" and found.used_s is None):
            with self._store.write() as db:
                this = credentials.c.id == found.id
                db.execute(credentials.update().where(this).values(used_s=now_s))
        return Caller(
            user_id=found.user_id,
            name=found.name,
            role=_role_in_force(found),
            credential_id=found.id,
            has_password=found.password_hash is not None,
            came_by_link=kind == "session" and found.label == "link",
        )

    def _start_session(self, db: Connection, user: Row, means: str) -> str:
        audit.record(db, user.name, "sign in", f"by {means}")
        return self._issue(db, "session", user.id, means)

    def _issue(
        self,
        db: Connection,
        kind: CredentialKind,
        user_id: int,
        label: str = "",
        role: Role | None = None,
    ) -> str:
        now_s, life_s = self._now_s(), LIFE_S[kind]
        secret = f"bg_{secrets.token_urlsafe(32)}"
        db.execute(credentials.delete().where(credentials.c.expires_s < now_s))
        db.execute(
            credentials.insert().values(
                digest=_digest(secret),
                kind=kind,
                user_id=user_id,
                label=label,
                role=role,
                created_s=now_s,
                expires_s=life_s and now_s + life_s,
            )
        )
        return secret


def account_name(typed: str) -> str:
    """Phones capitalise and add spaces, so neither makes a different name."""
    return " ".join(_normalised(typed).lower().split())


def _role_in_force(credential: Row) -> Role:
    """A token has at most the role that its owner has now."""
    role: Role = min(credential.own_role, credential.role or credential.own_role, key=ROLES.index)
    return role


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _named(db: Connection, name: str) -> Row | None:
    name = account_name(name)
    if not name.isprintable():
        return None
    return db.execute(users.select().where(users.c.name == name)).first()


def _digest(secret: str) -> str:
    # These secrets are 256 random bits, so unlike a password they need no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()


@cache
def _dummy_hash() -> str:
    return _hasher.hash(secrets.token_hex())


def _withdraw(db: Connection, user_id: int, *kinds: CredentialKind) -> None:
    theirs = credentials.c.user_id == user_id
    db.execute(credentials.delete().where(theirs, credentials.c.kind.in_(kinds)))


def _refuse_if_last_admin(db: Connection, user: Row) -> None:
    if db.scalars(select(users.c.id).where(users.c.role == "admin")).all() == [user.id]:
        raise BeltgradeError(f"{user.name} is the only admin; make another admin first")
