"""Compiled kernels on disk. The cache only ever saves time: what cannot be read or written is passed over."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import sure_ir
from sure_ir.diagnostics import warn
from sure_ir.dialects.affine import Affine, Division
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.targets.cpu.host import describe_host

_DIGEST_BYTES = hashlib.sha256().digest_size
_SUFFIX = ".sure-ir"
_MAX_ENTRIES = 4096


def load(key: str) -> tuple[bytes, Signature] | None:
    """The code and signature stored under `key` by this version of the package, for this processor."""
    entry = read(f"kernel {key}")
    if entry is None:
        return None
    description, _, code = entry.partition(b"\n")
    name, inputs, outputs, sizes, updated = json.loads(description)
    return code, Signature(name, _tensors(inputs), _tensors(outputs), tuple(sizes), tuple(updated))


def store(key: str, code: bytes, signature: Signature) -> None:
    description = json.dumps(signature, default=_fields)
    write(f"kernel {key}", description.encode() + b"\n" + code)


def _fields(value: Any) -> list[Any]:
    names = ("terms", "constant") if isinstance(value, Affine) else value.__dataclass_fields__
    return [getattr(value, name) for name in names]


def _tensors(described: Any) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, element, tuple(map(_affine, extents))) for name, element, extents in described
    )


def _affine(described: Any) -> Affine:
    terms, constant = described
    return Affine(
        tuple((a if isinstance(a, str) else Division(_affine(a[0]), *a[1:]), c) for a, c in terms), constant
    )


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        if not _is_private_folder(path.parent):
            return None
        with open(path, "rb") as file:
            # The entry may date from a time when the folder was open to others.
            entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, contents = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return contents if checksum == _checksum(path, contents) else None


def write(key: str, contents: bytes) -> None:
    path = _path(key)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private_folder(path.parent):
            return
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(_checksum(path, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _evict(path.parent)


def _is_private(status: os.stat_result) -> bool:
    """Entries are code that we run, so nobody else may be able to write them."""
    is_ours = hasattr(os, "geteuid") and status.st_uid == os.geteuid()
    return is_ours and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_private_folder(folder: Path) -> bool:
    is_private = _is_private(folder.stat())
    if not is_private:
        _warn_once_about(folder)
    return is_private


@cache
def _warn_once_about(folder: Path) -> None:
    warn(
        f"the cache '{folder}' is not used, since others can write to it",
        hint="set SURE_IR_CACHE to a folder that you own, and run chmod go-w on it",
    )


def _evict(directory: Path) -> None:
    """Past the limit, remove the older half of the entries."""
    names = [name for name in os.listdir(directory) if name.endswith(_SUFFIX)]
    if len(names) > _MAX_ENTRIES:
        by_age = sorted((directory / name for name in names), key=os.path.getmtime)
        for path in by_age[: len(names) // 2]:
            path.unlink()


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _path(key: str) -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = Path(os.environ.get("SURE_IR_CACHE") or Path(user_cache, "sure-ir"))
    digest = hashlib.sha256(_compiler_fingerprint() + (describe_host() + key).encode(errors="surrogatepass"))
    return directory / (digest.hexdigest() + _SUFFIX)


@cache
def _compiler_fingerprint() -> bytes:
    """Changes with anything, beyond the key and the processor, that could change the code."""
    package = os.path.dirname(sure_ir.__file__)
    return hashlib.sha256(ascii((sure_ir.__version__, sorted(_sources(package)))).encode()).digest()


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    """Sizes and times stand for contents, as they do in Python's own cache of bytecode."""
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".ll")):
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)
