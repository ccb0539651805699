"""Where the Pi's libraries are, and how a stand-in gets between a compiled one and the kernel."""

import ctypes
import mmap
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

PI_LIBRARIES = Path(sys.prefix, "pi")
libc = ctypes.CDLL(None, use_errno=True)


def failing(code):
    """What a system call returns on an error."""
    ctypes.set_errno(code)
    return -1


@contextmanager
def redirected(library, name, function, *argument_types, result=ctypes.c_int):
    """Send one loaded library's calls of a C function to a Python one. No other library's change.

    A library finds such functions through a table of addresses, which the loader fills in.
    """
    path = os.path.realpath(library)
    maps = Path("/proc/self/maps").read_text().splitlines()
    start = min(int(line.partition("-")[0], 16) for line in maps if line.endswith(path))
    callback = ctypes.CFUNCTYPE(result, *argument_types, use_errno=True)(function)
    with ExitStack() as undo:
        for address in (start + offset for offset in _table_offsets(path)[name]):
            page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
            assert libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE) == 0
            entry = ctypes.c_void_p.from_address(address)
            undo.callback(setattr, entry, "value", entry.value)
            entry.value = ctypes.cast(callback, ctypes.c_void_p).value
        yield


def imported_functions(library):
    return _table_offsets(os.path.realpath(library)).keys()


@cache
def _table_offsets(path):
    from elftools.elf.elffile import ELFFile

    with Path(path).open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym")
        offsets = {}
        for table in (".rela.plt", ".rela.dyn"):  # for calls, and for pointers to functions
            for entry in elf.get_section_by_name(table).iter_relocations():
                if number := entry["r_info_sym"]:
                    name = symbols.get_symbol(number).name
                    offsets.setdefault(name, []).append(entry["r_offset"])
        return offsets
