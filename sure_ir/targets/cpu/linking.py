"""Places an object file in executable memory.

LLVM's linker can do that anywhere, but importing LLVM takes several times longer than all the rest of
loading a cached kernel. So x86-64 ELF objects, which need few kinds of relocation, are linked here.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sure_ir.diagnostics import SureError

_ELF_X86_64 = (b"\x7fELF", 62)
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITABLE, _ALLOCATED = 1, 2
_ABSOLUTE, _RELATIVE, _CALL, _BY_TABLE = 1, 2, 4, (9, 41, 42)
_STUB = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
"""A jump to the address in the 8 bytes that follow. Those also serve as the symbol's table entry."""
_STUB_BYTES = len(_STUB) + 8
_PROCESS = ctypes.CDLL(None)


class Library(NamedTuple):
    """The addresses stay valid for as long as this is kept."""

    addresses: dict[str, int]
    memory: object


def link(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Symbols that `imports` lacks are looked for in the process, which has the C library."""
    is_ours = struct.unpack_from("<4s14xH", code) == _ELF_X86_64
    return (link_elf if is_ours else link_with_llvm)(code, exports, imports)


def link_with_llvm(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    from llvmlite import binding

    from sure_ir.targets.cpu.host import host_cpu
    from sure_ir.targets.cpu.llvm.optimizer import target_machine

    jit = binding.create_lljit_compiler(target_machine(host_cpu()), use_jit_link=True, suppress_errors=True)
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        library = builder.link(jit, "library")
    except RuntimeError as error:
        raise SureError(f"cannot load native code: {error}") from None
    return Library({name: library[name] for name in exports}, (jit, library))


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    linked: int  # the section that holds its names or symbols
    target: int  # the section that its relocations apply to
    alignment: int

    def contents(self, code: bytes) -> bytes:
        return b"" if self.kind == _ZEROS else code[self.offset : self.offset + self.size]


class _Symbol(NamedTuple):
    name: str
    section: int
    offset: int


def link_elf(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    sections, symbols = _read_elf(code)
    starts, constant_bytes, total_bytes = _lay_out(sections, len(symbols) * _STUB_BYTES)
    memory = mmap.mmap(-1, total_bytes, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, start in starts.items():
        contents = sections[number].contents(code)
        memory[start : start + len(contents)] = contents

    addresses = [
        base + starts.get(symbol.section, 0) + symbol.offset
        if symbol.section or not symbol.name
        else imports.get(symbol.name) or _find_in_process(symbol.name)
        for symbol in symbols
    ]
    memory.write(b"".join(_STUB + struct.pack("<Q", address) for address in addresses))
    for section in sections:
        if section.kind == _RELOCATIONS and section.target in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.contents(code)):
                place, stub = starts[section.target] + offset, symbol * _STUB_BYTES
                if kind == _ABSOLUTE:
                    struct.pack_into("<Q", memory, place, addresses[symbol] + addend)
                elif kind in (_RELATIVE, _CALL):
                    goal = addresses[symbol] - base if symbols[symbol].section else stub
                    struct.pack_into("<i", memory, place, goal + addend - place)
                elif kind in _BY_TABLE:
                    struct.pack_into("<i", memory, place, stub + len(_STUB) + addend - place)
                else:
                    raise SureError(f"cannot load native code: it has a relocation of type {kind}")

    if _PROCESS.mprotect(
        ctypes.c_void_p(base), ctypes.c_size_t(constant_bytes), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise SureError("cannot load native code: this system does not let memory be made executable")
    defined = {symbol.name: address for symbol, address in zip(symbols, addresses, strict=True)}
    return Library({name: defined[name] for name in exports}, memory)


def _read_elf(code: bytes) -> tuple[list[_Section], list[_Symbol]]:
    start, stride, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", code, start + n * stride)) for n in range(count)]
    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names = sections[table.linked].contents(code)
    return sections, [
        _Symbol(names[name : names.index(0, name)].decode(), section, offset)
        for name, section, offset in struct.iter_unpack("<I2xHQ8x", table.contents(code))
    ]


def _lay_out(sections: Sequence[_Section], stub_bytes: int) -> tuple[dict[int, int], int, int]:
    """Where each section starts, where the pages of stubs, code and constants end, and where the rest end."""
    starts, ends, end = {}, [], stub_bytes
    for flags in (_ALLOCATED, _ALLOCATED | _WRITABLE):
        for number, section in enumerate(sections):
            if section.flags & (_ALLOCATED | _WRITABLE) == flags:
                starts[number] = end + -end % max(1, section.alignment)
                end = starts[number] + section.size
        end += -end % mmap.PAGESIZE
        ends.append(end)
    return starts, ends[0], ends[1]


def _find_in_process(name: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_PROCESS, name))
    except ValueError:
        raise SureError(f"cannot load native code: it needs '{name}', which this process lacks") from None
