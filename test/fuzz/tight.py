"""Sums over domains with slanted sides, in tensors that hold no more than the domain reads.

The other generators size a tensor by the box around the domain, where a stray read goes unseen.
"""

import numpy as np

from fuzz.draft import Written
from fuzz.space import spell
from sure_ir.dialects.affine import Affine, variables

_MOST_POINTS = 20_000
_EXTENTS = (1, 2, 3, 4, 5, 9, 16, 17, 24, 33, 40, 70)
_TERMS = ("{} * {}",) * 5 + ("{} + {}", "abs({} - {})")
_STEPS = ("{} + {}",) * 5 + ("{} - {}", "max({}, {})", "min({1}, {0})")


def tight_case(random):
    names = "abijk"[-random.choice([2, 3, 3, 4, 4, 5]) :]
    *free, k = axes = variables(names)
    extents = [random.choice(_EXTENTS) for _ in names]
    while np.prod(extents) > _MOST_POINTS:
        extents[random.randrange(len(extents))] = random.choice(_EXTENTS[:5])
    box = [form for axis, extent in zip(axes, extents, strict=True) for form in (axis, -axis + extent - 1)]
    cuts = [_cut(random, free, extents) for _ in range(random.choice([1, 1, 2]) if len(free) > 1 else 0)]
    first, last = Affine(), Affine.of(extents[-1] - 1)
    if random.random() < 0.3:
        edge = random.choice(free)
        first, last = random.choice([(first, edge), (edge, last), (edge, edge + min(4, extents[-1] - 1))])
    sides = box[:-2] + cuts
    inside = [*sides, k - first, last - k]
    grid = dict(zip(names, np.indices([*extents[:-1], max(extents) + 4]), strict=True))
    is_inside = np.all([_values(form, grid) >= 0 for form in inside], axis=0)
    points = {name: values[is_inside] for name, values in grid.items()}

    own = ",".join(names)

    def where(forms, *more):
        return f"(({own}) | {', '.join([*(f'{spell(form)} >= 0' for form in forms), *more])})"

    def access(name, forms):
        values = [_values(form, points) for form in forms]
        shape = "".join(f"[{np.ptp(v) + 1}]" for v in values)
        return name + shape, name + "".join(
            f"[{spell(form - int(v.min()))}]" for form, v in zip(forms, values, strict=True)
        )

    term = random.choice(_TERMS).format(f"x({own})", f"y({own})")
    step = random.choice(_STEPS).format(f"s({own}-1)", f"({term})")
    lines = [f"type {random.choice(['f32', 'f32', 'f64', 'bf16'])};"]
    lines += [f"system {where(inside)} {{ s({own}) = {step}; }}"]
    for variable, absent in zip("xy", random.sample([*free, k][-3:], 2), strict=True):
        header, read = access(variable.upper(), _subscripts(random, axes, absent if absent != k else None))
        lines += [f"input {header} region {where(inside)} : {variable}({own}) = {read};"]
    sides += [last - first]
    header, cell = access("Z", random.sample(free, len(free)) if random.random() < 0.3 else free)
    lines += [f"input region {where(sides, f'k = {spell(first - 1)}')} : s({own}) = 0;"]
    lines += [f"output {header} region {where(sides, f'k = {spell(last)}')} : {cell} = s({own});", ""]
    return Written("\n".join(lines))


def _cut(random, axes, extents):
    """A side that keeps the origin."""
    a, b = random.sample(range(len(axes)), 2)
    x, y = axes[a] * random.choice([1, 1, 1, 2, 3]), axes[b] * random.choice([1, 1, 1, 2])
    return random.choice([x - y, x - y, x - y + random.randint(1, 5), -x - y + extents[a]])


def _subscripts(random, axes, absent):
    kept = [axis for axis in axes if axis != absent and random.random() < 0.85] or [axes[-1]]
    if random.random() < 0.3:
        random.shuffle(kept)
    if len(kept) > 1 and random.random() < 0.6:
        n = random.choice([0, random.randrange(len(kept) - 1)])
        kept[n : n + 2] = [kept[n] + kept[n + 1] * random.choice([1, -1, -1])]
    return kept


def _values(form, points):
    start = np.full_like(next(iter(points.values())), form.constant)
    return sum((points[name] * factor for name, factor in form.terms), start)
