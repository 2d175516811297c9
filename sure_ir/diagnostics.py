"""Errors, warnings and remarks, each with the place in the user's file that it concerns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

Severity = Literal["error", "warning", "remark"]
_QUOTED_COLUMNS = 160


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    message: str
    location: Location | None = None
    hint: str | None = None
    source_line: str | None = None

    def __str__(self) -> str:
        place = f"{self.location}: " if self.location else ""
        lines = [f"{place}{self.severity}: {self.message}"]
        if self.location and self.source_line is not None:
            start = max(0, self.location.column - _QUOTED_COLUMNS)
            quoted = self.source_line[start : start + 2 * _QUOTED_COLUMNS]
            quoted = "".join(c if c.isprintable() else " " for c in quoted)
            lines += [f"  {quoted.rstrip()}", "  " + " " * (self.location.column - 1 - start) + "^"]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class SureError(Exception):
    """Every error that sure-ir raises."""

    def __init__(self, message: str, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic("error", message, location, hint)

    def __str__(self) -> str:
        return str(self.diagnostic)


class UsageError(SureError):
    """The call is at fault, not the program: an unknown flag, parameter or option value."""


def unforeseen(error: Exception) -> SureError:
    """What a user is told in place of a traceback."""
    if isinstance(error, MemoryError):
        return SureError("out of memory")
    message = f"internal error: {type(error).__name__}: {str(error).strip()[:400]}"
    return SureError(message, hint="this is a bug in sure-ir; with SURE_IR_TRACEBACK=1 the tools show where")


class SureWarning(UserWarning):
    """A warning about a program, as Python callers receive it."""


def _warn_in_python(diagnostic: Diagnostic) -> None:
    if diagnostic.severity == "warning":
        warnings.warn(str(diagnostic), SureWarning, stacklevel=2)


Handler = Callable[[Diagnostic], None]
_handler: ContextVar[Handler] = ContextVar("handler", default=_warn_in_python)


def warn(message: str, location: Location | None = None, hint: str | None = None) -> None:
    _handler.get()(Diagnostic("warning", message, location, hint))


def remark(message: str, location: Location | None = None, hint: str | None = None) -> None:
    _handler.get()(Diagnostic("remark", message, location, hint))


def pass_on(diagnostic: Diagnostic) -> None:
    """Report here what was first reported to another handler."""
    _handler.get()(diagnostic)


@contextmanager
def handling(handler: Handler) -> Iterator[None]:
    """Send the warnings and remarks of the enclosed code to `handler`."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


@dataclass(frozen=True)
class Source:
    """The text of one input, under the name that locations use for it."""

    name: str
    text: str

    def quote(self, diagnostic: Diagnostic) -> Diagnostic:
        location = diagnostic.location
        if location is None or location.file != self.name or diagnostic.source_line is not None:
            return diagnostic
        lines = self.text.split("\n")
        if not 1 <= location.line <= len(lines):
            return diagnostic
        return replace(diagnostic, source_line=lines[location.line - 1])

    @contextmanager
    def quoting(self) -> Iterator[None]:
        """Add the source line to each diagnostic of the enclosed code that points into this text."""
        outer = _handler.get()
        try:
            with handling(lambda diagnostic: outer(self.quote(diagnostic))):
                yield
        except SureError as error:
            error.diagnostic = self.quote(error.diagnostic)
            raise


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if one is near."""
    import difflib

    candidates = sorted(known)
    nearest = [c for c in candidates if c.lower() == name.lower()] or difflib.get_close_matches(
        name, candidates, n=1, cutoff=0.5
    )
    return f"did you mean '{nearest[0]}'?" if nearest else None
