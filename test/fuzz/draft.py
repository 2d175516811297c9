"""One system as it is being written. It is valid because its inputs cover whatever its taps can reach."""

from dataclasses import dataclass, field

from fuzz.space import ZERO, spell


@dataclass
class Written:
    """A program of which only the text is known."""

    text: str
    is_smooth: bool = True
    sizes: dict = field(default_factory=dict)


@dataclass
class Equation:
    variable: str
    condition: str
    value: str


@dataclass
class Tensors:
    """What the systems of one program share."""

    element: str
    is_smooth: bool
    """Whether rounding errors stay small, so that routes which regroup sums can be compared."""
    is_mixed: bool = False
    """Whether there are integers of every width, lookups, and subscripts that are not affine."""
    count: int = 0
    readable: list = field(default_factory=list)
    """The name and rank of each tensor that has a fill, which makes any read of it valid."""

    def header(self, random, letter, extents, fill):
        self.count += 1
        name = f"{letter}{self.count}"
        others = ["f32", "f16", "bf16", "f64"] + ([] if self.is_smooth else ["i32"])
        element = random.choice(others) if random.random() < 0.08 else ""
        if self.is_mixed and random.random() < 0.6:
            element = random.choice(
                ["i8", "i16", "i32", "i64"] + (["u8", "bool"] if fill in (None, 0) else [])
            )
        if letter == "Y" and self.is_smooth:
            element = ""
        shape = "".join(f"[{spell(extent)}]" for extent in extents)
        return name, f"{element} {name}{shape}{'' if fill is None else f' fill {fill}'}".strip()


class Draft:
    def __init__(self, random, space, tensors):
        self.random, self.space, self.tensors = random, space, tensors
        self.domain = space.within(space.box)
        self.equations, self.inputs, self.outputs = [], [], []
        self.reach = {}
        """For each variable, a box around every point of it that is read."""
        self.seeds = {}
        """The variables that are likely to start from a constant."""
        self._partial = set()

    def variable(self, letter):
        name = f"{letter}{len(self.reach)}"
        self.reach[name] = self.space.box
        self._partial.add(name)
        return name

    def tap(self, variable, point=None):
        space, point = self.space, point or self.space.axes
        self.reach[variable] = space.hull(self.reach[variable], [space.extremes(form) for form in point])
        return space.tap(variable, point)

    def define(self, variable, value, forms=(), zeros=()):
        self.equations.append(Equation(variable, self.space.conditions(forms, zeros), value))
        if not (forms or zeros or self.space.cuts):
            self._partial.discard(variable)

    def feed(self):
        """Give each variable its inputs: one halo, in one piece or two, or a face for each side."""
        space, random = self.space, self.random
        for variable, reach in self.reach.items():
            if variable not in self._partial and random.random() < 0.8:
                self._feed_sides(variable, reach)
            elif random.random() < 0.15:
                side = self.half()
                self._input(variable, reach, [side])
                self._input(variable, reach, [-side - 1])
            else:
                self._input(variable, reach)
        self.domain += space.cuts

    def _feed_sides(self, variable, reach):
        box = list(reach)
        for n, ((low, high), (first, last)) in enumerate(zip(reach, self.space.box, strict=True)):
            for side, is_needed in (((low, first - 1), low != first), ((last + 1, high), high != last)):
                if is_needed:
                    self._input(
                        variable, [*box[:n], side, *box[n + 1 :]], plane=n if side[0] == side[1] else None
                    )
            box[n] = first, last

    def _input(self, variable, box, more=(), plane=None):
        space, random = self.space, self.random
        header, value = "", self.seeds.get(variable)
        if value is None or random.random() < 0.25:
            header, value = self._read(box)
            value = random.choice([value] * 8 + [f"-{value}", f"2 * {value} - 1"])
        zeros = [] if plane is None else [space.axes[plane] - box[plane][0]]
        points = space.points([*space.within(box, [plane]), *more], zeros)
        kind = f"{header} {'' if zeros else 'region'}".strip()
        self.inputs.append(f"input {kind} {points} : {variable}({space.own}) = {value};")

    def half(self):
        """A condition that cuts the box somewhere."""
        space, random = self.space, self.random
        a, b = (random.randrange(space.rank) for _ in "ab")
        x, y, shift = space.axes[a], space.axes[b], random.randint(-2, 2)
        if a == b:
            return random.choice(
                [x - 1, x - 3, space.sizes[a] - 2 - x, x * 2 - space.sizes[a], -(x % 2), x % 3 - 1]
            )
        return random.choice(
            [x - y, x - y - 1, x * 2 - y * 3 + shift, x + y - space.sizes[a], x * 2 - y + shift]
        )

    def _read(self, box):
        """A header, unless the tensor has one, and a read that is valid all over `box`."""
        space, random = self.space, self.random
        moving = [axis for axis, (low, high) in zip(space.axes, box, strict=True) if low != high]
        if self.tensors.readable and random.random() < 0.5:
            name, rank = random.choice(self.tensors.readable)
            forms = [random.choice(moving or [ZERO]) + random.choice([0, 0, -1]) for _ in range(rank)]
            return "", name + "".join(f"[{self._bent(form)}]" for form in forms)
        if len(moving) > 2 or random.random() < 0.2:
            moving = [axis for axis in moving if random.random() < 0.75]
        forms, extents = self.layout(moving, box)
        fill = None
        if random.random() < 0.2:
            fill, n = random.choice([0, 0, 2, -1]), random.randrange(len(forms))
            forms[n] -= random.randint(0, 2)
            if random.random() < 0.2:
                forms[n] = random.choice([forms[n] // 2, forms[n] % 3])
        name, header = self.tensors.header(random, "X", extents, fill)
        if fill is not None and random.random() < 0.3:
            self.tensors.readable.append((name, len(forms)))
        return header, name + (
            self.subscripts(forms) if fill is None else "".join(f"[{self._bent(f)}]" for f in forms)
        )

    def _bent(self, form):
        """A subscript of a tensor with a fill, which may be clamped, mirrored or wrapped."""
        text, size = self.space.form(form), spell(self.random.choice(self.space.sizes))
        if not self.tensors.is_mixed or self.random.random() < 0.4:
            return text
        return self.random.choice(
            [f"max({text}, 1)", f"min({text}, {size} - 2)", f"abs({text})", f"({text}) mod {size}"]
        )

    def lookup(self, *values):
        """An element of a new table, by one or two values and perhaps an index. No key fails the call."""
        random, space = self.random, self.space
        fill = random.choice([None, 0, 3])
        extents = [ZERO + random.randint(1, 6) for _ in values]
        keys = [f"i{random.choice([32, 64])}({value})" for value in values]
        if fill is None:
            keys = [f"{key} mod {n}" for key, n in zip(keys, extents, strict=True)]
        if random.random() < 0.4:
            axis, place = random.randrange(space.rank), random.randint(0, len(keys))
            keys.insert(place, space.form(space.axes[axis]))
            extents.insert(place, space.sizes[axis])
        name, header = self.tensors.header(random, "T", extents, fill)
        self.inputs.append(f"input {header};")
        return name + "".join(f"[{key}]" for key in keys)

    def layout(self, axes, box):
        """Subscripts that move with `axes` and start at 0 on `box`, and extents that just hold them."""
        random = self.random
        forms = random.sample(axes, len(axes)) if random.random() < 0.35 else list(axes)
        forms = [form * random.choice([1] * 12 + [-1, 2]) for form in forms] or [ZERO]
        if len(forms) > 1 and random.random() < 0.12:
            forms[-2:] = [forms[-2] * random.choice([1, 1, 2]) + forms[-1]]
        ends = [self.space.extremes(form, box) for form in forms]
        extents = [high - low + 1 for low, high in ends]
        # A side of a halo may be empty at small sizes, but no extent may be negative.
        extents = [e - min(0, e.evaluate(dict.fromkeys(e.names, 1))) for e in extents]
        return [form - low for form, (low, _) in zip(forms, ends, strict=True)], extents

    def subscripts(self, forms):
        return "".join(f"[{self.space.form(form)}]" for form in forms)

    def output(self, value, pins, is_internal=False):
        """Write `value()` at the points where each axis in `pins` has its value there."""
        space, random = self.space, self.random
        free = [axis for n, axis in enumerate(space.axes) if n not in pins]
        if random.random() < 0.04:
            free = free[1:]
        forms, extents = self.layout(free, space.box)
        if random.random() < 0.1:
            forms[-1], extents[-1] = forms[-1] + 1, extents[-1] + 2
        name, header = self.tensors.header(random, "Y", extents, 0 if is_internal else None)
        zeros = [space.axes[n] - form for n, form in pins.items()]
        is_face = len(pins) == 1 and all(form in space.box[n] for n, form in pins.items())
        bounds = space.within(space.box, [n for n, form in pins.items() if form in space.box[n]])
        bounds += space.cuts if random.random() < 0.8 else []
        side = self.half()
        for part in random.choice([[[]]] * 10 + [[[side]], [[side], [-side - 1]]]):
            kind = f"{header} {'' if is_face else 'region'}".strip()
            points = space.points(bounds + part, zeros)
            self.outputs.append(f"output {kind} {points} : {name}{self.subscripts(forms)} = {value()};")
            header = ""
        return (name, len(forms))

    def lines(self, name):
        space = self.space
        equations = [
            f"    {e.variable}({space.own}{e.condition and ' | '}{e.condition}) = {e.value};"
            for e in self.equations
        ]
        sizes = " ".join(f"{size} = {value};" for size, value in space.values.items())
        head = f"system {name} {space.points(self.domain)} {{"
        return [sizes, head, *equations, "}", *self.inputs, *self.outputs]
