"""The fuzzing harness notices each kind of failure that it promises to."""

import copy
import json
import random
import sys
import tempfile

import pytest

from beltgrade.errors import BeltgradeError
from tests.fuzzing import fuzz, mutate_value

SAMPLE = b'{"lanes": [1, 2], "name": "rice"}'


def crash():
    raise KeyError("lanes")


def spin():
    while True:
        pass


def hoard():
    try:
        bytearray(2**30)
    except MemoryError as error:
        raise BeltgradeError("damaged") from error


linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")


@pytest.mark.parametrize(
    ("fault", "words"),
    [(crash, "KeyError"), (spin, "processor time"), pytest.param(hoard, "memory", marks=linux)],
)
def test_a_fault_fails_the_test_and_saves_its_input(fault, words, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    seen = []

    def parse(data):
        seen.append(data)
        if data != SAMPLE:
            fault()

    with pytest.raises(pytest.fail.Exception, match=words):
        fuzz(parse, [SAMPLE], seconds=0.1 if fault is spin else 2)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == seen[-1:]
    assert len(bytearray(300 * 2**20))  # the cap is lifted again


def test_refusals_pass_and_runs_repeat():
    counts = [fuzz(json.loads, [SAMPLE], allowed=(ValueError, RecursionError)) for _ in range(2)]
    assert counts[0] == counts[1] > 0


def test_values_are_mutated_in_a_copy():
    sample = json.loads(SAMPLE)
    before = copy.deepcopy(sample)
    mutants = {ascii(mutate_value(sample, random.Random(seed))) for seed in range(100)}
    assert sample == before
    assert len(mutants) > 50
