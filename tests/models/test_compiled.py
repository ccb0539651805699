import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from beltgrade.features.pyramid import Pyramid
print(Pyramid(np.arange(16, dtype=np.uint8).reshape(4, 4) * 16).grey(1).ravel().tolist())
"""


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_cache_emptied_by_a_power_cut_is_rebuilt(tmp_path, suffix):
    def run():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)

    assert run() == "[50, 78, 162, 190]\n"
    for file in tmp_path.rglob(f"*{suffix}"):
        file.write_bytes(b"")
    assert run() == "[50, 78, 162, 190]\n"
    assert [file.stat().st_size > 0 for file in tmp_path.rglob(f"*{suffix}")] == [True]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_block_of_zeros_in_the_cache_means_one_recompile(tmp_path, pattern):
    def run():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)
        assert output.endswith("[50, 78, 162, 190]\n")
        return "data saved" in output

    run()
    [file] = tmp_path.rglob(pattern)
    data = bytearray(file.read_bytes())
    start, size = len(data) // 8, len(data) // 16  # in the data file, this is machine code
    data[start : start + size] = bytes(size)
    file.write_bytes(data)
    assert [run(), run()] == [True, False]


def test_a_cached_kernel_runs_without_the_compiler_which_can_still_start_later(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
import numba, numpy as np
from beltgrade.compiled import kernel

@kernel("int64")
def squares(count):
    return np.arange(count) ** 2

print(squares(4).tolist(), "numba.np.arraymath" in sys.modules, numba.njit(lambda x: x + 1)(1))
""")
    said = [subprocess.check_output([sys.executable, tmp_path / "script.py"]) for _ in range(2)]
    assert said == [b"[0, 1, 4, 9] True 2\n", b"[0, 1, 4, 9] False 2\n"]


def test_compiling_ahead_fills_the_cache(tmp_path):
    script = "from beltgrade.features.pyramid import _luma; _luma.compile()"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert len(list(tmp_path.rglob("*_luma*.nbc"))) == 1
