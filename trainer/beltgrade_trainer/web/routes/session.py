"""Signing in and out, and choosing a password."""

import logging
import math
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from beltgrade_trainer.accounts.roles import Role
from beltgrade_trainer.accounts.users import LIFE_S, Caller, account_name
from beltgrade_trainer.api_types import Answer, Line, RequestBody
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.web.access import COOKIE, AppState, State, Viewer, csrf_token

log = logging.getLogger(__name__)
router = APIRouter(tags=["Session"])

Password = Annotated[str, Field(max_length=1024)]


class SignIn(RequestBody):
    name: Line
    password: Password


class UseLink(RequestBody):
    secret: Line = Field(description="The last part of a sign-in link.")


class NewPassword(RequestBody):
    password: Password
    current: Password = Field("", description="Not needed in a session that began with a link.")


class Session(Answer):
    name: str
    role: Role
    has_password: bool
    came_by_link: bool
    csrf_token: str | None = Field(description="With the cookie, send it as X-CSRF-Token.")


@router.get("/session")
def who_am_i(request: Request, caller: Viewer) -> Session:
    """The account and role behind this cookie or token."""
    return _session(caller, request.cookies.get(COOKIE))


@router.post("/session")
def sign_in(body: SignIn, request: Request, response: Response, state: State) -> Session:
    """Start a browser session. Five wrong passwords in five minutes bring status 429."""
    user = _check_password(state, request, body.name, body.password)
    if user is None:
        raise HTTPException(401, "the name or the password is wrong")
    return _open(state, request, response, state.accounts.start_session(user.id))


@router.post("/session/link")
def sign_in_by_link(body: UseLink, request: Request, response: Response, state: State) -> Session:
    """Start a browser session with a one-time link."""
    secret = state.accounts.use_link(body.secret)
    if secret is None:
        raise HTTPException(401, "this link has been used or has expired; ask an admin for another")
    return _open(state, request, response, secret)


@router.delete("/session", status_code=204)
def sign_out(response: Response, state: State, caller: Viewer) -> None:
    """End this session, or revoke this token."""
    state.accounts.revoke(caller.credential_id, actor=caller.name)
    response.delete_cookie(COOKIE)


@router.put("/session/password")
def change_password(
    body: NewPassword, request: Request, response: Response, state: State, caller: Viewer
) -> Session:
    """Choose your own password. This signs you out everywhere else."""
    if not (caller.came_by_link or _check_password(state, request, caller.name, body.current)):
        raise HTTPException(403, "the current password is wrong")
    state.accounts.set_password(caller.user_id, body.password, actor=caller.name)
    return _open(state, request, response, state.accounts.start_session(caller.user_id))


def _check_password(state: AppState, request: Request, name: str, password: str) -> Row | None:
    name, address = account_name(name), request.client.host if request.client else ""
    if wait_s := math.ceil(state.throttle.admit(name, address)):
        message = f"too many wrong passwords; try again in {math.ceil(wait_s / 60)} min"
        raise HTTPException(429, message, {"Retry-After": str(wait_s)})
    user = state.accounts.check_password(name, password)
    if user is not None:
        state.throttle.forgive(name, address)
    elif any(known.name == name for known in state.accounts.everyone()):
        with state.store.write() as db:
            audit.record(db, name, "wrong password", f"from {address}")
    else:
        # Not the name itself: people type their password into that box.
        log.warning("somebody at %s tried to sign in with an unknown name", address)
    return user


def _open(state: AppState, request: Request, response: Response, secret: str) -> Session:
    caller = state.accounts.caller("session", secret)
    if caller is None:
        raise HTTPException(401, "this account has just been changed; sign in again")
    response.set_cookie(
        COOKIE,
        secret,
        max_age=int(LIFE_S["session"] or 0),
        httponly=True,
        samesite="strict",
        secure=state.https or request.url.scheme == "https",
    )
    return _session(caller, secret)


def _session(caller: Caller, secret: str | None) -> Session:
    return Session(
        name=caller.name,
        role=caller.role,
        has_password=caller.has_password,
        came_by_link=caller.came_by_link,
        csrf_token=secret and csrf_token(secret),
    )
