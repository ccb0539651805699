"""How the command ends and prints, whichever subcommand runs."""

import io
import os
import subprocess
import sys

import pytest

from beltgrade import cli


def test_a_reader_that_has_left_is_no_crash():
    reading, writing = os.pipe()
    os.close(reading)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "beltgrade", "--version"]
    result = subprocess.run(
        command, stdout=writing, stderr=subprocess.PIPE, env=buffered, check=False
    )
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


def test_ctrl_c_while_a_command_is_imported_is_quiet(monkeypatch):
    def interrupted(name):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "resolve_name", interrupted)
    monkeypatch.setattr("sys.argv", ["beltgrade", "train"])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 130


def test_a_file_name_that_is_not_utf8_is_printed_as_it_is(monkeypatch):
    def list_file():
        print(os.fsdecode(b"gr\xe3o.png"))

    printed = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(printed, "utf-8", "strict"))
    monkeypatch.setattr(cli, "resolve_name", lambda name: list_file)
    monkeypatch.setattr("sys.argv", ["beltgrade", "grade"])
    with pytest.raises(SystemExit):
        cli.main()
    assert printed.getvalue() == b"gr\xe3o.png\n"


def test_a_mistake_in_a_subcommand_points_to_its_own_help(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["beltgrade", "fleet", "approve"])
    with pytest.raises(SystemExit):
        cli.main()
    assert "See `beltgrade fleet approve --help`." in capsys.readouterr().err


def test_a_command_whose_library_a_board_lacks_says_so(monkeypatch):
    monkeypatch.setattr(cli, "resolve_name", lambda name: __import__("absent_library"))
    monkeypatch.setattr("sys.argv", ["beltgrade", "serve"])
    with pytest.raises(SystemExit, match="needs absent_library, which is not installed"):
        cli.main()
