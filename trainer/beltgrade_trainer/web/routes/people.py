"""Accounts and API tokens."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field

from beltgrade_trainer.answers import Answer, Name, RequestBody
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.web.access import Admin, CurrentSite, Viewer
from beltgrade_trainer.web.roles import Role

router = APIRouter(tags=["People and tokens"])


class NewUser(RequestBody):
    name: Name
    role: Role


class NewRole(RequestBody):
    role: Role


class NewToken(RequestBody):
    label: Name = Field(description="What the token is for.")
    role: Role = Field("viewer", description="At most your own.")


class User(Answer):
    id: int
    name: str
    role: Role
    has_password: bool
    created_s: float


class Link(Answer):
    link: str = Field(description="Signs in once, within 24 hours.")


class Token(Answer):
    id: int
    user: str
    label: str
    role: Role
    created_s: float
    used_s: float | None


class Secret(Answer):
    token: str = Field(description="Shown only this once.")


@router.get("/users")
def list_accounts(site: CurrentSite, _: Admin) -> list[User]:
    return [
        User.of(user, has_password=user.password_hash is not None)
        for user in site.accounts.everyone()
    ]


@router.post("/users", status_code=201)
def add_account(wanted: NewUser, request: Request, site: CurrentSite, caller: Admin) -> Link:
    """Its owner signs in with the link, and then chooses a password."""
    user_id = site.accounts.add(wanted.name, wanted.role, actor=caller.name)
    return make_sign_in_link(user_id, request, site, caller)


@router.post("/users/{user_id}/link")
def make_sign_in_link(user_id: int, request: Request, site: CurrentSite, caller: Admin) -> Link:
    """For somebody who has forgotten their password."""
    return Link(link=site.accounts.link(user_id, str(request.base_url), actor=caller.name))


@router.put("/users/{user_id}/role", status_code=204)
def change_role(user_id: int, wanted: NewRole, site: CurrentSite, caller: Admin) -> None:
    """Takes effect at once, on the account's sessions and tokens too."""
    site.accounts.set_role(user_id, wanted.role, actor=caller.name)


@router.delete("/users/{user_id}", status_code=204)
def remove_account(user_id: int, site: CurrentSite, caller: Admin) -> None:
    """Its sessions and tokens stop working. The audit log keeps its name."""
    site.accounts.remove(user_id, actor=caller.name)


@router.get("/tokens")
def list_tokens(site: CurrentSite, caller: Viewer) -> list[Token]:
    """Your own tokens. An admin sees everybody's."""
    owner = None if caller.may("admin") else caller.user_id
    return [Token.of(token) for token in site.accounts.tokens(owner)]


@router.post("/tokens", status_code=201)
def make_token(wanted: NewToken, site: CurrentSite, caller: Viewer) -> Secret:
    if not caller.may(wanted.role):
        raise HTTPException(403, f"a token cannot have more than your own role, {caller.role}")
    token = site.accounts.create_token(caller.user_id, wanted.label, wanted.role, actor=caller.name)
    return Secret(token=token)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: int, site: CurrentSite, caller: Viewer) -> None:
    if not any(t.id == token_id and caller.may(t.role) for t in list_tokens(site, caller)):
        raise NotFound(f"there is no token {token_id} that you may revoke")
    site.accounts.revoke(token_id, actor=caller.name)
