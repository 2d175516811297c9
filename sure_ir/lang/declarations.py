"""What both forms of the language declare alike: types, tensors, constraints, `tau` and data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from sure_ir import limits
from sure_ir.diagnostics import Location, SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.dialects.model import Tensor
from sure_ir.lang import syntax
from sure_ir.lang.index_lists import check_index_lists
from sure_ir.lang.lexer import ELEMENTS
from sure_ir.lang.parameters import Parameters, check_divisions
from sure_ir.lang.subscripts import Subscripts

_ANYWHERE = Domain()


def named_twice(header: syntax.TensorHeader) -> SureError:
    return SureError(
        f"the name '{header.name}' is declared twice",
        header.location,
        "a tensor without extents needs a name that no parameter or index has",
    )


def check_rank(tensor: Tensor, count: int, location: Location) -> None:
    if count != (rank := len(tensor.extents)):
        raise SureError(
            f"'{tensor.name}' takes {rank} subscript(s), not {count}",
            location,
            None if rank else f"declare its extents, as in {tensor.name}{'[N]' * count}",
        )


class Declarations:
    def __init__(self, file: syntax.File, parameters: Parameters, element: str) -> None:
        self._file = file
        self.parameters = parameters
        self.element = element = ELEMENTS.get(element, element)
        self.working = self.real = ex.computed_as(element)
        """The type of the program's arithmetic, and that of its fractions."""
        if not ex.is_float(element):
            floats = {h.element for h in file.headers() if h.element and ex.is_float(h.element)}
            self.real = "f32" if floats and "f64" not in floats else "f64"

    def tensor(self, header: syntax.TensorHeader) -> Tensor:
        if len(header.extents) > limits.RANK:
            raise SureError(f"a tensor may have at most {limits.RANK} extents", header.location)
        if not header.extents and header.name in self.parameters:
            raise named_twice(header)
        element = ELEMENTS.get(header.element or "", header.element or self.element)
        fill = None if header.fill is None else self._element(header.fill, element)
        if fill is not None and not ex.is_float(element) and not ex.holds_integer(element, fill):
            wanted = "0 or 1" if element == "i1" else f"an {element}".replace("an u", "a u")
            raise SureError(f"the fill of '{header.name}' must be {wanted}, not {fill}", header.location)
        return Tensor(header.name, element, tuple(map(self.parameters.affine, header.extents)), fill)

    def data(self, name: str, inputs: Iterable[Tensor]) -> tuple[float, ...]:
        data, tensors = self._file.data[name], {tensor.name: tensor for tensor in inputs}
        if name not in tensors:
            raise SureError(
                f"there is data for '{name}', but no such input", data.location, suggest(name, tensors)
            )
        values = tuple(self._element(value, tensors[name].element) for value in data.values)
        if data.is_list and len(values) == 1 and self._size(tensors[name]) > 1:
            # One number alone would mean a fill; no values at all fit no better, and say so when used.
            return ()
        return values

    def _size(self, tensor: Tensor) -> int:
        sizes = {
            n: self.parameters.number(syntax.Name(node.location, n))
            for n, node in self._file.parameters.items()
        }
        return math.prod(extent.evaluate(sizes) for extent in tensor.extents)

    def _element(self, node: syntax.Node, element: str) -> float:
        """An i64 is kept as an integer, since a float would round it."""
        number = self.real_number(node)
        exact = self.parameters.number(node) if element == "i64" else number
        return int(exact) if element == "i64" and ex.holds_integer(element, exact) else number

    def real_number(self, node: syntax.Node) -> float:
        if isinstance(node, syntax.Negation):
            return -self.real_number(node.operand)
        return float(self.parameters.fixed_number(node, "is part of a constant"))

    def tau(self, given: Sequence[syntax.Tau], rank: int | None = None) -> tuple[int, ...] | None:
        if len(given) > 1:
            raise SureError("tau is declared twice", given[1].location)
        if not given:
            return None
        (tau,) = given
        if rank not in (None, len(tau.entries)):
            raise SureError(
                f"tau needs {rank} entries, one for each index, not {len(tau.entries)}", tau.location
            )
        entries = [self.parameters.number(entry) for entry in tau.entries]
        if not all(isinstance(entry, int) and abs(entry) <= limits.COEFFICIENT for entry in entries):
            raise SureError("the entries of tau must be integers, of at most 2^31", tau.location)
        return tuple(map(int, entries))

    def constraints(
        self, written: Sequence[syntax.Comparison], indices: tuple[str, ...], within: Domain = _ANYWHERE
    ) -> list[Constraint]:
        """`within` holds whatever else is known to bound the indices."""
        constraints_of = Subscripts(self.parameters, indices).constraints
        constraints = [constraint for comparison in written for constraint in constraints_of(comparison)]
        if written:
            check_divisions((constraint.value for constraint in constraints), written[0])
            check_index_lists(written, constraints_of, indices, within, self.parameters)
        return constraints
