"""The `beltgrade` command. Each package lists its subcommands; one is imported when called."""

import atexit
import gc
import io
import os
import sys
from difflib import get_close_matches
from importlib.metadata import entry_points, version
from pkgutil import resolve_name
from typing import NamedTuple

from beltgrade import progress
from beltgrade.errors import BeltgradeError

_INTERRUPTED = 130  # the status that shells give Ctrl-C


class Commands(NamedTuple):
    """One package's subcommands. Each is a Typer-style function, or a Typer app for a group."""

    place: int  # in the help
    heading: str
    module: str  # that holds the command; {} stands for its name
    summaries: dict[str, str]

    def target(self, name: str) -> str:
        identifier = name.replace("-", "_")
        return f"{self.module.format(identifier)}:{identifier}"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that is not valid UTF-8 goes out as the bytes that it came in as.
        sys.stdout.reconfigure(errors="surrogateescape")
    try:
        try:
            _dispatch(*sys.argv[1:] or ["--help"])
        finally:
            # Left to Python's exit, a closed pipe would be reported as a crash.
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:  # Typer handles it too, but only once the command is imported
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # The reader (such as `head`) has had enough; keep Python's final flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (BeltgradeError, OSError) as error:
        sys.exit(f"beltgrade: {error}")
    except ModuleNotFoundError as error:
        sys.exit(
            f"beltgrade: this needs {error.name}, which is not installed; a board carries only "
            "what sorting needs, so run it where beltgrade was installed with pip"
        )


def _dispatch(name: str, *arguments: str) -> None:
    packages: list[Commands] = sorted(e.load() for e in entry_points(group="beltgrade.commands"))
    commands = {name: package.target(name) for package in packages for name in package.summaries}
    if name in ("-h", "--help"):
        print(_usage(packages))
    elif name == "--version":
        print(f"beltgrade {version('beltgrade')}")
    elif name in commands:
        _run(name, commands[name], list(arguments))
    else:
        near = get_close_matches(name, commands, n=1)
        cure = f"did you mean {near[0]!r}?" if near else "`beltgrade --help` lists them"
        raise BeltgradeError(f"there is no command {name!r}; {cure}")


def _usage(packages: list[Commands]) -> str:
    lines = ["Usage: beltgrade COMMAND [ARGUMENTS]"]
    for package in packages:
        lines += ["", f"{package.heading}:"]
        lines += [f"  {name:<12}{summary}" for name, summary in package.summaries.items()]
    return "\n".join([*lines, "", "`beltgrade COMMAND --help` describes one command."])


def _run(name: str, location: str, arguments: list[str]) -> None:
    import typer

    # Our matrices are small, and on busy cores BLAS threads spin far longer than they work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or Python's exit spends up to half a second looking for garbage
    progress.wanted.set(True)
    target = resolve_name(location)
    app = target if isinstance(target, typer.Typer) else typer.Typer(add_completion=False)
    if app is not target:
        app.command()(target)
    app.rich_markup_mode = None
    program = f"beltgrade {name}"
    try:
        status = typer.main.get_command(app).main(arguments, program, standalone_mode=False)
    except typer.TyperException as error:
        if context := getattr(error, "ctx", None):
            program = context.command_path  # with the subcommand of a group
        print(f"{program}: {error.format_message()} See `{program} --help`.", file=sys.stderr)
        status = 2
    except typer.Abort:
        status = _INTERRUPTED
    sys.exit(status or 0)
