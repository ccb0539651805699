"""Seeded fuzzing of a parser: damage valid samples, and allow only success or a clear refusal.

    fuzz(parse_model, [valid_bytes])                                    # a file or a message
    fuzz(lambda v: parse(json.dumps(v)), [valid_dict], mutate_value)    # JSON or TOML, by structure

Every run tries the same cases. FUZZ_TIMES=100 tries a hundred times as many (add `--timeout 0` to
pytest), and FUZZ_SEED=7 tries others. A failure shows its input and saves it to a file.
"""

import math
import os
import random
import re
import resource
import signal
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from beltgrade.errors import BeltgradeError

NUMBERS = [0, 1, -1, 255, 65_536, 10**6, 2**31, -(2**31), 2**63, 10**30, 10**400]
NUMBERS += [0.5, -0.0, 1e-300, 1e12, 1e308, -1e308, math.nan, math.inf, -math.inf]
TEXTS = ["", " ", "\0", "a\nb", "../x", "=1+1", "<b>", "%s{0}", "#/+", "é٣²💥", "1", "x" * 70_000]
OTHERS = [None, True, False, [], {}, [[]], [None], {"": {}}]
TOKENS = [b"\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xef\xbb\xbf", b"\xff\xfe", b"\x80"]
TOKENS += [b'"', b",", b";", b"\t", b"\r", b"\n", b"\\", b"-", b"=", b"[" * 5000, b"9" * 5000]
DEPTH = 200  # past pydantic's JSON limit, yet within what the tests' own encoders can write


def fuzz(parse, samples, mutate=None, *, cases=200, allowed=BeltgradeError, seconds=2, mb=256):
    """Call `parse` on `cases` mutants of `samples`, and return how many it accepted.

    `mutate(sample, rng)` makes one mutant; the default is `mutate_bytes`. A case fails if it raises
    anything but `allowed` (a type or a tuple), burns more than `seconds` of processor time, or asks
    for more than `mb` of new memory. Let `parse` assert whatever must hold for what it accepts.
    """
    for sample in samples:  # these must pass, and pay for imports and compilation outside the caps
        parse(sample)
    seed = os.environ.get("FUZZ_SEED", "0")
    accepted = 0
    for number in range(round(cases * float(os.environ.get("FUZZ_TIMES", "1")))):
        rng = random.Random(f"{seed}/{number}")
        case = rng.choice(samples)
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            case = (mutate or mutate_bytes)(case, rng)
        try:
            with _capped(seconds, mb):
                accepted += _accepts(parse, case, allowed)
        except (Exception, _OverrunError):  # noqa: BLE001
            trace = traceback.format_exc(limit=-6)
        else:
            continue
        _report(case, f"case {number} of seed {seed}", trace)
    return accepted


def mutate_bytes(data, rng):
    """Flip, cut, repeat, overwrite or insert bytes, or swap a written number for an extreme one."""
    start = rng.randrange(len(data) + 1)
    end = min(len(data), start + rng.choice([1, 1, 2, 4, 16, 256]))
    piece, token = data[start:end], rng.choice(TOKENS)
    match rng.randrange(8):
        case 0:
            piece = bytes(byte ^ 1 << rng.randrange(8) for byte in piece)
        case 1:
            piece = rng.randbytes(len(piece))
        case 2:
            piece = b""
        case 3:
            return data[:start]
        case 4:
            piece *= rng.choice([2, 3, 1000])
        case 5:
            piece, end = token, start + len(token)
        case 6 if numbers := list(re.finditer(rb"\d+(\.\d+)?", data)):
            (start, end), piece = rng.choice(numbers).span(), str(rng.choice(NUMBERS)).encode()
        case _:
            piece = token + piece
    return data[:start] + piece + data[end:]


def mutate_value(value, rng):
    """Change one place in a tree of dicts, lists and scalars. The original is left as it is."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        mutant = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del mutant[key]
        else:
            mutant[key] = mutate_value(value[key], rng)
        return mutant
    if rng.random() < 0.6:  # the right type gets past the schema, to the code behind it
        match value:
            case bool():
                return not value
            case int() | float():
                return rng.choice([*NUMBERS, -value, value + 1, value - 1, value * 1000])
            case str():
                return rng.choice([*TEXTS, value.upper(), value[:-1], value + " "])
            case list():
                return rng.choice([value[::-1], value * 2, value[:1] * 2000])
            case dict():
                return value | {rng.choice(TEXTS): 1}
    if rng.random() < 0.1:
        for _ in range(DEPTH):
            value = rng.choice([[value], {"a": value}])
        return value
    return rng.choice(rng.choice([NUMBERS, TEXTS, OTHERS]))


class _OverrunError(BaseException):
    """Not an Exception, so that a parser cannot catch it and call it a refusal."""


def _accepts(parse, case, allowed):
    try:
        parse(case)
    except allowed as refusal:
        cause = refusal
        while cause := cause.__cause__ or cause.__context__:
            if isinstance(cause, MemoryError):
                raise _OverrunError("it was refused only because memory ran out") from refusal
        return False
    return True


@contextmanager
def _capped(seconds, mb):
    def interrupt(*_):
        raise _OverrunError(f"it took more than {seconds} s of processor time")

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, interrupt)
    if (status := Path("/proc/self/status")).exists():  # only Linux enforces the limit
        used_kb = int(re.search(r"VmData:\s*(\d+)", status.read_text())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used_kb * 2**10 + mb * 2**20, limits[1]))
    started = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    if time.process_time() - started > seconds:  # a callback from compiled code lost the interrupt
        interrupt()


def _report(case, name, trace):
    with tempfile.NamedTemporaryFile(prefix="fuzz-", delete=False) as file:
        file.write(case if isinstance(case, bytes) else ascii(case).encode())
    shown = f"{name}, saved as {file.name}:\n{case!a:.1500}"
    pytest.fail(f"{shown}\n\n{trace[-4000:]}", pytrace=False)
