"""Writes LLVM IR as text. Every operation works alike on scalars and on vectors.

`llvmlite.ir` cannot spell splats, masked accesses, vector intrinsics or loop hints without help, and is
several times slower on large unrolled bodies.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sure_ir.machines.cpu import CpuTarget

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    lanes: int | None = None

    def __str__(self) -> str:
        return self.element if self.lanes is None else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def element_bits(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def byte_count(self) -> int:
        return -(-self.element_bits // 8) * (self.lanes or 1)

    @property
    def scalar(self) -> Type:
        return Type(self.element)

    @property
    def suffix(self) -> str:
        """How the type appears in the name of an intrinsic."""
        element = f"f{self.element_bits}" if self.is_float else self.element
        return element if self.lanes is None else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        """The same shape with other elements."""
        return Type(element, self.lanes)


VOID, POINTER, I1, I32, I64 = map(Type, ("void", "ptr", "i1", "i32", "i64"))


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")


def constant(type_: Type, number: float) -> Value:
    """`number` in every lane."""
    if type_.element == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    text = "0x" + struct.pack(">d", number).hex() if type_.is_float else str(int(number))
    return Value(type_, text if type_.lanes is None else f"splat ({type_.element} {text})")


def vector_constant(element: Type, numbers: Iterable[float]) -> Value:
    lanes = [constant(element, number) for number in numbers]
    return Value(Type(element.element, len(lanes)), f"<{listed(lanes)}>")


def poison(type_: Type) -> Value:
    return Value(type_, "poison")


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


class Module:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self._metadata: list[str] = []

    def helper(
        self, name: str, operands: Sequence[Type], build: Callable[..., Value], attributes: str
    ) -> None:
        """Define `name`, unless it exists, to return `build(function, *parameters)`."""
        if name not in self.definitions:
            function = Function(self, name)
            result = build(function, *(function.parameter(type_) for type_ in operands))
            function.finish(result, attributes=attributes)

    def metadata(self, contents: str) -> str:
        node = f"!{len(self._metadata)}"
        self._metadata.append(f"{node} = !{{{contents}}}")
        return node

    def loop_metadata(self, hints: Iterable[str]) -> str:
        return self.metadata(listed([f"!{len(self._metadata)}", *(f"!{{{hint}}}" for hint in hints)]))

    def __str__(self) -> str:
        target = self.target
        attributes = (
            f'nounwind "target-cpu"="{target.cpu}" "target-features"="{target.features}" '
            f'"prefer-vector-width"="{8 * target.vector_bytes}"'
        )
        declared = (text for name, text in self.declarations.items() if name not in self.definitions)
        parts = [
            *self.definitions.values(),
            *declared,
            f"attributes #0 = {{ {attributes} }}",
            *self._metadata,
        ]
        return "\n".join(parts) + "\n"


class Function:
    """A function being written. Instructions are added to the end of its current block."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self.block = "entry"
        self._parameters: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def parameter(self, type_: Type, attributes: str = "") -> Value:
        value = Value(type_, "%" + self.fresh("arg"))
        self._parameters.append(f"{type_} {attributes} {value.name}")
        return value

    def finish(self, result: Value | None = None, linkage: str = "internal", attributes: str = "") -> None:
        self.do(f"ret {result or VOID}")
        head = f"define {linkage} {result.type if result else VOID} @{self.name}({listed(self._parameters)})"
        lines = [f"{head} {attributes} #0 {{", "entry:", *self._entry, *self._lines, "}\n"]
        self.module.definitions[self.name] = "\n".join(lines)

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, type_: Type, instruction: str) -> Value:
        value = Value(type_, "%" + self.fresh())
        self._lines.append(f"  {value.name} = {instruction}")
        return value

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Place the enclosed instructions, which must not branch, before all others."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def alloca(self, byte_count: int, alignment: int = 8) -> Value:
        with self.at_entry():
            return self.emit(POINTER, f"alloca [{byte_count} x i8], align {alignment}")

    # Arithmetic. A number as the second operand stands for a constant of the first one's type.

    def binary(self, opcode: str, left: Value, right: Value | float) -> Value:
        return self.emit(left.type, f"{opcode} {left}, {_like(left, right).name}")

    def compare(self, predicate: str, left: Value, right: Value | float) -> Value:
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.emit(left.type.of("i1"), f"{opcode} {predicate} {left}, {_like(left, right).name}")

    def select(self, condition: Value, chosen: Value, otherwise: Value | float) -> Value:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {_like(chosen, otherwise)}")

    def cast(self, opcode: str, value: Value, element: str) -> Value:
        type_ = value.type.of(element)
        return value if type_ == value.type else self.emit(type_, f"{opcode} {value} to {type_}")

    def bits(self, value: Value) -> Value:
        return self.cast("bitcast", value, f"i{value.type.element_bits}")

    def call(self, result: Type, name: str, *operands: Value, flags: str = "", attributes: str = "") -> Value:
        """Call a function, declaring it with `attributes` if nothing has declared it yet."""
        if name not in self.module.declarations:
            types = listed(operand.type for operand in operands)
            self.module.declarations[name] = f"declare {result} @{name}({types}) nounwind {attributes}"
        instruction = f"call {flags} {result} @{name}({listed(operands)})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return poison(VOID)

    def intrinsic(self, name: str, first: Value, *others: Value | float, flags: str = "") -> Value:
        """An intrinsic whose result has the type of its first operand."""
        operands = (_like(first, other) for other in others)
        return self.call(first.type, f"llvm.{name}.{first.type.suffix}", first, *operands, flags=flags)

    # Lanes.

    def extract(self, vector: Value, lane: Value | int) -> Value:
        return self.emit(vector.type.scalar, f"extractelement {vector}, {_like(poison(I64), lane)}")

    def insert(self, vector: Value, element: Value, lane: Value | int) -> Value:
        return self.emit(vector.type, f"insertelement {vector}, {element}, {_like(poison(I64), lane)}")

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        """Lanes of the two vectors laid end to end. A negative lane is undefined."""
        mask = listed(f"i32 {lane if lane >= 0 else 'poison'}" for lane in lanes)
        type_ = Type(first.type.element, len(lanes))
        return self.emit(type_, f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{mask}>")

    def splat(self, value: Value, lanes: int) -> Value:
        empty = poison(Type(value.type.element, lanes))
        return self.shuffle(self.insert(empty, value, 0), empty, [0] * lanes)

    # Memory.

    def offset(self, pointer: Value, byte_count: int) -> Value:
        return self.emit(POINTER, f"getelementptr i8, {pointer}, i64 {byte_count}")

    def load(self, type_: Type, pointer: Value, alignment: int = 8) -> Value:
        return self.emit(type_, f"load {type_}, {pointer}, align {alignment}")

    def store(self, value: Value, pointer: Value, alignment: int = 8) -> None:
        self.do(f"store {value}, {pointer}, align {alignment}")

    # Control flow.

    def begin(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self.block = block

    def jump(self, block: str) -> None:
        self.do(f"br label %{block}")

    def leave_if(self, condition: Value, block: str) -> None:
        """Go to `block` if the condition holds, which is rare."""
        onward = self.fresh("onward")
        rare = self.intrinsic("expect", condition, 0)
        self.do(f"br {rare}, label %{block}, label %{onward}")
        self.begin(onward)

    def choose(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """An if-else that gives the values of the branch taken."""
        blocks, join = (self.fresh("then"), self.fresh("else")), self.fresh("join")
        self.do(f"br {condition}, label %{blocks[0]}, label %{blocks[1]}")
        results, ends = [], []
        for block, build in zip(blocks, (then, otherwise), strict=True):
            self.begin(block)
            results.append(build())
            ends.append(self.block)
            self.jump(join)
        self.begin(join)
        return [self.emit(a.type, _phi(a, ends[0], b, ends[1])) for a, b in zip(*results, strict=True)]

    def loop(
        self,
        bounds: Sequence[Value],
        initial: Sequence[Value],
        body: Callable[[Sequence[Value]], Sequence[Value]],
        hints: Sequence[str] = (),
    ) -> list[Value]:
        """`bounds` are lower, upper and step. `body` takes the index and carried values, and gives those."""
        lower, upper, step = bounds
        before, head, inside, after = self.block, self.fresh("for"), self.fresh("body"), self.fresh("done")
        self.jump(head)
        self.begin(head)
        phi_position = len(self._lines)
        starts = [lower, *initial]
        current = [Value(start.type, "%" + self.fresh()) for start in starts]
        self.do(f"br {self.compare('slt', current[0], upper)}, label %{inside}, label %{after}")
        self.begin(inside)
        carried = body(current)
        following = [self.binary("add nsw", current[0], step), *carried]
        metadata = f", !llvm.loop {self.module.loop_metadata(hints)}" if hints else ""
        self.do(f"br label %{head}{metadata}")
        self._lines[phi_position:phi_position] = [
            f"  {value.name} = {_phi(start, before, update, self.block)}"
            for value, start, update in zip(current, starts, following, strict=True)
        ]
        self.begin(after)
        return current[1:]


def _like(model: Value, operand: Value | float) -> Value:
    return operand if isinstance(operand, Value) else constant(model.type, operand)


def _phi(first: Value, first_block: str, second: Value, second_block: str) -> str:
    return f"phi {first.type} [{first.name}, %{first_block}], [{second.name}, %{second_block}]"
