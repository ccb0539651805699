"""Each board's folder in the site. It holds exactly what goes onto that board's boot partition."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_provisioning.belts import Belt, board_name
from beltgrade_provisioning.board_config import CONFIG_FILE, BoardConfig, board_config
from beltgrade_provisioning.site import Site
from beltgrade_provisioning.writing import PROGRAM, SECRET, TEMPLATES, put, render

LOGIN = "engineer"


class Board:
    def __init__(self, site: Site, name: str) -> None:
        self.name = name
        self.card = site.boards / name
        self.setup = self.card / "beltgrade"  # the installer's folder
        self.config = self.setup / "etc" / CONFIG_FILE
        self.certificate = self.config.with_name("board.crt")
        self.inheritance = self.setup / "state"  # from the board that this one replaces
        # After a renewal, the certificate that the board still has.
        self.outgoing = site.folder / "authority" / "undelivered" / f"{name}.crt"
        self.host_key = site.folder / "authority" / f"{name}.known_hosts"

    @property
    def address(self) -> str:
        return (self.setup / "address").read_text().strip()


def all_boards(site: Site) -> list[Board]:
    boards = [Board(site, folder.name) for folder in sorted(site.boards.glob("*/"))]
    return [board for board in boards if board.config.exists()]


def find_board(site: Site, text: str) -> Board:
    if not (board := Board(site, board_name(text))).config.exists():
        known = ", ".join(other.name for other in all_boards(site)) or "none yet"
        raise BeltgradeError(f"this site has no belt {text!r}; it has {known}")
    return board


def is_revoked(site: Site, board: Board) -> bool:
    return board.certificate.exists() and site.authority.is_revoked(board.certificate)


def write_boards(site: Site, belts: Mapping[str, Belt], common: Path | None) -> dict[str, str]:
    """Returns what became of each board. Nothing is written unless every row is good."""
    names = {belt.belt for belt in belts.values()}
    taken = {board.address: board.name for board in all_boards(site) if board.name not in names}
    taken[str(site.config.address or site.config.host)] = "the site's server"
    configs = {}
    for where, belt in belts.items():
        try:
            if belt.address and (user := taken.get(str(belt.address.ip))):
                raise BeltgradeError(f"{belt.address.ip} is the address of {user}; choose another")
            configs[where] = board_config(belt, site.config, common)
        except (BeltgradeError, OSError) as error:
            raise BeltgradeError(f"{where}: {error}") from None
    trust = {"ca.crt": site.authority.pem, "signing.pub": site.signing_public_key}
    return {belt.belt: _write(site, belt, configs[where], trust) for where, belt in belts.items()}


def _write(site: Site, belt: Belt, config: BoardConfig, trust: dict[str, bytes]) -> str:
    board = Board(site, belt.belt)
    new = not board.config.exists()
    changes = [site.authority.ensure(board.certificate, board.name)]
    # Planned as if for real pins, since a simulated plan would make a state folder.
    pins = config.checked.pins.model_copy(update={"driver": "gpio"})
    values = {
        "belt": belt,
        "site": site.config,
        "login": LOGIN,
        "ssh_key": site.ssh_public_key.decode(),
        "outputs": sorted(plan_for(config.checked.model_copy(update={"pins": pins})).output_pins),
        "wifi": _wifi(belt),
    }
    for template in sorted(path for path in (TEMPLATES / "card").rglob("*") if path.is_file()):
        name = template.relative_to(TEMPLATES / "card")
        mode = PROGRAM if name.suffix == ".sh" else SECRET
        changes.append(put(board.card / name, render(f"card/{name}", **values), mode))
    for stale in board.config.parent.glob("*.model"):
        if stale.name not in config.files:
            stale.unlink()
    # The config comes last: a folder without one is not yet a board.
    changes += [put(board.config.with_name(n), data) for n, data in (trust | config.files).items()]
    if is_revoked(site, board):
        return "revoked; `provision replace` brings it back"
    return "new" if new else "changed" if any(changes) else "unchanged"


def _wifi(belt: Belt) -> dict[str, str] | None:
    """Both go as numbers, so no character of either can mean anything to NetworkManager."""
    if not (belt.wifi_name and belt.wifi_password):
        return None
    ssid, password = belt.wifi_name.encode(), belt.wifi_password.get_secret_value().encode()
    return {
        "ssid": "".join(f"{byte};" for byte in ssid),
        "psk": hashlib.pbkdf2_hmac("sha1", password, ssid, 4096, 32).hex(),  # as WPA2 defines it
    }
