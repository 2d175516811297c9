"""What the `sure` ops say, as plain immutable data.

A pass reads a `System` from its op, transforms it and writes it back, so the IR stays the only
thing that passes share.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.expressions import Expr, substitute

Kind = Literal["equation", "input", "output"]


@dataclass(frozen=True)
class Tensor:
    name: str
    element: str
    extents: tuple[Affine, ...]
    fill: float | None = None
    """What a read outside the extents gives."""
    zeroed: bool = False
    """Whether the elements of this output that no face writes become 0, or keep their value."""
    location: Location | None = field(default=None, compare=False)
    """Where the short form declares it."""


@dataclass(frozen=True)
class Definition:
    """An equation, an input face or an output face: `body` gives `target` at each point of `domain`."""

    kind: Kind
    target: str
    indices: tuple[str, ...]
    domain: Domain
    """For an equation outside the lean form this is only its restriction: see `System.domain_of`."""
    body: Expr
    subscripts: tuple[Affine, ...] = ()
    """The element that an output writes."""
    plane: Constraint | None = None
    """A face's equality as written, which `domain` does not repeat. A region has none."""
    time: tuple[Affine, ...] | None = None
    """When each point fires, from `--assign-schedule`."""
    order: tuple[Affine, ...] | None = None
    """Where each point stands in the loops, from `--plan-loops`: they run in lexicographic order."""
    parallel: tuple[int, ...] = ()
    """The positions in `order` whose iterations may run in any order."""
    location: Location | None = field(default=None, compare=False)
    otherwise: bool = False
    """In the short form: it takes only the elements that the tensor's other definitions leave."""

    @property
    def is_output(self) -> bool:
        return self.kind == "output"

    def at(self, point: Iterable[Affine]) -> dict[str, Affine]:
        """The substitution that puts `point` in place of the indices."""
        return dict(zip(self.indices, point, strict=True))

    def substitute(self, values: Mapping[str, Affine]) -> Definition:
        def each(forms: tuple[Affine, ...]) -> tuple[Affine, ...]:
            return tuple(form.substitute(values) for form in forms)

        return replace(
            self,
            domain=self.domain.substitute(values),
            body=substitute(self.body, values),
            subscripts=each(self.subscripts),
            plane=self.plane and self.plane.substitute(values),
            time=self.time and each(self.time),
            order=self.order and each(self.order),
        )


@dataclass(frozen=True)
class Storage:
    """Where a variable is kept: at `cell` of the output `tensor`, or of its own buffer of `extents`."""

    variable: str
    indices: tuple[str, ...]
    cell: tuple[Affine, ...]
    extents: tuple[Affine, ...] = ()
    tensor: str | None = None

    def cell_at(self, point: Iterable[Affine]) -> tuple[Affine, ...]:
        values = dict(zip(self.indices, point, strict=True))
        return tuple(form.substitute(values) for form in self.cell)


@dataclass(frozen=True)
class ShortForm:
    """What only a system in the short form declares."""

    element: str
    """The `type` of the program."""
    locals: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class System:
    """In the lean form every definition carries its whole domain and its own indices, the definitions
    of a variable are disjoint, no two points write one element, and the only parameters are symbolic.

    The short form has no variables. Every definition is of the kind `output`, and gives elements of an
    output or a local, within its extents. A `Read` of either gives the value so defined.
    """

    indices: tuple[str, ...]
    parameters: Mapping[str, int | None]
    """Each size parameter, with its value, or None if it is symbolic."""
    domain: Domain | None
    """None in the lean form and in the short form."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    definitions: tuple[Definition, ...]
    name: str | None = None
    tau: tuple[int, ...] | None = None
    data: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Test data for inputs: row-major, or one number to fill with."""
    storage: tuple[Storage, ...] = ()
    location: Location | None = field(default=None, compare=False)
    ordered: bool = True
    """If false, the chains of sums stand for sums that fix no order, as those of `einsum` do."""
    short: ShortForm | None = None
    typical: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The values at which to weigh costs, for some of the symbolic parameters."""

    @property
    def is_lean(self) -> bool:
        return self.domain is None and self.short is None

    @property
    def is_short(self) -> bool:
        return self.short is not None

    @property
    def is_scheduled(self) -> bool:
        return any(definition.time is not None for definition in self.definitions)

    @property
    def is_planned(self) -> bool:
        return any(definition.order is not None for definition in self.definitions)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.parameters.items() if value is None)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.inputs + self.outputs}

    @cached_property
    def declared(self) -> dict[str, Tensor]:
        """The tensors, and the locals of the short form."""
        return self.tensors | {tensor.name: tensor for tensor in (self.short.locals if self.short else ())}

    @cached_property
    def variables(self) -> dict[str, list[Definition]]:
        """The equations and input faces of each variable."""
        variables: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            if not definition.is_output:
                variables.setdefault(definition.target, []).append(definition)
        return variables

    def of_kind(self, kind: Kind) -> list[Definition]:
        return [definition for definition in self.definitions if definition.kind == kind]

    def domain_of(self, definition: Definition) -> Domain:
        """All the constraints on the points of `definition`."""
        if self.short is not None:
            return (
                Domain.box(definition.subscripts, self.declared[definition.target].extents)
                & definition.domain
            )
        if definition.plane:
            return definition.domain & Domain.where(definition.plane)
        if definition.kind == "equation" and self.domain is not None:
            return self.domain & definition.domain
        return definition.domain

    def with_definitions(self, definitions: Iterable[Definition]) -> System:
        """The system with other definitions, and without the loop plan that this outdates."""
        unplanned = (replace(d, order=None, parallel=()) if d.order is not None else d for d in definitions)
        return replace(self, definitions=tuple(unplanned), storage=())

    def specialized(self, sizes: Mapping[str, int] | None = None) -> System:
        """Put in the values of the parameters, and of the symbolic ones among `sizes`."""
        known = {name: (sizes or {}).get(name, value) for name, value in self.parameters.items()}
        values = {name: Affine.of(value) for name, value in known.items() if value is not None}
        if not values:
            return self
        return replace(
            self.substitute(values), parameters={name: None for name in known if name not in values}
        )

    def substitute(self, values: Mapping[str, Affine]) -> System:
        """Put `values` in the place of parameters. The caller says which parameters then remain."""

        def each(forms: tuple[Affine, ...]) -> tuple[Affine, ...]:
            return tuple(form.substitute(values) for form in forms)

        def sized(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(replace(tensor, extents=each(tensor.extents)) for tensor in tensors)

        return replace(
            self,
            domain=self.domain and self.domain.substitute(values),
            inputs=sized(self.inputs),
            outputs=sized(self.outputs),
            short=self.short and replace(self.short, locals=sized(self.short.locals)),
            definitions=tuple(definition.substitute(values) for definition in self.definitions),
            storage=tuple(replace(s, cell=each(s.cell), extents=each(s.extents)) for s in self.storage),
        )


@dataclass(frozen=True)
class Function:
    """Systems that run in order, chained through tensors of the same name.

    A tensor that is neither among `inputs` nor among `outputs` is internal.
    """

    name: str
    systems: tuple[System, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    symbols: tuple[str, ...] = ()
    keeps_parameters: bool = field(default=False, compare=False)
    """Known to mean the same as its source at other values of the parameters, since none was frozen."""
    constants: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The inputs that callers need not pass, each with a buffer of its elements, row-major."""

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Each tensor as its first system declares it, with the values of the parameters put in."""
        tensors: dict[str, Tensor] = {}
        for system in self.systems:
            for name, tensor in replace(system, definitions=()).specialized().tensors.items():
                tensors.setdefault(name, tensor)
        return tensors

    @property
    def data(self) -> dict[str, tuple[float, ...]]:
        return {name: values for system in self.systems for name, values in system.data.items()}

    def specialized(self, sizes: Mapping[str, int]) -> Function:
        """With `sizes` in the place of all the symbolic ones."""
        return replace(self, systems=tuple(system.specialized(sizes) for system in self.systems), symbols=())
