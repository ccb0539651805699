"""Compiles every kernel, on all cores: `python -m tests.kernels`.

Left to the tests, each worker and each process that they start would compile the same ones.
"""

import multiprocessing
from importlib import import_module
from pkgutil import walk_packages

from beltgrade_provisioning.kernels import board_kernels


def compile_one(name):
    board_kernels()[name].compile()


if __name__ == "__main__":
    for package in map(import_module, ("beltgrade", "beltgrade_hil.simulator")):
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    names = list(board_kernels())  # of every module that has been imported
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(compile_one, names, chunksize=1)
