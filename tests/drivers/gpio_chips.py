"""A stand-in for the kernel's GPIO character devices, under the real gpiod and lgpio.

The structures and requests are those of linux/gpio.h.
"""

import ctypes
import errno
import os
import select
import struct
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_char, c_char_p, c_int, c_uint, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

from tests.drivers.libraries import failing, imported_functions, libc, redirected

USED, ACTIVE_LOW, INPUT, OUTPUT, RISING, FALLING = (1 << bit for bit in range(6))
PULL_UP, PULL_DOWN, NO_PULL = (1 << bit for bit in range(8, 11))
FLAGS_ATTRIBUTE, VALUES_ATTRIBUTE = 1, 2
EVENT = struct.Struct("QIIII24x")
MOST_EVENTS = 1024
LINES = 54


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


ChipInfo = structure(name=c_char * 32, label=c_char * 32, lines=c_uint32)
Attribute = structure(id=c_uint32, value=c_uint64, mask=c_uint64)
LineInfo = structure(
    name=c_char * 32,
    consumer=c_char * 32,
    offset=c_uint32,
    count=c_uint32,
    flags=c_uint64,
    rest=c_char * 176,
)
LineRequest = structure(
    offsets=c_uint32 * 64,
    consumer=c_char * 32,
    flags=c_uint64,
    attribute_count=c_uint32,
    padding=c_uint32 * 5,
    attributes=Attribute * 10,
    line_count=c_uint32,
    buffered=c_uint32,
    more_padding=c_uint32 * 5,
    descriptor=c_int,
)
Values = structure(bits=c_uint64, mask=c_uint64)
REQUESTS = {
    0x8044B401: ("chip_info", ChipInfo),
    0xC100B405: ("line_info", LineInfo),
    0xC250B407: ("request_lines", LineRequest),
    0xC010B40E: ("get_values", Values),
    0xC010B40F: ("set_values", Values),
}
assert all(code >> 16 & 0x3FFF == ctypes.sizeof(kind) for code, (_, kind) in REQUESTS.items())


@dataclass
class Claim:
    """The owner reads its events from a pipe, and gives the lines up by closing that."""

    chip: int
    flags: dict[int, int]  # by line
    buffered: int
    reader: int
    writer: int
    events: int = 0

    @property
    def held(self):
        poll = select.poll()
        poll.register(self.writer, select.POLLERR)
        return not poll.poll(0)


class GpioChips:
    def __init__(self, labels, header):
        self.labels, self.header = labels, header  # the first by chip number
        self.forbidden = False
        self.outside = {}  # by pin: the level that something else drives it to
        self.driven = {}  # by pin: each level that the Pi has driven it to, and None for letting go
        self._chips, self._claims = {}, []

    @contextmanager
    def under(self, *libraries):
        path, number = c_char_p, c_int
        calls = {
            "open": (self._open, path, number),
            "ioctl": (self._ioctl, number, c_uint, c_void_p),
            "stat": (self._stat, path, c_void_p),
            "lstat": (self._stat, path, c_void_p),
            "__xstat": (self._old_stat, number, path, c_void_p),
            "__lxstat": (self._old_stat, number, path, c_void_p),
            "realpath": (self._realpath, path, c_void_p),
        }
        with ExitStack() as stack:
            for library in libraries:
                for name in calls.keys() & imported_functions(library):
                    result = c_void_p if name == "realpath" else c_int
                    stack.enter_context(redirected(library, name, *calls[name], result=result))
            yield self
        for claim in self._claims:
            os.close(claim.writer)

    def owner(self, pin, chip=None):
        chip = self.header if chip is None else chip
        return next((c for c in self._claims if c.chip == chip and pin in c.flags and c.held), None)

    def edge(self, pin, time_ns, rising=True):
        claim = self.owner(pin)
        if claim.flags[pin] & (RISING if rising else FALLING):
            claim.events += 1
            os.write(claim.writer, EVENT.pack(time_ns, 2 - rising, pin, *[claim.events] * 2))
            with suppress(OSError):
                self._keep_newest(claim)

    @staticmethod
    def _keep_newest(claim):
        waiting = c_int()
        libc.ioctl(claim.reader, 0x541B, ctypes.byref(waiting))  # FIONREAD
        if waiting.value > claim.buffered * EVENT.size:
            os.read(claim.reader, EVENT.size)

    def _number(self, path):
        return next((n for n in self.labels if path == b"/dev/gpiochip%d" % n), None)

    def _open(self, path, flags):
        if not path.startswith(b"/dev/"):
            return libc.open(path, flags)
        if (number := self._number(path)) is None or self.forbidden:
            return failing(errno.ENOENT if number is None else errno.EACCES)
        self._chips[descriptor := os.open(os.devnull, os.O_RDWR)] = number
        return descriptor

    def _stat(self, path, answer):
        if self._number(path) is None:
            return failing(errno.ENOENT)
        return libc.stat(os.devnull.encode(), c_void_p(answer))  # any character device will do

    def _old_stat(self, version, path, answer):
        return self._stat(path, answer)

    def _realpath(self, path, _):
        """gpiod asks which subsystem the device belongs to, and frees the answer."""
        return ctypes.CFUNCTYPE(c_void_p, c_char_p)(("strdup", libc))(b"/sys/bus/gpio")

    def _ioctl(self, descriptor, request, address):
        if request not in REQUESTS:
            return failing(errno.EINVAL)
        name, kind = REQUESTS[request]
        code = getattr(self, name)(descriptor, kind.from_address(address))
        return failing(code) if code else 0

    def chip_info(self, descriptor, info):
        number = self._chips[descriptor]
        info.name, info.lines = b"gpiochip%d" % number, LINES
        info.label = self.labels[number].encode()

    def line_info(self, descriptor, info):
        claim = self.owner(info.offset, self._chips[descriptor])
        info.flags = USED | claim.flags[info.offset] if claim else INPUT

    def request_lines(self, descriptor, request):
        chip, pins = self._chips[descriptor], request.offsets[: request.line_count]
        if any(self.owner(pin, chip) for pin in pins):
            return errno.EBUSY

        def attribute(kind, place, default):
            stated = request.attributes[: request.attribute_count]
            return next((a.value for a in stated if a.id == kind and a.mask >> place & 1), default)

        flags = {pin: attribute(FLAGS_ATTRIBUTE, i, request.flags) for i, pin in enumerate(pins)}
        if any(f & (RISING | FALLING) and not f & INPUT for f in flags.values()):
            return errno.EINVAL  # only an input has edges
        if any(f & (PULL_UP | PULL_DOWN) and not f & (INPUT | OUTPUT) for f in flags.values()):
            return errno.EINVAL  # a pull needs a direction
        for place, pin in enumerate(pins):
            if chip == self.header and (flags[pin] & OUTPUT or pin in self.driven):
                level = bool(attribute(VALUES_ATTRIBUTE, place, 0) >> place & 1)
                self.driven.setdefault(pin, []).append(level if flags[pin] & OUTPUT else None)
        buffered = min(request.buffered or 16 * len(pins), MOST_EVENTS)
        self._claims.insert(0, claim := Claim(chip, flags, buffered, *os.pipe()))
        request.descriptor = claim.reader
        return 0

    def _lines(self, descriptor):
        return next(claim for claim in self._claims if claim.reader == descriptor).flags

    def get_values(self, descriptor, values):
        values.bits = sum(
            self.outside.get(pin, bool(flags & PULL_UP)) << place
            for place, (pin, flags) in enumerate(self._lines(descriptor).items())
        )

    def set_values(self, descriptor, values):
        for place, pin in enumerate(self._lines(descriptor)):
            if values.mask >> place & 1:
                self.driven[pin].append(bool(values.bits >> place & 1))
