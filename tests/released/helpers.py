"""Reaching the product as its users do, so that these tests outlive any renaming inside it."""

import gzip
import io
import json
import socket
import sys
import time
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import pytest

STORED = Path(__file__).with_name("0.2.0")


def beltgrade(*arguments):
    """Run the command in this process, which saves its start-up. Returns its output."""
    (script,) = set(entry_points(group="console_scripts", name="beltgrade"))
    with (
        mock.patch.object(sys, "argv", ["beltgrade", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as ending,
    ):
        script.load()()
    assert not ending.value.code, (arguments, ending.value.code)
    return output.getvalue()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def stored_bytes(name):
    data = (STORED / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def stored_json(name):
    return json.loads(stored_bytes(name))


def assert_kept(old, new, where="", tolerance=1e-6):
    """All that `old` says, `new` says too. Objects may have gained fields."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and old.keys() <= new.keys(), (where, old, new)
        for key, value in old.items():
            assert_kept(value, new[key], f"{where}/{key}", tolerance)
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) == len(old), (where, old, new)
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{where}/{index}", tolerance)
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=0, abs=tolerance), where
    else:
        assert new == old, where


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline_s = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline_s, f"gave up after {seconds} s"
        time.sleep(0.05)
    return found
