"""Random valid programs, made of flows, chains, recurrences and maps."""

from dataclasses import dataclass
from functools import partial

from fuzz.draft import Draft, Tensors
from fuzz.space import ZERO, Space

_SMOOTH = ("{} + {}", "{} - {}", "{} * {}", "max({}, {})", "min({}, {})", "abs({}) - {}", "{} - 2 * {}")
_ROUGH = (
    "select(gt({0}, {1}), {0}, -{1})",
    "select({0}, {1}, 3)",
    "le({}, {}) - 1",
    "ne({0}, {1}) + {0}",
    "-{} * {}",
)
_MIXED = (
    "({0} < {1}) * {0}",
    "select({0} != {1}, {0}, 7)",
    "i32({}) div i32({})",
    "i64({}) mod 5 + {}",
    "i64({}) * i32({})",
    "floor({}) - ceil({})",
    "round({}) + sin({})",
    "log1p(abs({})) * cos({})",
    "expm1(min({}, 2)) - log(1 + abs({}))",
)
_FLOATING = ("tanh({}) + {}", "{} / (2 + abs({}))", "sqrt(1 + abs({})) * {}", "sigmoid({}) - {}")
_STEPS = {
    "{} + {}": "0",
    "{1} + {0}": "0",
    "{} - {}": "1",
    "max({}, {})": "-9",
    "min({1}, {0})": "9",
    "{1} - {0}": "0",
}


@dataclass
class Case:
    drafts: list
    element: str
    is_smooth: bool
    sizes: dict
    """The symbolic sizes, with values to run at."""

    @property
    def text(self):
        lines = [line for n, draft in enumerate(self.drafts) for line in draft.lines(f"part{n}")]
        return "\n".join([f"type {self.element};", *lines, ""])


def random_case(random):
    element = random.choice(["f64", "f64", "f32", "f32", "f32", "f32", "i32", "bf16", "f16"])
    tensors = Tensors(element, element != "i32" and random.random() < 0.6)
    tensors.is_mixed = not tensors.is_smooth and random.random() < 0.5
    prefixes = "NM" if random.random() < 0.04 else "N"
    drafts = []
    for prefix in prefixes:
        author = _Author(random, tensors, prefix)
        drafts.append(author.draft)
        written = author.write(has_readers=prefix != prefixes[-1])
        tensors.readable.append(written)
    sizes = {}
    if random.random() < 0.12:
        for space in (draft.space for draft in drafts):
            free = [name for name in space.values if name not in space.offsetting]
            sizes |= {name: space.values[name] for name in free if random.random() < 0.7}
    return Case(drafts, element, tensors.is_smooth, sizes)


class _Author:
    def __init__(self, random, tensors, prefix):
        self.random, self.tensors = random, tensors
        self.style = random.choice(
            [self._mixture] * 7 + [self._contraction] * 2 + [self._sweep] * 2 + [self._factorisation]
        )
        ranks = {
            self._contraction: [2, 2, 3, 3, 3, 3, 4, 5],
            self._sweep: [2] * 7 + [3, 3, 4],
            self._factorisation: [2, 3],
        }
        rank = random.choice(ranks.get(self.style, [1] * 4 + [2] * 9 + [3, 3, 3, 4, 5]))
        self.space = Space(random, rank, prefix, self.style == self._factorisation or random.random() < 0.1)
        self.draft = Draft(random, self.space, tensors)
        self.ends = {n: size - 1 for n, size in enumerate(self.space.sizes)}
        """Where the domain ends along each axis."""
        self.pins = {}
        """For each finished variable, the axes along which only one point is worth reading."""

    def write(self, has_readers):
        """Gives the name and rank of an output."""
        random = self.random
        if self.style != self._factorisation and random.random() < 0.3:
            self._cut()
        self.style()
        *others, last = self.pins
        if others and random.random() < 0.15:
            self._output(random.choice(others), False)
        written = self._output(last, has_readers)
        self.draft.feed()
        random.shuffle(self.draft.equations)
        return written

    def _cut(self):
        """Every cut keeps the origin, so the domain is never empty."""
        space, random = self.space, self.random
        if space.rank == 1:
            return
        a, b = sorted(random.sample(range(space.rank), 2))
        x, y = space.axes[a], space.axes[b]
        if random.random() < 0.4:
            space.cuts.append(x - y)
            self.ends[b] = x
            return
        p, q, shift = random.randint(1, 3), random.randint(1, 3), random.randint(0, 4)
        band = [x * p - y * q + shift, y * q - x * p + random.randint(0, 6)]
        space.cuts += random.choice([band, band[:1], band[1:], [space.sizes[a] * p - x * p - y * q + shift]])

    def _output(self, variable, has_readers):
        random, pins = self.random, self.pins[variable]
        if not pins and random.random() < 0.3:
            n = random.randrange(self.space.rank)
            pins = {n: self.ends[n]}

        def value():
            tap = self.draft.tap(variable)
            return self._combined([tap, self._earlier()]) if random.random() < 0.2 else tap

        return self.draft.output(value, pins, has_readers)

    def _mixture(self):
        random = self.random
        random.choice([self._operand, self._flow, self._recurrence])()
        for _ in range(random.choice([0, 0, 1, 1, 1, 1, 2, 2, 3])):
            random.choice([self._flow, self._chain, self._chain, self._recurrence, self._map, self._map])()

    def _contraction(self):
        random, rank = self.random, self.space.rank
        axes = random.sample([0, 1], 2) if random.random() < 0.8 else [random.randrange(rank) for _ in "ab"]
        factors = [self._flow(axis) if random.random() < 0.9 else self._operand() for axis in axes]
        term = random.choice(["{} * {}"] * 4 + ["{} + {}", "abs({} - {})"]).format(
            *map(self.draft.tap, factors)
        )
        term = self._mixed(term, self.draft.tap(factors[0])) if self.tensors.is_mixed else term
        pins = {}
        for n in range(rank - 1, max(min(2, rank - 1), rank - random.randint(1, 3)) - 1, -1):
            total = self._chain(n, term, pins)
            pins = self.pins[total]
            term = self.draft.tap(total, self._pinned(pins))

    def _sweep(self):
        if self.random.random() < 0.4:
            self._operand()
        self._recurrence(is_uniform=True)

    def _factorisation(self):
        """Each value takes a sum over earlier ones, as in a triangular solve or an LU factorisation."""
        draft, random, (*row, j, k) = self.draft, self.random, self.space.axes
        self.space.cuts.append(j - k)
        weight, total, result = self._operand(), draft.variable("s"), draft.variable("x")
        earlier = draft.tap(result, (*row, k, k))
        other = draft.tap(weight)
        if row and random.random() < 0.6:
            self.space.cuts.append(row[0] - j)
            other = draft.tap(result, (j, k, k))
        before = draft.tap(total, (*row, j, k - 1))
        step = random.choice(["{} - {} * {}", "{} + {} * {}", "max({}, {} + {})"])
        draft.define(total, step.format(before, earlier, other), [j - k - 1])
        finish = (
            "{}" if self.tensors.element == "i32" else random.choice(["{0} / (3 + abs({0}))", "tanh({}) / 4"])
        )
        draft.define(result, finish.format(before), zeros=[j - k])
        self.pins[result] = {self.space.rank - 1: j}

    def _operand(self):
        name = self.draft.variable("a")
        self.pins[name] = {}
        return name

    def _flow(self, axis=None):
        random, name = self.random, self.draft.variable("f")
        step = [0] * self.space.rank
        step[random.randrange(len(step)) if axis is None else axis] = random.choice([1] * 5 + [-1, -1, 2])
        if random.random() < 0.2:
            step[random.randrange(len(step))] = random.choice([1, -1, 2])
        copy = self.draft.tap(name, self._shifted(step))
        if axis is None and self.pins and random.random() < 0.3:
            side = self.draft.half()
            self.draft.define(name, copy, [side])
            self.draft.define(name, self._earlier(), [-side - 1])
        else:
            self.draft.define(name, copy)
        self.pins[name] = {}
        return name

    def _chain(self, axis=None, term=None, pins=None):
        draft, random, space = self.draft, self.random, self.space
        axis = random.randrange(space.rank) if axis is None else axis
        term, pins = (
            term or self._combined([self._earlier() for _ in range(random.randint(1, 2))]),
            pins or {},
        )
        name, sign = draft.variable("s"), random.choice([1, 1, 1, -1])
        step = random.choice(["{} + {}"] * 5 + list(_STEPS))
        draft.seeds[name] = _STEPS[step]
        before = draft.tap(name, self._shifted([sign * (n == axis) for n in range(space.rank)]))
        value = step.format(before, f"({term})")
        zeros = [space.axes[n] - end for n, end in pins.items()] if random.random() < 0.5 else []
        if random.random() < 0.15:
            side = draft.half()
            draft.define(name, value, [side], zeros)
            draft.define(name, random.choice([before, before, term]), [-side - 1], zeros)
        else:
            draft.define(name, value, (), zeros)
        self.pins[name] = pins | (
            {axis: self.ends[axis] if sign > 0 else ZERO} if random.random() < 0.85 else {}
        )
        return name

    def _recurrence(self, is_uniform=False):
        random = self.random
        names = [self.draft.variable("r") for _ in range(random.choice([1] * 6 + [2]))]
        is_stencil = random.random() < 0.5
        for name in names:
            self._piecewise(name, partial(self._recurrent_value, names, name, is_stencil, is_uniform))
        for name in names:
            self.pins[name] = {0: self.ends[0]} if is_stencil and random.random() < 0.6 else {}

    def _recurrent_value(self, names, name, is_stencil, is_uniform):
        draft, random = self.draft, self.random
        points = [self._past(is_stencil, is_uniform) for _ in range(random.randint(1, 3))]
        taps = [draft.tap(random.choice(names), point) for point in points]
        for other in names[: names.index(name)]:
            step = [0, *(random.choice([0, 0, 1, -1]) for _ in self.space.axes[1:])]
            taps.append(draft.tap(other, self._shifted(step) if is_stencil else None))
        mixed = taps[0]
        for tap in taps[1:]:
            mixed = random.choice(["({} + {})", "({} - {})", "({} + {})", "max({}, {})"]).format(mixed, tap)
        # Without this the values would overflow, and all routes would agree on inf.
        mixed = self._mixed(mixed, taps[0]) if self.tensors.is_mixed and random.random() < 0.4 else mixed
        mixed += "" if self.tensors.element == "i32" else f" * {0.9 / len(taps):.2}"
        if self.pins and random.random() < 0.7:
            source = draft.tap(random.choice(list(self.pins))) if is_uniform else self._earlier()
            return f"{mixed} + {source}"
        return mixed + random.choice(["", " + 1", f" + {self._index()}"])

    def _map(self):
        random, name = self.random, self.draft.variable("m")

        def value():
            values = [self._earlier() for _ in range(random.randint(1, 3))]
            return self._combined(values + ([self._index()] if random.random() < 0.15 else []))

        self._piecewise(name, value)
        self.pins[name] = {}

    def _piecewise(self, name, value):
        side, other = self.draft.half(), self.draft.half()
        three = [[side, other], [side, -other - 1], [-side - 1]]
        for piece in self.random.choice(
            [[[]]] * 12 + [[[side]], [[side], [-side - 1]], [[side], [-side - 1]], three]
        ):
            self.draft.define(name, value(), piece)

    def _past(self, is_stencil, is_uniform):
        """A point that is lexicographically before the reader."""
        random, rank = self.random, self.space.rank
        lead = 0 if is_stencil else random.randrange(rank)
        rest = [random.choice([0, 0, 0, 1, 1, -1, -1, 2, -2]) for _ in range(rank - lead - 1)]
        point = self._shifted([0] * lead + [random.choice([1] * 6 + [2, 3, 5]), *rest])
        if rest and not is_uniform and random.random() < 0.2:
            point[random.randrange(lead + 1, rank)] = self._anywhere()
        return point

    def _earlier(self):
        """A tap of a finished variable, most often the latest."""
        random, names = self.random, list(self.pins)
        name = random.choice(names + names[-1:] * 2)
        point, dice = self._pinned(self.pins[name]), random.random()
        n = random.randrange(self.space.rank)
        if dice < 0.15:
            point[n] = self._anywhere()
        elif dice < 0.35:
            point[n] += random.choice([-1, 1, -2, 4])
        return self.draft.tap(name, point)

    def _anywhere(self):
        space, random = self.space, self.random
        n = random.randrange(space.rank)
        x, y, last = space.axes[n], random.choice(space.axes), space.sizes[n] - 1
        return random.choice([ZERO, last, x, x, last - x, x * 2 - 1, x - y])

    def _pinned(self, pins):
        return [pins.get(n, axis) for n, axis in enumerate(self.space.axes)]

    def _shifted(self, step):
        return [axis - distance for axis, distance in zip(self.space.axes, step, strict=True)]

    def _index(self):
        axis = self.random.choice(self.space.axes)
        return f"({self.space.form(self.random.choice([axis, (axis - 3) % 4, (axis - 5) // 2]))})"

    def _combined(self, values):
        forms = _SMOOTH + (() if self.tensors.is_smooth else _ROUGH)
        forms += () if self.tensors.element == "i32" else _FLOATING
        total = values[0]
        for value in values[1:]:
            total = f"({self.random.choice(forms).format(total, value)})"
        return self._mixed(total, values[0]) if self.tensors.is_mixed else total

    def _mixed(self, value, other):
        dice = self.random.random()
        if dice < 0.35:
            return self.draft.lookup(*(value, other)[: self.random.randint(1, 2)])
        if dice < 0.5:
            return f"select({self.space.form(self.draft.half())} >= 0, {value}, {other} + 1)"
        return f"({self.random.choice(_MIXED).format(value, other)})" if dice < 0.85 else value
