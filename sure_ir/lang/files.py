"""Files, as people save them, to `Source` text."""

from __future__ import annotations

import codecs
import os
import re
import sys

from sure_ir import limits
from sure_ir.diagnostics import Location, Source, SureError, UsageError

STDIN_NAME = "<stdin>"
UNNAMED_FUNCTION = "kernel"
_OTHER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_SAVE_AS_UTF8 = "save the file as UTF-8"


def read_source(path: str | os.PathLike[str]) -> Source:
    """The text of the file at `path`; `-` is the standard input."""
    name = os.fspath(path)
    try:
        if name == "-":
            if sys.stdin is None:
                raise UsageError("the standard input is closed", hint="name a file")
            return decode_source(sys.stdin.buffer.read(limits.FILE_BYTES + 1), STDIN_NAME)
        with open(name, "rb") as file:
            return decode_source(file.read(limits.FILE_BYTES + 1), name)
    except UnicodeEncodeError:
        raise UsageError(f"no file can have the name {name!r}") from None
    except OSError as error:
        raise UsageError(f"cannot read '{name}': {error.strerror}") from None


def decode_source(content: bytes, name: str) -> Source:
    # A name that is not UTF-8 holds surrogates, which cannot be printed.
    name = os.fsencode(name).decode(errors="replace")
    start = Location(name, 1, 1)
    _check_length(len(content), start)
    for mark, encoding in _OTHER_MARKS.items():
        if content.startswith(mark):
            raise SureError(f"this file is encoded as {encoding}", start, _SAVE_AS_UTF8)
    if content.startswith(b"ML\xefR"):
        raise SureError("this file is MLIR bytecode", start, "turn it into text with mlir-opt")
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return text_source(content.decode(), name)
    except UnicodeDecodeError as error:
        lines = text_source(content[: error.start].decode(), name).text.split("\n")
        place = Location(name, len(lines), len(lines[-1]) + 1)
        raise SureError(
            f"the byte 0x{content[error.start]:02X} is not UTF-8 text", place, _SAVE_AS_UTF8
        ) from None


def text_source(text: str, name: str) -> Source:
    _check_length(len(text), Location(name, 1, 1))
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def _check_length(length: int, start: Location) -> None:
    if length > limits.FILE_BYTES:
        raise SureError(
            f"a file may hold at most {limits.FILE_BYTES // 2**20} MiB",
            start,
            "pass large data as arrays, not in the text",
        )


def function_name(source: Source) -> str:
    """The file's stem, made an identifier."""
    stem = os.path.splitext(os.path.basename(source.name))[0]
    if source.name.startswith("<") or not re.search("[A-Za-z0-9]", stem):
        return UNNAMED_FUNCTION
    return re.sub(r"\W|^(?=\d)", "_", stem, flags=re.ASCII)
