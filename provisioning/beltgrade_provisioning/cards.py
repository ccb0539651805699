"""Writing each board's folder in the site, from its belt's row."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.gige.aravis import SOCKET_BUFFER_BYTES
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_provisioning.belts import BeltRow
from beltgrade_provisioning.board_config import BoardConfig, board_config
from beltgrade_provisioning.names import LOGIN
from beltgrade_provisioning.site import CONFIG_FILE, BoardFolder, Site
from beltgrade_provisioning.stored_rows import read_row, refuse_losses, store_row
from beltgrade_provisioning.writing import SECRET, put, put_templates


def write_boards(site: Site, belts: Mapping[str, BeltRow], common: Path | None) -> dict[str, str]:
    """Returns what became of each board. Nothing is written unless every row is good."""
    names = {belt.belt for belt in belts.values()}
    taken = {board.address: board.name for board in site.boards() if board.name not in names}
    taken[str(site.config.address or site.config.host)] = "the site's server"
    configs, commons = {}, {}
    for where, belt in belts.items():
        try:
            if belt.address and (user := taken.get(str(belt.address.ip))):
                raise BeltgradeError(f"{belt.address.ip} is the address of {user}; choose another")
            board = BoardFolder(site, belt.belt)
            stored = read_row(board) if board.config.exists() else None
            commons[where] = common or (stored.common if stored else None)
            configs[where] = board_config(belt, site.config, commons[where])
            refuse_losses(board, belt, configs[where].files[CONFIG_FILE])
        except (BeltgradeError, OSError) as error:
            raise BeltgradeError(f"{where}: {error}") from None
    trust = {"ca.crt": site.authority.pem, "signing.pub": site.signing_public_key}
    outcomes = {}
    for where, belt in belts.items():
        outcomes[belt.belt] = _write(site, belt, configs[where], trust)
        store_row(BoardFolder(site, belt.belt), belt, commons[where])
    return outcomes


def _write(site: Site, belt: BeltRow, config: BoardConfig, trust: dict[str, bytes]) -> str:
    board = BoardFolder(site, belt.belt)
    new = not board.config.exists()
    # Planned as if for real pins, since a simulated plan would make a state folder.
    pins = config.checked.pins.model_copy(update={"driver": "gpio"})
    values = {
        "belt": belt,
        "site": site.config,
        "login": LOGIN,
        "ssh_key": site.ssh_public_key.decode(),
        "outputs": sorted(plan_for(config.checked.model_copy(update={"pins": pins})).output_pins),
        "wifi": _wifi(belt),
        "packet_buffer_bytes": SOCKET_BUFFER_BYTES * (config.checked.camera.source == "gige"),
    }
    changes = [site.authority.ensure(board.certificate, board.name)]
    changes.append(put_templates("card", board.card, SECRET, values))
    for stale in board.config.parent.glob("*.model"):
        if stale.name not in config.files:
            stale.unlink()
    # The config comes last: a folder without one is not yet a board.
    changes += [put(board.config.with_name(n), data) for n, data in (trust | config.files).items()]
    if board.revoked:
        return "revoked; `provision replace` brings it back"
    return "new" if new else "changed" if any(changes) else "unchanged"


def _wifi(belt: BeltRow) -> dict[str, str] | None:
    """Both go as numbers, so no character of either can mean anything to NetworkManager."""
    if not (belt.wifi_name and belt.wifi_password):
        return None
    ssid, password = belt.wifi_name.encode(), belt.wifi_password.get_secret_value().encode()
    return {
        "ssid": "".join(f"{byte};" for byte in ssid),
        "psk": hashlib.pbkdf2_hmac("sha1", password, ssid, 4096, 32).hex(),  # as WPA2 defines it
    }
