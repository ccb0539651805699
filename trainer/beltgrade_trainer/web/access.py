"""What a route can ask for: the shared state, a database connection, and a caller with a role."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias
from urllib.parse import quote

from fastapi import Depends, Header, HTTPException, Request, Response, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from beltgrade_trainer.accounts.roles import Role
from beltgrade_trainer.accounts.users import Accounts, Caller
from beltgrade_trainer.fleet.intent import Intent
from beltgrade_trainer.labels.sharing import Shares
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.web.throttle import Throttle

COOKIE = "beltgrade_session"
KEY = r"^[A-Za-z0-9_-]{8,64}$"  # of a command


@dataclass(frozen=True)
class AppState:
    store: Store
    accounts: Accounts
    timezone: str
    https: bool
    throttle: Throttle = field(default_factory=Throttle)
    shares: Shares = field(default_factory=Shares)


async def _state(request: Request) -> AppState:
    state: AppState = request.app.state.shared
    return state


State: TypeAlias = Annotated[AppState, Depends(_state)]


def _reading(state: State) -> Iterator[Connection]:
    # A report's totals and its lists must agree, though its lot is still running.
    with state.store.snapshot() as db:
        yield db


Reading: TypeAlias = Annotated[Connection, Depends(_reading, scope="function")]


def csrf_token(session_secret: str) -> str:
    """Another site can make a browser send the cookie, but cannot learn this."""
    return hmac.new(session_secret.encode(), b"csrf", hashlib.sha256).hexdigest()


_bearer = HTTPBearer(auto_error=False, scheme_name="token")


def _with_role(role: Role) -> Callable[..., Caller]:
    def identify(
        request: Request,
        state: State,
        token: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> Caller:
        secret = token.credentials if token else request.cookies.get(COOKIE, "")
        caller = state.accounts.caller("token" if token else "session", secret)
        if caller is None:
            raise HTTPException(
                401, "sign in, or send a valid token", {"WWW-Authenticate": "Bearer"}
            )
        if not token and request.method not in ("GET", "HEAD"):
            sent = request.headers.get("X-CSRF-Token", "")
            if not hmac.compare_digest(sent.encode(), csrf_token(secret).encode()):
                raise HTTPException(403, "the CSRF token is missing or stale; reload the page")
        if not caller.may(role):
            raise HTTPException(403, f"this needs the {role} role, and you have {caller.role}")
        return caller

    return identify


# The scope puts each route's role into the OpenAPI document.
VIEWERS = Security(_with_role("viewer"), scopes=["viewer"])
Viewer: TypeAlias = Annotated[Caller, VIEWERS]
Operator: TypeAlias = Annotated[Caller, Security(_with_role("operator"), scopes=["operator"])]
Admin: TypeAlias = Annotated[Caller, Security(_with_role("admin"), scopes=["admin"])]


async def _intent(
    idempotency_key: Annotated[
        str | None, Header(pattern=KEY, description="A repeat with this key is not obeyed again.")
    ] = None,
    x_asked_at: Annotated[
        float | None,
        Header(ge=0, lt=1e11, description="When it was ordered, by the clock in X-Trainer-Clock."),
    ] = None,
) -> Intent:
    asked_s = time.monotonic() if x_asked_at is None else x_asked_at
    return Intent(asked_s, idempotency_key or secrets.token_hex(8))


Asked: TypeAlias = Annotated[Intent, Depends(_intent)]


async def _body(request: Request) -> bytes:
    return await request.body()


# Name this after the caller: then nobody's upload is read before their role is checked.
Upload: TypeAlias = Annotated[bytes, Depends(_body)]


def file_body(max_bytes: int) -> dict[str, Any]:
    """Options for a route whose request body is one file."""
    binary = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    body = {"required": True, "content": binary, "description": f"Up to {max_bytes // 10**6} MB."}
    return {"max_body_size": max_bytes, "openapi_extra": {"requestBody": body}}


def download(data: bytes, media_type: str, file_name: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"
    return Response(data, media_type=media_type, headers={"Content-Disposition": disposition})


def png_response(png: bytes) -> Response:
    return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=600"})
