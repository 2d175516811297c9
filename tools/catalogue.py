"""The example programs, which `sure-run` lists and runs by name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from sure_ir.diagnostics import UsageError, suggest

# The folder lies beside this one, in a checkout and once installed.
_FOLDER = Path(__file__).resolve().parents[1] / "examples"


def _programs() -> dict[str, Path]:
    paths = [*sorted(_FOLDER.glob("*.sure")), *sorted(_FOLDER.glob("short/*.sure"))]
    return {path.relative_to(_FOLDER).with_suffix("").as_posix(): path for path in paths}


def listing() -> Iterator[str]:
    """Each name, with the first sentence of its file."""
    programs = _programs()
    width = max(map(len, programs))
    yield "Available specs:"
    for name, path in programs.items():
        comment = takewhile(lambda line: line.startswith("//"), path.read_text("utf-8").splitlines())
        sentence = " ".join(line[2:].strip() for line in comment).partition(". ")[0]
        yield f"  {name:{width}}  {sentence.removesuffix('.')}"


def path_of(word: str) -> str:
    """A bare name means the catalogue's program, unless a file has that name."""
    if not re.fullmatch(r"(short/)?\w+", word) or (os.path.exists(word) and not os.path.isdir(word)):
        return word
    programs = _programs()
    if word not in programs:
        nearest = suggest(word, [*programs, *(path.name for path in Path().glob("*.sure"))])
        raise UsageError(
            f"cannot read '{word}': it is neither a file nor a program of the catalogue",
            hint=f"{nearest + ' ' if nearest else ''}--list shows the catalogue",
        )
    return str(programs[word])
