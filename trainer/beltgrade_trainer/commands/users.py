"""`beltgrade users`: accounts and tokens, for when the dashboard is out of reach."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.accounts.roles import Role
from beltgrade_trainer.commands.options import DataFolder, open_store, shell_user

if TYPE_CHECKING:
    from beltgrade_trainer.accounts.users import Accounts

users = typer.Typer(add_completion=False, help="Manage dashboard accounts and API tokens.")

Address = Annotated[
    str | None, typer.Option(help="The dashboard's address, if not the one in trainer.toml.")
]


@users.command("list")
def list_accounts(data: DataFolder) -> None:
    """List the accounts and their tokens."""
    with _accounts(data) as accounts:
        for user in accounts.everyone():
            print(f"{user.name}\t{user.role}" + ("" if user.has_password else "\tno password yet"))
            for token in accounts.tokens(user.id):
                print(f"  token {token.id}\t{token.role}\t{token.label}")


@users.command()
def add(data: DataFolder, name: str, role: Role = "viewer", url: Address = None) -> None:
    """Add an account, and print the link with which its owner first signs in."""
    with _accounts(data) as accounts:
        accounts.add(name, role, actor=shell_user())
    link(data, name, url)


@users.command()
def link(data: DataFolder, name: str, url: Address = None) -> None:
    """Print a link that signs in once, and lets its holder choose a new password."""
    from beltgrade_trainer.settings import read_settings

    with _accounts(data) as accounts:
        url = url or read_settings(data).web.url()
        print(accounts.link(accounts.named(name).id, url, actor=shell_user()))


@users.command()
def password(data: DataFolder, name: str) -> None:
    """Set a password, typed at a prompt or piped in."""
    with _accounts(data) as accounts:
        user = accounts.named(name)
        if not sys.stdin.isatty():
            typed = sys.stdin.readline().rstrip("\r\n")
        elif (typed := getpass.getpass("New password: ")) != getpass.getpass("Again: "):
            raise BeltgradeError("the two passwords differ; nothing was changed")
        accounts.set_password(user.id, typed, actor=shell_user())


@users.command()
def role(data: DataFolder, name: str, role: Role) -> None:
    """Change an account's role."""
    with _accounts(data) as accounts:
        accounts.set_role(accounts.named(name).id, role, actor=shell_user())


@users.command()
def remove(data: DataFolder, name: str) -> None:
    """Remove an account, with its sessions and tokens."""
    with _accounts(data) as accounts:
        accounts.remove(accounts.named(name).id, actor=shell_user())


@users.command()
def token(
    data: DataFolder,
    name: str,
    label: Annotated[str, typer.Option(help="What the token is for.")] = "script",
    role: Annotated[Role, typer.Option(help="At most the account's own role.")] = "viewer",
) -> None:
    """Print a new API token. It is not kept, so it cannot be shown again."""
    with _accounts(data) as accounts:
        print(accounts.create_token(accounts.named(name).id, label, role, actor=shell_user()))


@users.command()
def revoke(data: DataFolder, number: int) -> None:
    """Revoke a token, by the number that `list` shows."""
    with _accounts(data) as accounts:
        accounts.revoke_token(number, actor=shell_user())


@contextmanager
def _accounts(folder: Path) -> Iterator["Accounts"]:
    from beltgrade_trainer.accounts.users import Accounts

    with open_store(folder) as store:
        yield Accounts(store)
