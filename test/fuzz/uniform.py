"""Small uniform integer systems, and the route that takes them through a fixed array and Icarus."""

from fuzz.draft import Written
from support import assert_same_bits
from sure_ir.analysis.vectors import dot
from sure_ir.api import Program

_ELEMENTS = ("i8", "u8", "i16", "i32", "bool", "i64")
_REACH = 2
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})") * 2,
    *("({} < {})", "({} == {})", "({} div {})", "({} mod {})"),
)


def uniform_case(random):
    names = "ijkl"[: random.choice([1, 2, 2, 2, 3, 3, 3, 4])]
    own, extents = ",".join(names), [random.randint(1, 8 - len(names)) for _ in names]
    time = [random.choice([1, 1, 1, 2, -1]) for _ in names]
    targets = ["x", "wire", "reg"][: random.randint(1, 3)]

    def box(margin):
        return ", ".join(f"{-margin} <= {n} < {e + margin}" for n, e in zip(names, extents, strict=True))

    def cut():
        """A condition that holds at the origin, and its opposite."""
        a, b, bound = random.choice(names), random.choice(names), random.randint(0, 3)
        form = random.choice([a, f"{a}-{b}", f"{a}+{b}", f"2*{a}-{b}", f"{a} mod 3", f"({a}+{b}) mod 2"])
        return f"{form} <= {bound}", f"{form} > {bound}"

    def tap(variable):
        while dot(time, step := [random.choice([0, 0, 0, 1, 1, -1, _REACH]) for _ in names]) <= 0:
            pass
        return f"{variable}({','.join(f'{name}{-d:+}' for name, d in zip(names, step, strict=True))})"

    # The copy `c` of an input travels along one axis, so that tiles may buffer it or read it again.
    along = random.randrange(len(names))
    upstream = ",".join(f"{name}{-time[n] // abs(time[n]) * (n == along):+}" for n, name in enumerate(names))

    def value(earlier, depth):
        if depth and random.random() < 0.75:
            form = random.choice([*_BINARY, "abs({})", "select({}, {}, {})", f"Table[w({own}) + {{}}]"])
            text = form.format(*(value(earlier, depth - 1) for _ in range(3)))
            # Dividing by the constant 0 is an error.
            return text.replace(" div 0)", " div 1)").replace(" mod 0)", " mod 1)")
        same_point = [f"{variable}({own})" for variable in (*earlier, "w", "c")] + [f"c({upstream})"]
        others = [random.choice(same_point), str(random.randint(0, 9)), random.choice(names)]
        return tap(random.choice(targets)) if random.random() < 0.6 else random.choice(others)

    cuts = [cut()[0] for _ in range(random.choice([0, 0, 1, 2]))]
    points = ", ".join([box(0), *cuts]).replace(" mod ", " div ")
    lines = ["type i32;", f"system (({own}) | {points}) {{", f"    c({own}) = c({upstream});"]
    for n, target in enumerate(targets):
        for where in [f" | {side}" for side in cut()] if random.random() < 0.3 else [""]:
            copied = random.choice(["", f" - c({upstream})"])
            lines.append(f"    {target}({own}{where}) = {tap(target)} + {value(targets[:n], 2)}{copied};")
    element = " + ".join([*names[:along], *names[along + 1 :], "1"])
    lines += ["}", "input i8 Table[5] fill 3;"]
    lines.append(f"input i16 C[6] fill 2 region (({own}) | {box(_REACH)}) : c({own}) = C[{element}];")
    for variable in (*targets, "w"):
        tensor, face = variable.upper(), f"region (({own}) | {box(_REACH)}) : {variable}({own})"
        if random.random() < 0.3:
            lines.append(f"input {face} = {random.choice(['0', '-7', names[0], f'3*{names[-1]} - 1'])};")
            continue
        shape, cell = ("".join(f"[{part}]" for part in parts) for parts in ([e + 1 for e in extents], names))
        lines.append(f"input {random.choice(_ELEMENTS)} {tensor}{shape} fill 1 {face} = {tensor}{cell};")
    for tensor in ("Y", "Z")[: random.randint(1, 2)]:
        shape, cell = ("".join(f"[{part}]" for part in parts) for parts in (extents, names))
        result = random.choice(["{}({})", "{}({})", "{}({}) - " + tap(targets[0])]).format(targets[-1], own)
        where = random.choice([points, f"{points}, {cut()[0]}"])
        head = f"output {random.choice(_ELEMENTS)} {tensor}{shape} region (({own}) | {where})"
        lines.append(f"{head} : {tensor}{cell} = {result};")
    return Written("\n".join([*lines, ""]))


def array_options(rank, random):
    while not any(projection := tuple(random.choice([0, 0, 0, 1, 1, -1, 2]) for _ in range(rank))):
        pass
    return {
        "projection": random.choice([projection, projection, None]),
        "size": tuple(random.randint(1, 4) for _ in range(random.randint(1, 2))[: rank - 1]) or (1,),
        "timing": random.choice(["step", "cell", "broadcast"]),
        "flux": random.random() < 0.5,
        "latency": {op: random.randint(0, 3) for op in random.sample(["add", "mul", "max", "select"], 2)},
        "interleave": random.random() < 0.8,
        "input_buffers": random.choice([0, 8, 1000]),
    }


def through_icarus(trial, random):
    """Without stalls, the test bench also holds the run to its predicted cycles."""
    options = array_options(len(trial.function.systems[0].indices), random)
    for stall in (0, random.randint(10, 60)):
        kernel = Program(trial.function).compile("rtl", simulator="icarus", stall=stall, **options)
        assert_same_bits(kernel(trial.inputs, sizes=trial.sizes), trial.wanted)
