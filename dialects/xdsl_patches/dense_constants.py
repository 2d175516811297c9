"""`dense<...>`, bit for bit.

MLIR's hexadecimal form packs `i1` eight to a byte and gives other elements the fewest whole bytes. xDSL takes
it for its own layout, in which an element has 1, 2, 4 or 8 bytes. xDSL also passes each element through a
Python number, which is slow, loses the payload of a NaN, and makes a splat of 0.0 and -0.0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute
from xdsl.printer import Printer

_LONGEST_LIST = 100
"""As in MLIR, more elements are printed in hexadecimal."""


def is_number(element: Attribute) -> bool:
    return isinstance(element, builtin.AnyFloat | builtin.IntegerType | builtin.IndexType)


def from_hexadecimal(raw: bytes, element: Any, count: int) -> bytes:
    """xDSL's layout for MLIR's. Raises ValueError if `raw` holds neither `count` elements nor a splat."""
    if _width(element) == 1:
        raw = raw * -(-count // 8) if raw in (b"\x00", b"\xff") else raw
        if len(raw) != -(-count // 8):
            raise ValueError
        bits = format(int.from_bytes(raw, "little"), f"0{8 * len(raw)}b")[::-1][:count]
        return bits.encode().translate(bytes.maketrans(b"01", from_bits(0, element) + from_bits(1, element)))
    size = -(-_width(element) // 8)
    if len(raw) not in (size, size * count):
        raise ValueError
    if _width(element) != 8 * element.compile_time_size:
        starts = range(0, len(raw), size)
        raw = b"".join(from_bits(int.from_bytes(raw[at : at + size], "little"), element) for at in starts)
    return raw * count if len(raw) == element.compile_time_size else raw


def from_bits(bits: int, element: Any) -> bytes:
    """One element in xDSL's layout."""
    bits %= 1 << _width(element)
    if isinstance(element, builtin.IntegerType):
        is_signed = element.signedness.data != builtin.Signedness.UNSIGNED
        return element.pack([bits - (bits >> (_width(element) - 1) << _width(element)) * is_signed])
    return bits.to_bytes(element.compile_time_size, "little")


def print_dense(printer: Printer, dense: builtin.DenseIntOrFPElementsAttr[Any]) -> None:
    element, data, count = dense.get_element_type(), dense.data.data, len(dense)
    size = element.compile_time_size

    def print_element(position: int) -> None:
        packed = data[position * size : (position + 1) * size]
        (value,) = element.unpack(packed, 1)
        if not isinstance(element, builtin.AnyFloat):
            printer.print_int(value, element)
        elif math.isfinite(value):
            printer.print_float(value, element)
        else:
            printer.print_string("0x" + packed[::-1].hex().upper())

    printer.print_string("dense<")
    if count and data == data[:size] * count:
        print_element(0)
    elif count > _LONGEST_LIST:
        printer.print_string(f'"0x{_to_hexadecimal(data, element).hex().upper()}"')
    elif count:
        _print_nested(printer, dense.get_shape(), 0, print_element)
    printer.print_string("> : ")
    printer.print_attribute(dense.type)


def _print_nested(printer: Printer, shape: Sequence[int], start: int, one: Callable[[int], None]) -> None:
    if not shape:
        return one(start)
    step = math.prod(shape[1:])
    with printer.in_square_brackets():
        printer.print_list(
            range(shape[0]), lambda n: _print_nested(printer, shape[1:], start + n * step, one)
        )
    return None


def _to_hexadecimal(data: bytes, element: Any) -> bytes:
    width, size = _width(element), element.compile_time_size
    if width == 1:
        bits = data.translate(b"0" + b"1" * 255)[::-1]
        return int(bits, 2).to_bytes(-(-len(data) // 8), "little")
    if width == 8 * size:
        return data
    values = (int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size))
    return b"".join((value % (1 << width)).to_bytes(-(-width // 8), "little") for value in values)


def _width(element: Any) -> int:
    return 64 if isinstance(element, builtin.IndexType) else int(element.bitwidth)
