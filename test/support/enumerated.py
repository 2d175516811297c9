"""Small systems, point by point: what the analyses on sets are held against."""

from graphlib import CycleError, TopologicalSorter
from itertools import product

from sure_ir.dialects.expressions import taps


def points(system, definition, reach=range(-4, 12)):
    domain = system.domain_of(definition)
    every = product(reach, repeat=len(definition.indices))
    return [point for point in every if domain.contains(dict(zip(definition.indices, point, strict=True)))]


def targets(definition, point):
    values = dict(zip(definition.indices, point, strict=True))
    return [
        (tap.source, tuple(index.evaluate(values) for index in tap.indices)) for tap in taps(definition.body)
    ]


def reads(system):
    """For each value of an equation, the computed values that it reads. Parameters must be numbers."""
    every = {(d.target, p): targets(d, p) for d in system.of_kind("equation") for p in points(system, d)}
    return {value: [target for target in read if target in every] for value, read in every.items()}


def has_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def firing_times(system):
    return {
        (d.target, p): tuple(form.evaluate(dict(zip(d.indices, p, strict=True))) for form in d.time)
        for d in system.of_kind("equation")
        for p in points(system, d)
    }


def random_program(random, variables="xy"):
    """Two indices and a size N. A thick halo feeds every tap, and the planes beside it only give flux."""

    def tap():
        forms = [random.choice([f"{own}-1", f"{own}-1", own, own, f"{own}+1", f"{own}-2"]) for own in "ij"]
        if random.random() < 0.25:
            forms[random.randrange(2)] = random.choice(["0", "N-1", "i", "j", "N-1-i", "2*j-3"])
        return f"{random.choice(variables)}({','.join(forms)})"

    def value():
        return " + ".join(tap() for _ in range(random.randint(1, 2)))

    lines = [
        "N = 4;",
        f"system ((i,j) | 0 <= i,j < N{random.choice(['', '', ', j <= i', ', 2*i + j < 2*N'])}) {{",
    ]
    for name in variables:
        cases = random.choice([[""], [""], [" | j < i", " | j >= i"]])
        lines += [f"{name}(i,j{case}) = {value()};" for case in cases]
    lines.append("}")
    lines += [f"input region ((i,j) | -3 <= i,j <= 2*N) : {name}(i,j) = 1;" for name in variables]
    for n in range(random.randint(0, 3)):
        plane = random.choice(["i = -1", "j = -1", "i = N", "j = N", "i + j = -1"])
        lines.append(f"input ((i,j) | -1 <= i,j <= N, {plane}) : unread{n}(i,j) = 0;")
    lines.append(f"output Y[N] ((i,j) | 0 <= j < N, i = N-1) : Y[j] = {variables[-1]}(i,j);")
    return "\n".join(lines)
