"""Accounts and API tokens."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field

from beltgrade_trainer.accounts.roles import Role
from beltgrade_trainer.accounts.users import Token, User
from beltgrade_trainer.api_types import Answer, Name, RequestBody
from beltgrade_trainer.web.access import Admin, State, Viewer

router = APIRouter(tags=["People and tokens"])


class NewUser(RequestBody):
    name: Name
    role: Role


class NewRole(RequestBody):
    role: Role


class NewToken(RequestBody):
    label: Name = Field(description="What the token is for.")
    role: Role = Field("viewer", description="At most your own.")


class SignInLink(Answer):
    link: str = Field(description="Signs in once, within 24 hours.")


class Secret(Answer):
    token: str = Field(description="Shown only this once.")


@router.get("/users")
def list_accounts(state: State, _: Admin) -> list[User]:
    return state.accounts.everyone()


@router.post("/users", status_code=201)
def add_account(body: NewUser, request: Request, state: State, caller: Admin) -> SignInLink:
    """Its owner signs in with the link, and then chooses a password."""
    user_id = state.accounts.add(body.name, body.role, actor=caller.name)
    return make_sign_in_link(user_id, request, state, caller)


@router.post("/users/{user_id}/link")
def make_sign_in_link(user_id: int, request: Request, state: State, caller: Admin) -> SignInLink:
    """For somebody who has forgotten their password."""
    return SignInLink(link=state.accounts.link(user_id, str(request.base_url), actor=caller.name))


@router.put("/users/{user_id}/role", status_code=204)
def change_role(user_id: int, body: NewRole, state: State, caller: Admin) -> None:
    """Takes effect at once, on the account's sessions and tokens too."""
    state.accounts.set_role(user_id, body.role, actor=caller.name)


@router.delete("/users/{user_id}", status_code=204)
def remove_account(user_id: int, state: State, caller: Admin) -> None:
    """Its sessions and tokens stop working. The audit log keeps its name."""
    state.accounts.remove(user_id, actor=caller.name)


@router.get("/tokens")
def list_tokens(state: State, caller: Viewer) -> list[Token]:
    """Your own tokens. An admin sees everybody's."""
    return state.accounts.tokens(caller.only_user_id)


@router.post("/tokens", status_code=201)
def make_token(body: NewToken, state: State, caller: Viewer) -> Secret:
    if not caller.may(body.role):
        raise HTTPException(403, f"a token cannot have more than your own role, {caller.role}")
    token = state.accounts.create_token(caller.user_id, body.label, body.role, actor=caller.name)
    return Secret(token=token)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: int, state: State, caller: Viewer) -> None:
    state.accounts.revoke_token(token_id, actor=caller.name, caller=caller)
