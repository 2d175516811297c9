"""The pieces of custom syntax that the ops share: names, affine expressions and constraints."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from xdsl.ir import Attribute
from xdsl.parser import Parser

from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.builtin import Scope, is_beyond_f64
from sure_ir.dialects.constraints import compare, comparisons, spell

T = TypeVar("T")

# An op is parsed before its parent exists, so the parent leaves the names in reach here.
_parsing_scope: ContextVar[Scope | None] = ContextVar("parsing_scope", default=None)


@contextmanager
def names_in_reach(scope: Scope) -> Iterator[None]:
    token = _parsing_scope.set(scope)
    try:
        yield
    finally:
        _parsing_scope.reset(token)


def current_scope(parser: Parser) -> Scope:
    return _parsing_scope.get() or parser.raise_error("this op belongs inside a sure.system")


def format_form(form: Affine) -> str:
    return form.format(div="floordiv", times=" * ")


def format_forms(forms: Iterable[Affine], brackets: str = "()") -> str:
    return brackets[0] + ", ".join(map(format_form, forms)) + brackets[1]


def format_conjunction(constraints: Conjunction, scope: Scope) -> str:
    return "(" + ", ".join(spell(c, format_form, "==") for c in comparisons(constraints, scope.dims)) + ")"


def format_domain(domain: Domain, scope: Scope) -> str:
    return " or ".join(format_conjunction(piece, scope) for piece in domain.pieces) or "(0 >= 1)"


def format_number(value: float) -> str:
    """As Python spells it, but whole numbers have no point, and MLIR's lexer wants one before an exponent."""
    return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value).removesuffix(".0"))


def parse_number(parser: Parser) -> float:
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    word = parser.parse_optional_keyword_in(("inf", "nan"))
    number = word or parser.parse_number()
    is_exact = isinstance(number, int) and is_beyond_f64(sign * number)
    return sign * (int(number) if is_exact else float(str(number)))


def parse_list(parser: Parser, item: Callable[[], T], brackets: str = "()") -> tuple[T, ...]:
    delimiter = Parser.Delimiter.PAREN if brackets == "()" else Parser.Delimiter.SQUARE
    return tuple(parser.parse_comma_separated_list(delimiter, item))


def parse_names(parser: Parser) -> tuple[str, ...]:
    return parse_list(parser, parser.parse_identifier)


def parse_integer(parser: Parser) -> int:
    position = parser.pos
    value = parser.parse_integer(allow_boolean=False)
    return value if abs(value) < 2**63 else parser.raise_error("this integer needs over 64 bits", position)


def parse_forms(parser: Parser, scope: Scope, brackets: str = "()") -> tuple[Affine, ...]:
    return parse_list(parser, lambda: parse_form(parser, scope), brackets)


def parse_form(parser: Parser, scope: Scope) -> Affine:
    total = _parse_term(parser, scope)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total += _parse_term(parser, scope) * (1 if sign == "+" else -1)
    return total


def _parse_term(parser: Parser, scope: Scope) -> Affine:
    left = _parse_factor(parser, scope)
    while operator := parser.parse_optional_punctuation("*") or parser.parse_optional_keyword_in(
        ("floordiv", "mod")
    ):
        position = parser.pos
        right = _parse_factor(parser, scope)
        if operator == "*" and (left.is_constant or right.is_constant):
            left = right * left.constant if left.is_constant else left * right.constant
        elif operator == "*" or not right.is_constant or right.constant < 1:
            parser.raise_error("not affine: factors must be constant, and divisors positive", position)
        else:
            left = left % right.constant if operator == "mod" else left // right.constant
    return left


def _parse_factor(parser: Parser, scope: Scope) -> Affine:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser, scope)
    if parser.parse_optional_punctuation("("):
        inner = parse_form(parser, scope)
        parser.parse_punctuation(")")
        return inner
    position = parser.pos
    name = parser.parse_optional_identifier()
    if name is None:
        return Affine.of(parse_integer(parser))
    if name not in scope.dims and name not in scope.symbols:
        parser.raise_error(f"'{name}' is neither an index nor a parameter here", position)
    return Affine.of(name)


def parse_conjunction(parser: Parser, scope: Scope) -> Conjunction:
    chains = parse_list(parser, lambda: _parse_chain(parser, scope))
    return tuple(constraint for chain in chains for constraint in chain)


def parse_domain(parser: Parser, scope: Scope) -> Domain:
    pieces = [parse_conjunction(parser, scope)]
    while parser.parse_optional_keyword("or"):
        pieces.append(parse_conjunction(parser, scope))
    return Domain(tuple(pieces))


def _parse_chain(parser: Parser, scope: Scope) -> list[Constraint]:
    constraints = []
    left = parse_form(parser, scope)
    while operator := next((sign for sign in "<>=" if parser.parse_optional_characters(sign)), None):
        operator += parser.parse_optional_punctuation("=") or ""
        right = parse_form(parser, scope)
        constraints.append(compare(left, operator, right))
        left = right
    return constraints or parser.raise_error("expected a comparison")


def parse_attributes(parser: Parser) -> dict[str, Attribute]:
    attributes = parser.parse_optional_attr_dict_with_keyword()
    return dict(attributes.data) if attributes else {}
