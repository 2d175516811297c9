"""The points of a random system.

A system is made up in a box that starts at 0, where lexicographic order is a legal schedule. It is then
spelled in indices that are permuted, reflected, shifted and skewed, so the compiler sees none of that.
"""

from sure_ir.dialects.affine import Affine

ZERO = Affine()
_LONGEST = {1: 90, 2: 40, 3: 19, 4: 9, 5: 5}
_MOST_POINTS = 2500
_SHEARS = [0] * 16 + [1, 1, 2, 3]


def spell(form):
    text = ""
    for atom, factor in form.terms:
        if not isinstance(atom, str):
            atom = f"(({spell(atom.numerator)}) {'mod' if atom.remainder else 'div'} {atom.divisor})"
        text += f"{'-' if factor < 0 else '+'}{'' if abs(factor) == 1 else f'{abs(factor)}*'}{atom}"
    return (text + (f"{form.constant:+}" if form.constant or not text else "")).removeprefix("+")


class Space:
    """A condition is a form that must be 0 or more. Forms are over `axes` and `sizes`."""

    def __init__(self, random, rank, prefix, equal_sizes=False):
        self.rank = rank
        self.axes = tuple(Affine.of(f"u{n}") for n in range(rank))
        names = [f"{prefix}{0 if equal_sizes else n}" for n in range(rank)]
        self.sizes = tuple(map(Affine.of, names))
        self.values = _random_sizes(random, names)
        self.cuts = []
        self.offsetting = set()
        """The sizes that offset a tap, and so cannot be symbolic."""
        self._indices = "ijklm"[:rank]
        self._disguise(random)

    def _disguise(self, random):
        order = random.sample(range(self.rank), self.rank) if random.random() < 0.5 else range(self.rank)
        self._forms, self._axes = [], {}
        for name, n in zip(self._indices, order, strict=True):
            shift = random.choice([ZERO] * 4 + [ZERO + 1, ZERO - 3, ZERO - 7, ZERO + 5])
            sign = random.choice([1, 1, 1, -1])
            shift += self.sizes[n] - 1 if sign < 0 and random.random() < 0.6 else 0
            self._forms.append(self.axes[n] * sign + shift)
            self._axes[f"u{n}"] = (Affine.of(name) - shift) * sign
        for _ in range(random.choice(_SHEARS) if self.rank > 1 else 0):
            (a, b), factor = random.sample(range(self.rank), 2), random.choice([1, 1, -1, -1, 2, -2, 3])
            self._forms[a] += self._forms[b] * factor
            skewed, other = self._indices[a], self._indices[b]
            back = {skewed: Affine.of(skewed) - Affine.of(other) * factor}
            self._axes = {name: form.substitute(back) for name, form in self._axes.items()}

    @property
    def box(self):
        return [(ZERO, size - 1) for size in self.sizes]

    @property
    def own(self):
        return ",".join(self._indices)

    def extremes(self, form, box=None):
        """Bounds of a form over a box. Its `div` must have a size nowhere but in the bounds of the box."""
        low = high = Affine.of(form.constant)
        bounds = dict(zip((f"u{n}" for n in range(self.rank)), box or self.box, strict=True))
        for name, factor in form.terms:
            ends = [end * factor for end in bounds.get(name, [Affine.of(name)] * 2)]
            low, high = low + ends[factor < 0], high + ends[factor > 0]
        return low, high

    def hull(self, one, other):
        """A box that holds two others at all sizes from 1 up."""

        def outer(pick, *forms):
            total = Affine.of(pick(form.evaluate(dict.fromkeys(self.values, 1)) for form in forms))
            for name in self.values:
                total += (Affine.of(name) - 1) * pick(form.coefficient(name) for form in forms)
            return total

        return [(outer(min, a[0], b[0]), outer(max, a[1], b[1])) for a, b in zip(one, other, strict=True)]

    def form(self, form):
        return spell(form.substitute(self._axes))

    def tap(self, variable, point):
        values = {f"u{n}": form.substitute(self._axes) for n, form in enumerate(point)}
        forms = [form.substitute(values) for form in self._forms]
        for name, form in zip(self._indices, forms, strict=True):
            if (offset := form - Affine.of(name)).names <= self.values.keys():
                self.offsetting |= offset.names
        return f"{variable}({','.join(map(spell, forms))})"

    def conditions(self, forms, zeros=()):
        return ", ".join([*(f"{self.form(f)} >= 0" for f in forms), *(f"{self.form(f)} = 0" for f in zeros)])

    def points(self, forms, zeros=()):
        return f"(({self.own}) | {self.conditions(forms, zeros)})"

    def within(self, box, but=()):
        pairs = [(axis - low, high - axis) for axis, (low, high) in zip(self.axes, box, strict=True)]
        return [form for n, pair in enumerate(pairs) if n not in but for form in pair]


def _random_sizes(random, names):
    longest = _LONGEST[len(names)]
    values = {
        name: random.choice([1, 2, random.randint(3, 6), *[random.randint(3, longest)] * 4, longest])
        for name in dict.fromkeys(names)
    }
    while _points(names, values) > _MOST_POINTS:
        values[random.choice([name for name in values if values[name] > 2])] -= 1
    return values


def _points(names, values):
    return values[names[0]] * _points(names[1:], values) if names else 1
