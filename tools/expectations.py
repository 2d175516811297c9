"""`--verify-diagnostics`: hold the diagnostics of a run against the `expected-...` comments of its input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sure_ir.diagnostics import Diagnostic, Location, Source, SureError

_START = re.compile(r"expected-(?:error|warning|remark|note)(?=-re\b|\s*[@{])")
_EXPECTATION = re.compile(
    r"expected-(?P<severity>[a-z]+)(?P<regex>-re)?\s*"
    r"(?:@(?P<where>[+-][0-9]{1,9}|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    """Where the diagnostic must point; None for a place outside this file, or none at all."""
    written_at: Location

    def is_met_by(self, diagnostic: Diagnostic) -> bool:
        place = diagnostic.location
        line = place.line if place and place.file == self.written_at.file else None
        if self.severity == "note":
            return line == self.line and bool(self.pattern.search(diagnostic.hint or ""))
        return (line, diagnostic.severity) == (self.line, self.severity) and bool(
            self.pattern.search(diagnostic.message)
        )


def mismatches(source: Source, produced: Sequence[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and for each comment that none satisfies."""
    expectations = list(_expectations(source))
    claimed: dict[int, _Expectation] = {}

    def claim(expectation: _Expectation, tried: set[int]) -> bool:
        """Each diagnostic serves one comment, so an earlier, vaguer comment may have to take another."""
        for position, diagnostic in enumerate(produced):
            if position not in tried and expectation.is_met_by(diagnostic):
                tried.add(position)
                if position not in claimed or claim(claimed[position], tried):
                    claimed[position] = expectation
                    return True
        return False

    unmet = [
        expectation
        for expectation in expectations
        if not (
            any(map(expectation.is_met_by, produced))
            if expectation.severity == "note"
            else claim(expectation, set())
        )
    ]
    unexpected = [diagnostic for position, diagnostic in enumerate(produced) if position not in claimed]
    return [
        *(
            Diagnostic("error", f"unexpected {d.severity}: {d.message}", d.location, d.hint)
            for d in unexpected
        ),
        *(
            Diagnostic("error", f'expected {e.severity} "{e.text}" was not produced', e.written_at)
            for e in unmet
        ),
    ]


def _expectations(source: Source) -> Iterator[_Expectation]:
    lines = source.text.split("\n")
    starts = {
        n: match for n, line in enumerate(lines, 1) if (match := _START.search(line, _comment_start(line)))
    }
    for number, start in starts.items():
        place = Location(source.name, number, start.start() + 1)
        written = _EXPECTATION.match(start.string, start.start())
        if written is None:
            raise SureError(
                "cannot read this expectation", place, "write expected-error @+1 {{part of the message}}"
            )
        where = written["where"] or "+0"
        line = number + int(where) if where[0] in "+-" else None
        if where in ("above", "below"):
            line = number
            while line in starts:
                line += 1 if where == "below" else -1
        pattern = (
            _pattern(written["text"], place) if written["regex"] else re.compile(re.escape(written["text"]))
        )
        yield _Expectation(written["severity"], written["text"], pattern, line, place)


def _comment_start(line: str) -> int:
    return line.find("//") if "//" in line else len(line)


def _pattern(text: str, place: Location) -> re.Pattern[str]:
    """In an `expected-error-re`, what stands in further double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text)
    try:
        return re.compile("".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts)))
    except re.error as error:
        raise SureError(f"this regular expression is invalid: {error.msg}", place) from None
