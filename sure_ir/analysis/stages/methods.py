"""What every method of every target offers, and the choice among them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, ClassVar, Generic, Self, TypeVar, get_args, get_origin, get_type_hints

from xdsl.utils.hints import isa

from sure_ir.diagnostics import Location, SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Storage, System
from sure_ir.dialects.stage.model import Choice, Option

Context = TypeVar("Context")
Work = TypeVar("Work")


class UnsuitableError(Exception):
    """Why a method, or these numbers for it, cannot do some work: a clause in the user's own names."""


@dataclass(frozen=True)
class Visit:
    """When the points of one definition run, or those of them in `where`."""

    definition: int
    """Its position in the stage."""
    order: tuple[Affine, ...]
    """Forms of its indices. The points of all visits run in the lexicographic order of these."""
    parallel: tuple[int, ...] = ()
    """The positions in `order` that are threads or lanes, and so have no order."""
    where: Domain = Domain()  # noqa: RUF009
    reduction: ex.Reduce | None = None
    """An outermost reduction of the body, if this visit is of its steps. Then `order` and `where` may use
    its axis. The steps of any other reduction run at the point itself."""


@dataclass(frozen=True)
class Traversal:
    """The order and the storage of a method, in terms of the stage's own definitions."""

    visits: Sequence[Visit]
    storage: Sequence[Storage] = ()
    """One for each variable, with any folding as `mod` in its cell."""


@dataclass(frozen=True)
class Method(ABC, Generic[Context, Work]):
    """One way to do the work of a stage. The fields of a subclass are its numbers, as the IR shows them.

    A field is a bool, an int, a name, or a tuple of ints or names. One that is None is left out.
    """

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def candidates(cls, context: Context, work: Work) -> Iterable[tuple[Self, float]]:
        """Legal numbers, each with its modelled cycles. Raises `UnsuitableError` if there are none."""

    @abstractmethod
    def check(self, context: Context, work: Work) -> float:
        """The modelled cycles of numbers that a user wrote. Raises `UnsuitableError` if they are illegal."""

    @abstractmethod
    def emit(self, context: Context, work: Work) -> None:
        """Build the code, as the fields say."""

    def traversal(self, context: Context, work: Work) -> Traversal | System | None:
        """What `emit` does, for `--verify-lowering`. A general loop plan gives its planned system.

        None leaves the method unproved, and the pass then refuses it.
        """
        return None

    @property
    def choice(self) -> Choice:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return Choice(self.name, {name: value for name, value in values if value is not None})


@dataclass(frozen=True)
class Decision(Generic[Context, Work]):
    method: Method[Context, Work]
    cycles: float
    candidates: Sequence[tuple[Method[Context, Work], float]] = ()
    """All that were compared, fastest first."""
    refusals: Sequence[tuple[str, str]] = ()
    """Each method that does not apply, and why."""


def choose(
    methods: Sequence[type[Method[Context, Work]]], context: Context, work: Work
) -> Decision[Context, Work]:
    """The candidate of the fewest cycles, and of equals the first. One of `methods` must always apply."""
    candidates: list[tuple[Method[Context, Work], float]] = []
    refusals = []
    for method in methods:
        try:
            candidates += list(method.candidates(context, work))
        except UnsuitableError as reason:
            refusals.append((method.name, str(reason)))
    candidates.sort(key=lambda candidate: candidate[1])
    return Decision(*candidates[0], candidates, refusals)


def follow(
    methods: Sequence[type[Method[Context, Work]]],
    context: Context,
    work: Work,
    choice: Choice,
    location: Location | None,
) -> Decision[Context, Work]:
    """Check a choice that the IR holds. Numbers that it must have and lacks come from the best candidate."""
    by_name = {method.name: method for method in methods}
    if (method := by_name.get(choice.method)) is None:
        hint = suggest(choice.method, by_name) or f"this stage can take {', '.join(by_name)}"
        raise SureError(f"there is no method '{choice.method}' for this stage", location, hint)
    _check_options(method, choice.options, location)
    try:
        chosen = _completed(method, choice.options, context, work)
        return Decision(chosen, chosen.check(context, work))
    except UnsuitableError as reason:
        hint = "remove the method, and --select-methods chooses a legal one"
        raise SureError(f"the method '{choice.method}' is illegal here: {reason}", location, hint) from None


def _completed(
    method: type[Method[Context, Work]], options: Mapping[str, Option], context: Context, work: Work
) -> Method[Context, Work]:
    types = _option_types(method)
    absent = {name: None for name in types if name not in options}
    given: dict[str, Any] = dict(options)
    if all(type(None) in get_args(types[name]) for name in absent) and (options or not types):
        return method(**given, **absent)

    def distance(candidate: tuple[Method[Context, Work], float]) -> tuple[int, float]:
        return sum(getattr(candidate[0], name) != value for name, value in given.items()), candidate[1]

    nearest = min(method.candidates(context, work), key=distance, default=None)
    if nearest is None:
        raise UnsuitableError(f"it needs {', '.join(absent)}")
    return replace(nearest[0], **given)


@cache
def _option_types(method: type[Method[Any, Any]]) -> dict[str, Any]:
    hints = get_type_hints(method)
    return {field.name: hints[field.name] for field in fields(method)}


def _check_options(
    method: type[Method[Any, Any]], options: Mapping[str, Option], location: Location | None
) -> None:
    types = _option_types(method)
    for name, value in options.items():
        if name not in types:
            hint = f"its options are {', '.join(types)}" if types else "it takes none"
            raise SureError(f"the method '{method.name}' has no option '{name}'", location, hint)
        is_switch = bool in (types[name], *get_args(types[name]))
        if not isa(value, types[name]) or (isinstance(value, bool) and not is_switch):
            wanted = _described(types[name])
            raise SureError(f"the option '{name}' of '{method.name}' takes {wanted}", location)


def _described(option_type: Any) -> str:
    if get_origin(option_type) is tuple:
        return f"a list in square brackets, each entry {_described(get_args(option_type)[0])}"
    choices = [choice for choice in get_args(option_type) if choice is not type(None)]
    words = {bool: "true or false", int: "an integer", str: "a name"}
    return " or ".join(map(_described, choices)) or words.get(option_type, str(option_type))
