"""Uniform recurrences on thin, strongly sheared boxes, whose rows and diagonals have gaps."""

from fuzz.draft import Written
from fuzz.space import spell
from sure_ir.dialects.affine import variables

_EXTENTS = (1, 2, 2, 3, 4, 9, 30)
_REACH = 2


def thin_case(random):
    names = "ijk"[: random.choice([2, 3, 3])]
    own, extents = ",".join(names), [random.choice(_EXTENTS) for _ in names]
    shears = [
        (*random.sample(range(len(names)), 2), random.choice([1, -1, 2, -2, 3, -3]))
        for _ in range(random.randint(1, 3))
    ]
    axes = list(variables(names))
    for a, b, factor in reversed(shears):
        axes[a] -= axes[b] * factor

    def box(margin):
        """Its points, the shape of a tensor that holds them, and the cell of each."""
        sizes, places = [extent + 2 * margin for extent in extents], [spell(axis + margin) for axis in axes]
        sides = ", ".join(f"0 <= {place} < {size}" for place, size in zip(places, sizes, strict=True))
        return f"(({own}) | {sides})", *("".join(f"[{part}]" for part in parts) for parts in (sizes, places))

    def tap(variable):
        while (step := [random.randint(-_REACH, _REACH) for _ in names]) <= [0] * len(names):
            pass
        for a, b, factor in shears:
            step[a] += step[b] * factor
        return f"{variable}({','.join(f'{name}{-d:+}' for name, d in zip(names, step, strict=True))})"

    targets = "xy"[: random.randint(1, 2)]
    (points, shape, cell), (halo, halo_shape, halo_cell) = box(0), box(_REACH)
    lines = [f"type {random.choice(['f32', 'f64'])};", f"system {points} {{"]
    for target, source in zip(targets, reversed(targets), strict=True):
        taps = [tap(source), *(tap(random.choice(targets)) for _ in range(random.randint(0, 2)))]
        lines += [f"    {target}({own}) = 0.3 * ({' - '.join(taps)}) + i;"]
    lines += ["}"]
    for target in targets:
        tensor = target.upper()
        lines += [f"input {tensor}{halo_shape} region {halo} : {target}({own}) = {tensor}{halo_cell};"]
    lines += [f"output Z{shape} region {points} : Z{cell} = x({own});", ""]
    return Written("\n".join(lines))
