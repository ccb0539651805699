"""`beltgrade provision`. Each command imports what it needs, so that --help is quick."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning.bundle import PI_PACKAGES, SYSTEMS, PiArchive, build_bundle
from beltgrade_provisioning.names import VIEWER

if TYPE_CHECKING:
    from beltgrade_provisioning.site import Site

provision = Typer(
    add_completion=False, help="Take a site from blank SD cards to a fleet, and keep it running."
)

Folder = Annotated[Path, Argument(metavar="SITE", help="The site's folder.")]
BeltName = Annotated[str, Argument(metavar="BELT")]
RESTART = "An activated site restarts its broker by itself; restart one that you run by hand."


@provision.command()
def site(
    folder: Folder,
    host: Annotated[str | None, Option(help="What boards and browsers call this machine.")] = None,
    address: Annotated[str | None, Option(help="Its IPv4 address, if there is no DNS.")] = None,
    mqtt_port: Annotated[int | None, Option(help="8883 unless given.")] = None,
    web_port: Annotated[int | None, Option(help="8443 unless given.")] = None,
) -> None:
    """Make the site's keys, broker and trainer configs, and units. Keys are never replaced."""
    from beltgrade_provisioning.server import set_up_site

    made, changed = set_up_site(
        folder, host=host, address=address, mqtt_port=mqtt_port, web_port=web_port
    )
    if not changed:
        print(f"{folder} is up to date.")
        return
    activate = shlex.quote(str(made.folder / "system" / "activate.sh"))
    print(f"Wrote the site in {folder}. Back it up, and start it with:\n  sudo sh {activate}")
    if made.boards():
        print("If its host, address or port changed, run `provision boards` and `push` again.")


@provision.command()
def boards(
    folder: Folder,
    table: Annotated[
        Path | None, Argument(metavar="BELTS", help="A CSV or xlsx file, one belt a row.")
    ] = None,
    belt: Annotated[str | None, Option(help="One belt's name, in place of a file.")] = None,
    cells: Annotated[
        list[str] | None,
        Option("--set", metavar="COLUMN=VALUE", help="For --belt: a cell of its row."),
    ] = None,
    config: Annotated[Path | None, Option(help="A board config for all to start from.")] = None,
) -> None:
    """Write each belt's boot-partition files, in SITE/boards. What is left out stays as it was."""
    from beltgrade_provisioning.belts import one_belt, read_belts
    from beltgrade_provisioning.cards import write_boards
    from beltgrade_provisioning.stored_rows import stored_cells

    opened = _open(folder)
    stored = stored_cells(opened)
    if table and not (belt or cells):
        belts, ignored = read_belts(table, stored)
        if ignored:
            print(f"Columns not used: {', '.join(ignored)}")
    elif belt and not table:
        belts = {belt: one_belt(belt, cells or [], stored)}
    else:
        raise BeltgradeError("give either a file of belts, or --belt NAME with any --set")
    outcomes = write_boards(opened, belts, config)
    for each in belts.values():
        link = "Wi-Fi" if each.wifi_name else "cable"
        print(f"{each.belt:<20} {link:<6}{each.address or 'DHCP'!s:<20}{outcomes[each.belt]}")
    print("`provision card` puts a new board on its card; `provision push` updates a changed one.")


@provision.command()
def bundle(
    output: Annotated[Path, Argument(metavar="BUNDLE", help="A new folder.")],
    suite: Annotated[str, Option("--os", help=f"The boards' system: {' or '.join(SYSTEMS)}.")],
    pi_archive: Annotated[
        str | None, Option(metavar="URL", help="Raspberry Pi's own package archive.")
    ] = None,
    pi_keyring: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="That archive's public key.")
    ] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A Debian archive; by default, this machine's.")
    ] = None,
    source: Annotated[
        Path | None,
        Option(exists=True, help="A checkout or wheel; by default, this beltgrade's."),
    ] = None,
) -> None:
    """Download all that a board installs. This is the one step that needs the internet."""
    if (pi_archive is None) != (pi_keyring is None):
        raise BeltgradeError("--pi-archive and --pi-keyring go together")
    archive = PiArchive(pi_archive, pi_keyring) if pi_archive and pi_keyring else None
    build_bundle(output, suite.lower(), source, mirror, archive)
    size_mb = sum(path.stat().st_size for path in output.rglob("*")) // 10**6
    print(f"Wrote {output} ({size_mb} MB).")
    if archive is None:
        print(f"With no --pi-archive, the boards' image must have {' and '.join(PI_PACKAGES)}.")


@provision.command()
def card(
    folder: Folder,
    belt: BeltName,
    boot: Annotated[Path, Argument(metavar="BOOT", help="The flashed card's boot partition.")],
    bundle: Annotated[Path, Option(help="From `provision bundle`.")],
) -> None:
    """Put one belt's files and the bundle on a freshly flashed SD card."""
    from beltgrade_provisioning.delivery import write_card

    board = _open(folder).board(belt)
    print(f"It takes over {write_card(board, boot, bundle)}, and starts disarmed.")
    print(f"The card for {board.name} is ready. It holds that board's key until its first boot.")


@provision.command()
def push(
    folder: Folder,
    belts: Annotated[list[str] | None, Argument(metavar="BELT", help="By default, all.")] = None,
    bundle: Annotated[Path | None, Option(help="Upgrade the software to this.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that were edited on a board.")
    ] = False,
) -> None:
    """Send boards their config, certificate and any new software, over SSH."""
    from beltgrade_provisioning import delivery, maintenance

    opened = _open(folder)
    chosen = [opened.board(belt) for belt in belts or ()]
    for board in chosen:
        board.refuse_revoked()
    chosen = chosen or [board for board in opened.boards() if not board.revoked]
    if not chosen:
        raise BeltgradeError("this site has no boards yet; see `provision boards`")
    for board in chosen if bundle else ():
        delivery.refuse_unsafe_wiring(board)
    failed = []
    for board in chosen:
        print(f"{board.name} ({board.address}):", flush=True)
        if not delivery.push(board, bundle, overwrite):
            failed.append(board.name)
    maintenance.warn_of_expiry(opened)
    if failed:
        raise BeltgradeError(f"not updated, for the reasons above: {', '.join(failed)}")


@provision.command(context_settings={"allow_interspersed_args": False})
def ssh(
    folder: Folder,
    belt: BeltName,
    command: Annotated[list[str] | None, Argument(metavar="COMMAND")] = None,
) -> None:
    """Log in to a board with the site's key, or run one command there."""
    from beltgrade_provisioning.delivery import log_in

    log_in(_open(folder).board(belt), command or [])


@provision.command()
def replace(folder: Folder, belt: BeltName) -> None:
    """Revoke a belt's board, and prepare a spare with its calibration and recipe."""
    from beltgrade_provisioning import maintenance

    opened = _open(folder)
    if belt == VIEWER:
        maintenance.replace_viewer(opened)
        print(f"The new read-only account is in {folder / VIEWER}. {RESTART}")
        return
    board = opened.board(belt)
    _, taken = maintenance.last_state(board)
    maintenance.replace(board)
    print(f"The old {board.name} is revoked. {RESTART}")
    print(f"The spare takes over {taken}, and starts disarmed.")
    print("Write its card with `provision card`.")


@provision.command()
def revoke(folder: Folder, belt: BeltName) -> None:
    """Shut a lost or stolen board out of the broker for good."""
    from beltgrade_provisioning import maintenance

    opened = _open(folder)
    name = VIEWER if belt == VIEWER else opened.board(belt).name
    maintenance.revoke(opened, name)
    print(f"{name} is revoked. {RESTART}")
    if name != VIEWER:
        print("If it was on Wi-Fi, change that network's password too.")


@provision.command()
def renew(
    folder: Folder,
    everything: Annotated[bool, Option("--all", help="Also those that are not yet due.")] = False,
) -> None:
    """Renew the certificates that expire within 90 days."""
    from beltgrade_provisioning import maintenance

    opened = _open(folder)
    renewed = maintenance.renew(opened, everything)
    maintenance.warn_of_expiry(opened)
    if not renewed:
        print("No certificate is due.")
        return
    print(f"Renewed {', '.join(renewed)}. {RESTART}")
    print(f"Send the boards theirs with `provision push`; other dashboards' is in {VIEWER}/.")


@provision.command()
def check(folder: Folder) -> None:
    """List when each certificate expires. Within 90 days, fail and raise a dashboard alarm."""
    from beltgrade_provisioning import maintenance

    opened = _open(folder)
    for expiry in maintenance.expiries(opened):
        note = "  renewed, but not yet pushed" if expiry.undelivered else ""
        print(f"{expiry.name:<20} {expiry.ends:%Y-%m-%d}{note}")
    if message := maintenance.warn_of_expiry(opened):
        raise BeltgradeError(f"{message} Run `provision renew`, then `provision push`.")


def _open(folder: Path) -> "Site":
    from beltgrade_provisioning.site import Site

    return Site(folder)
