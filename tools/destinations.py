"""Refuses, before any work is done, to write over an input or under a name that promises another format."""

from __future__ import annotations

import mimetypes
import os
import stat
from collections.abc import Hashable, Iterable, Mapping

from sure_ir.diagnostics import UsageError

_OUR_SUFFIXES = (".npy", ".npz", ".sure", ".mlir")


def check_destinations(written: Mapping[str, str | None], read: Iterable[tuple[str, str]]) -> None:
    """`written` has the path for each flag, and `read` pairs what each input is with its path."""
    inputs = {_identity(0 if path == "-" else path): (what, path) for what, path in read}
    flags: dict[Hashable, str] = {}
    for flag, path in written.items():
        identity = "-" if path == "-" else path and _identity(path)
        if not identity:
            continue
        if identity in inputs:
            what, source = inputs[identity]
            place = "on the standard input" if source == "-" else f"'{source}'"
            raise UsageError(f"{flag} {path} would overwrite {what}, {place}", hint="write to another file")
        if identity in flags:
            raise UsageError(f"{flags[identity]} and {flag} each need a file of their own")
        flags[identity] = flag


def _identity(file: str | int) -> Hashable:
    """The same for all names of one file. None for a device or a pipe, which holds nothing to lose."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return os.path.realpath(file) if isinstance(file, str) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def check_suffix(flag: str, path: str | None, wanted: str) -> None:
    """Any name will do for a text file, but one that says that it is of another kind."""
    suffix = suffix_of(path or "")
    says = mimetypes.types_map.get(suffix, suffix if suffix in _OUR_SUFFIXES else "text/plain")
    if path and says not in ("text/plain", mimetypes.types_map[wanted]):
        hint = f"name the file {os.path.splitext(path)[0]}{wanted}"
        raise UsageError(f"{flag} writes {wanted[1:].upper()}, not a {suffix} file", hint=hint)
