import os
import subprocess
import sys

import numpy as np
import pytest

from beltgrade import simd
from beltgrade.compiled import kernel, reads, writes
from beltgrade.simd import (
    SIMD_WIDTH,
    bits_above_one,
    clip,
    load,
    root,
    size_at_least,
    spread,
    store,
)


@kernel(reads("float32", 1), writes("float32", 1), allocates=False)
def every_operation(values, out):
    x, y, half = load(values, 1), load(values, 1 + SIMD_WIDTH), spread(0.5)
    size = size_at_least(x, half)
    for i, result in enumerate((x * y - x + half, size, root(size), clip(x, half))):
        store(out, i * SIMD_WIDTH, result)
    store(out, 4 * SIMD_WIDTH, bits_above_one(size))


def test_each_operation_agrees_with_numpy():
    values = np.random.default_rng(0).normal(0, 2, 1 + 2 * SIMD_WIDTH).astype(np.float32)
    values[1:5] = 0, -0.2, -3, 4
    out = np.zeros((5, SIMD_WIDTH), np.float32)
    every_operation.compile_uncached()(values, out.reshape(-1))

    x, y = values[1:].reshape(2, SIMD_WIDTH)
    size = np.maximum(np.abs(x), 0.5)
    assert out[0] == pytest.approx(x * y - x + 0.5, abs=1e-5)
    assert out[1:4].tolist() == [size.tolist(), np.sqrt(size).tolist(), x.clip(-0.5, 0.5).tolist()]
    assert out[4] / 2**23 == pytest.approx(np.log2(size) - 0.043, abs=0.0432)


def test_the_weibull_kernel_is_right_with_the_four_wide_registers_of_a_pi(tmp_path):
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    script = (
        f"import {simd.__name__} as simd, tests.conftest, tests.models.weibull.test_fit as fit\n"
        "fit.test_the_kernel_sums_what_scipy_filters_give()\n"
        "print(simd.SIMD_WIDTH)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | narrow, capture_output=True, text=True
    )
    assert run.stdout == "4\n", run.stderr
