"""Random programs in the short form.

Given whole numbers they stay whole and small, so that a sum has the same bits in any order.
"""

from dataclasses import dataclass, field, replace

from fuzz.draft import Written

_EXTENTS = ("N", "N", "M", "M", "N+1", "3")
_LARGEST = 2**14
"""A value that might pass this is clamped, which keeps any sum of such values exact in f32."""
_INPUT_BOUND = 9
_LONGEST = 25


@dataclass
class _Tensor:
    name: str
    extents: tuple
    element: str = ""
    group: int = -1
    """Tensors of one group may read each other, a step back along their first index."""
    fill: int | None = None

    def declaration(self):
        fill = "" if self.fill is None else f" fill {self.fill}"
        return f"{self.element} {self.name}{''.join(f'[{n}]' for n in self.extents)}{fill}".strip()


@dataclass(frozen=True)
class _Scope:
    target: _Tensor
    extents: dict
    """Each index in reach, with the extent that it stays within; None for the index of a window."""
    step: str | None
    """The index along which the target recurs."""
    past: tuple = ()
    """The indices that are known to be less than `step`."""
    alone: dict = field(default_factory=dict)
    """The extents at which each index has stood alone as a subscript."""


def short_case(random):
    return _Generator(random).case()


class _Generator:
    def __init__(self, random):
        self.random = random
        self.element = random.choice(["f32", "f32", "f64", "i32", "i32"])
        narrow = ["", "", "", "i8", "i16"] if self.element == "i32" else [""]
        self.inputs = [
            _Tensor(name, self.shape(0 if n else 1), random.choice(narrow))
            for n, name in enumerate("ABC"[: random.randint(1, 3)])
        ]
        self.computed = []
        for name in "UVWY"[-random.randint(1, 4) :]:
            tensor, last = _Tensor(name, self.shape(0), group=len(self.computed)), self.computed[-1:]
            if last and last[0].extents and random.random() < 0.25:
                tensor = _Tensor(name, (last[0].extents[0], *self.shape(1)[1:]), group=last[0].group)
            self.computed.append(tensor)
        self.keys = _Tensor("Keys", ("N",), "i32")

    def shape(self, least_rank):
        rank = max(least_rank, self.random.choice([0, 1, 1, 1, 2, 2, 2, 2, 3]))
        return tuple(self.random.choice(_EXTENTS) for _ in range(rank))

    def case(self):
        random = self.random
        definitions = [line for tensor in self.computed for line in self.definitions(tensor)]
        random.shuffle(definitions)
        sizes = {"N": random.choice([1, 2, 4, 5, 7, 19, _LONGEST - 1]), "M": random.choice([1, 3, 5, 6, 18])}
        lines = [f"type {self.element};", " ".join(f"{name} = {size};" for name, size in sizes.items())]
        lines += [f"input {', '.join(tensor.declaration() for tensor in [*self.inputs, self.keys])};"]
        for tensor in random.sample(self.computed, len(self.computed)):
            role = "output" if tensor.name == "Y" or random.random() < 0.4 else "local"
            lines.append(f"{role} {tensor.declaration()};")
        symbolic = {name: size for name, size in sizes.items() if random.random() < 0.2}
        return Written("\n".join([*lines, *definitions, ""]), random.random() < 0.6, symbolic)

    def definitions(self, tensor):
        random, indices = self.random, list("ijl"[: len(tensor.extents)])
        cases = [(indices, "")]
        if indices and random.random() < 0.5:
            a, b = random.choice(indices), random.choice([*indices, "2", "M-2"])
            b = "1" if a == b else b
            edge = [
                random.choice(["0", f"{n}-1"]) if i == a else i
                for i, n in zip(indices, tensor.extents, strict=True)
            ]
            cases = random.choice(
                [
                    [(indices, f" where {a} < {b}"), (indices, f" where {a} >= {b}")],
                    [(indices, f" where {a} = {b}"), (indices, " otherwise")],
                    [(indices, f" where {a} < {b}"), (indices, f" where {a} > {b}"), (indices, " otherwise")],
                    [(indices, f" where {a} mod 2 = 1"), (indices, " otherwise")],
                    [(edge, ""), (indices, " otherwise")],
                ]
            )
        is_last = tensor.name == "Y" and tensor.group == len(self.computed) - 1
        for left, ending in cases:
            extents = {i: n for i, n in zip(left, tensor.extents, strict=True) if i in indices}
            text, bound = self.value(_Scope(tensor, extents, "i" if "i" in extents else None), 3)
            if bound > _INPUT_BOUND and not (is_last and "Y[" not in text and len(cases) == 1):
                text = _clamped(text, _INPUT_BOUND)
            yield f"{tensor.name}{''.join(f'[{subscript}]' for subscript in left)} = {text}{ending};"

    def value(self, scope, depth):
        """Its text, and a bound on its magnitude."""
        random, kind = self.random, self.random.random()
        if depth and kind < 0.4 and len(scope.extents) < 4:
            return self.reduction(scope, depth - 1)
        if not depth or kind < 0.6:
            return self.leaf(scope)
        (a, first), (b, second) = self.value(scope, depth - 1), self.value(scope, depth // 2)
        text, bound = random.choice(
            [
                (f"({a} + {b})", first + second),
                (f"({a} - {b})", first + second),
                *[(f"{a} * {b}", first * second)] * 2,
                (f"max({a}, {b})", max(first, second)),
                (f"select({a} > 0, {b}, 2)", max(second, 2)),
            ]
        )
        return (_clamped(text, _INPUT_BOUND), _INPUT_BOUND) if bound > _LARGEST else (text, bound)

    def leaf(self, scope):
        random, target = self.random, scope.target
        if random.random() < 0.1:
            return random.choice(["1", "3", *scope.extents]), _LONGEST
        readable = self.inputs + [t for t in self.computed if t.group < target.group]
        peers = [t for t in self.computed if t.group == target.group] if scope.step else []
        tensor = random.choice(peers if peers and random.random() < 0.3 else readable)
        subscripts = [self.subscript(scope, tensor, extent) for extent in tensor.extents]
        if tensor in peers:
            is_earlier = self.computed.index(tensor) < self.computed.index(target)
            subscripts[0] = random.choice([*scope.past * 3, "i-1", "i-1", "i-2", *["i"] * 3 * is_earlier])
            if tensor is target and "j" in scope.extents and random.random() < 0.3:
                subscripts[:2] = ["i", "j-1"]
            if any("-" in subscript for subscript in subscripts):
                self.give_fill(tensor)
        for subscript, extent in zip(subscripts, tensor.extents, strict=True):
            scope.alone.setdefault(subscript, set()).add(extent)
        return tensor.name + "".join(f"[{subscript}]" for subscript in subscripts), _INPUT_BOUND

    def subscript(self, scope, tensor, extent):
        random = self.random
        fitting = [index for index, own in scope.extents.items() if own == extent]
        if fitting and random.random() < 0.75:
            return fitting[-1] if random.random() < 0.5 else random.choice(fitting)
        if not scope.extents:
            return random.choice(["0", f"{extent}-1"])
        a, b = random.choice(list(scope.extents)), list(scope.extents)[-1]
        inside = [f"min({a}+1, {extent}-1)", f"({a}+1) mod ({extent})", "0", f"{extent}-1"]
        if random.random() < 0.25:
            return random.choice(inside)
        self.give_fill(tensor)
        from_data = [f"Keys[min({a}, N-1)]"] * (tensor in self.inputs)
        return random.choice(
            [*[f"{a}+{b}"] * 3, f"{a}-{b}", f"{a}-1", f"{a}+1", f"2*{a}+{b}", f"{a} div 2", *from_data]
        )

    def give_fill(self, tensor):
        tensor.fill = self.random.choice([0, 0, 1, -2]) if tensor.fill is None else tensor.fill

    def reduction(self, scope, depth):
        random = self.random
        operator = random.choice(["sum"] * 6 + ["max", "max", "min", "prod", "argmax", "argmin"])
        count = 1 if operator.startswith("arg") or random.random() < 0.75 else 2
        axes = [name for name in "kpqrs" if name not in scope.extents][:count]
        extents, past, narrowing = dict(scope.extents), scope.past, []
        for axis in axes:
            other = random.choice(list(extents) or ["2"])
            extents[axis] = random.choice([*(n for n in extents.values() if n), *_EXTENTS[:4], None])
            conditions = [f"{axis} < {other}", f"{axis} <= {other}", f"{axis} > {other}", f"{axis} mod 2 = 0"]
            conditions += [
                f"{other}-{random.choice([2, 17])} <= {axis} <= {other}",
                f"{axis} div 2 = {other}",
            ]
            condition = random.choice([*conditions, *conditions[:3], *[""] * 7])
            if condition == f"{axis} < {scope.step}" and extents[axis] == scope.extents[scope.step]:
                past += (axis,)
            narrowing.append(condition)
        # A term in the new indices alone is what neighbouring results can share.
        visible = {axis: extents[axis] for axis in axes} if random.random() < 0.3 else extents
        inner = replace(
            scope, extents=visible, past=past, step=scope.step if past or visible is extents else None
        )
        term, bound = self.value(inner, min(depth, 1)) if visible is extents else self.leaf(inner)
        constraints = []
        for axis, condition in zip(axes, narrowing, strict=True):
            is_inferred = scope.alone.pop(axis, None) == {extents[axis]} and not condition
            window = random.choice([2, 3, 17])
            constraints += [] if is_inferred else [f"0 <= {axis} < {extents[axis] or window}"]
            constraints += [condition] * bool(condition)
        limit = 1 if operator == "prod" else _LARGEST // _LONGEST**count
        term, bound = (_clamped(term, limit), limit) if bound > limit else (term, bound)
        head = ", ".join(axes) + (" | " + ", ".join(constraints) if constraints else "")
        text = f"{operator}({head} : {term})"
        if operator in ("max", "min"):
            # Over no terms these give a value that no bound holds.
            return _clamped(text, _INPUT_BOUND), _INPUT_BOUND
        return text, {"sum": bound * _LONGEST**count, "prod": 1}.get(operator, _LONGEST)


def _clamped(text, bound):
    return f"max(-{bound}, min({bound}, {text}))"
