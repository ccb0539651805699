"""The roles, least first. Apart from accounts, so that `users --help` loads no database code."""

from typing import Literal, TypeAlias, get_args

Role: TypeAlias = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
