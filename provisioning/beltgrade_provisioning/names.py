"""What the site's machines and accounts are called."""

import re
import unicodedata

from beltgrade.errors import BeltgradeError

TRAINER, VIEWER, BROKER, DASHBOARD = "trainer", "viewer", "broker", "dashboard"
LOGIN = "engineer"  # on every board


def board_name(text: str) -> str:
    """One name for host, certificate and topics: "Línea 3" is linea-3, and "7" is belt-7."""
    plain = "".join(
        letter
        for letter in unicodedata.normalize("NFKD", text.casefold())
        if not unicodedata.combining(letter)
    )
    name = "-".join(re.findall(r"[^\W_]+", plain))
    if not name or not name.isascii():
        raise BeltgradeError(f"{text!r} cannot be a host name; use the letters a-z and digits")
    name = name if name[0].isalpha() else f"belt-{name}"
    if len(name) > 63:
        raise BeltgradeError(f"{text!r} is over 63 characters; shorten it")
    return name
