"""Text to tokens."""

from __future__ import annotations

import re
import unicodedata
from typing import Literal, NamedTuple, cast

from sure_ir.diagnostics import Location, Source, SureError
from sure_ir.dialects.expressions import ELEMENT_BYTES

ELEMENTS = {"bool" if element == "i1" else element: element for element in ELEMENT_BYTES}
"""The word for each element type."""

TokenKind = Literal["name", "number", "symbol", "end"]

_TOKEN = re.compile(
    r"""(?P<newline>\n)
      | (?P<blank>[^\S\n]+|//[^\n]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
      | (?P<foreign>/\*|\*\*|&&)
      | (?P<symbol><=|>=|==|!=|[-+*/<>=()\[\]{},;:|])
      | (?P<unknown>.)""",
    re.VERBOSE,
)
_PLAIN_SPELLING = {
    **dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "write '-'"),
    **dict.fromkeys("\u2264\u2a7d\u2266", "write '<='"),
    **dict.fromkeys("\u2265\u2a7e\u2267", "write '>='"),
    **dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "write '*'"),
    **dict.fromkeys(("#", "/*"), "a comment starts with '//'"),
    **dict.fromkeys(("^", "**", "\u00b2", "\u00b3"), "write pow(x, y)"),
    "\u00f7": "write '/'",
    "\u221e": "write 'inf'",
    "%": "write 'mod'",
    **dict.fromkeys(("&&", "\u2227"), "separate constraints with ','"),
    "\u221a": "write sqrt(x)",
    "?": "write select(c, x, y)",
    "\u2260": "write '!='",
    "\x1b": "this starts a terminal's colour code; copy the text without colours",
    "\0": "save the file as UTF-8 text",
}


class Token(NamedTuple):
    kind: TokenKind
    text: str
    location: Location

    def __str__(self) -> str:
        return "the end of the file" if self.kind == "end" else f"'{self.text[:40]}'"

    @property
    def end(self) -> Location:
        return Location(self.location.file, self.location.line, self.location.column + len(self.text))


def tokenize(source: Source) -> list[Token]:
    tokens = []
    line, line_start = 1, 0
    for match in _TOKEN.finditer(source.text):
        kind = match.lastgroup
        if kind == "newline":
            line, line_start = line + 1, match.end()
        elif kind != "blank":
            location = Location(source.name, line, match.start() - line_start + 1)
            if kind in ("foreign", "unknown"):
                raise _unexpected(match.group(), location)
            tokens.append(Token(cast(TokenKind, kind), match.group(), location))
    tokens.append(Token("end", "", tokens[-1].end if tokens else Location(source.name, 1, 1)))
    return tokens


def _unexpected(text: str, location: Location) -> SureError:
    shown = f"'{text}'" if text.isprintable() else "character"
    if not (text.isascii() and text.isprintable()):
        shown += f" (U+{ord(text):04X} {unicodedata.name(text, 'control character').lower()})"
    return SureError(f"unexpected {shown}", location, _PLAIN_SPELLING.get(text) or _way_out(text))


def _way_out(character: str) -> str | None:
    plain = unicodedata.normalize("NFKC", character)
    if plain != character and plain.isascii():
        return f"write '{plain}'"
    if character.isalpha():
        return "names use the letters A to Z, digits and '_'"
    return None if character.isprintable() else "editors may not show it; delete it"
