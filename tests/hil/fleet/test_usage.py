"""The soak's instruments must be able to fail."""

import subprocess
import sys

import pytest

from beltgrade_hil.fleet.usage import Usage, UsageMeter

LEAKS = {
    "nothing": "None",
    "memory": "b'x' * 2_000_000",
    "files": "open('/dev/null')",
    "threads": "threading.Timer(99, int).start()",
    "children": "os.fork() or os._exit(0)",
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_of_each_kind_is_seen(leak):
    code = f"import os, threading; kept = []\nwhile input(): kept.append({LEAKS[leak]}); print()"
    meter, pipes = UsageMeter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], bufsize=0, **pipes) as process:
        for _ in range(16):
            process.stdin.write(b"more\n")
            process.stdout.readline()
            meter.sample_process("child", process.pid)
        process.kill()
    assert meter.growth("child", 0).passed == (leak == "nothing")
    assert meter.peak("child", Usage(30, 8, 4, 4)).passed == (leak == "nothing")
    assert not meter.growth("child", 3600).passed
    assert not meter.peak("never seen", Usage(30, 8, 4, 4)).passed


def test_a_disk_must_level_off():
    meter = UsageMeter()
    for minute in range(60):
        meter.sample_disk("pruned", 1e6 * min(minute, 10 + minute % 3))
        meter.sample_disk("growing", 1e6 * minute)
    assert meter.plateau("pruned").passed and not meter.plateau("growing").passed
    assert [check.passed for check in meter.disk({"pruned": 20, "growing": 20})] == [True, False]
