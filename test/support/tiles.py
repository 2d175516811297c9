"""Writing small programs from a formula, and running programs on Trainium against the reference."""

import re
from dataclasses import replace

import numpy as np

import sure_ir
from support import DTYPES, random_inputs
from support.kernels import run_kernel
from sure_ir.passes.lean import make_lean
from sure_ir.reference import evaluate

TOLERANCE = {"i32": 0, "f32": 1e-5, "bf16": 1e-2, "f16": 2e-3}
ONE_TARGET = [("trn2", 1), ("trn2", 2)]
EVERY_LAUNCH = [*ONE_TARGET, ("trn3", 1), ("trn3", 2)]
_ACCESS = re.compile(r"\b([A-Z]\w*)((?:\[[^\]]*\])+)")
_STEPS = {"+": "{} + {}", "*": "{} * {}", "max": "max({}, {})", "min": "min({}, {})"}
_SEEDS = {"+": "0", "*": "1", "max": "-inf", "min": "inf"}


def formula(text, over="", op="+", then="total", where="", padded=None, fill="0", **extents):
    """A program for `OUT[...] = term`, combined by `op` along the indices in `over` and passed to `then`.

    Tensors start with a capital and are as large as their subscripts need, unless `padded` gives a shape.
    The output is written only at the points that meet `where`.
    """
    target, term = (side.strip() for side in text.split("=", 1))
    point, summed = ",".join(extents), over.split()

    def face(**fixed):
        sides = [f"{i} = {fixed[i]}" if i in fixed else f"0 <= {i} < {n}" for i, n in extents.items()]
        return f"(({point}) | {', '.join(sides)}"

    def declared(name, subscripts):
        if name in (padded or {}):
            return name + "".join(f"[{n}]" for n in padded[name]) + f" fill {fill}"
        grid = dict(zip(extents, np.ix_(*([0, n - 1] for n in extents.values())), strict=True))
        forms = (form.replace("div", "//").replace("mod", "%") for form in subscripts[1:-1].split("]["))
        return name + "".join(f"[{np.max(eval(form, grid.copy())) + 1}]" for form in forms)

    inputs, seen = [], set()

    def flowing(access):
        header = "" if access[1] in seen else declared(access[1], access[2])
        seen.add(access[1])
        inputs.append(f"input {header} region {face()}) : v{len(inputs)}({point}) = {access[0]};")
        return f"v{len(inputs) - 1}({point})"

    equations, value, done = [f"term({point}) = {_ACCESS.sub(flowing, term)};"], f"term({point})", {}
    then = _ACCESS.sub(flowing, then)
    for index in reversed(summed):
        before = ",".join(f"{i}-1" if i == index else i for i in extents)
        only = f" | {', '.join(f'{i} = {n}' for i, n in done.items())}" if done else ""
        equations.append(f"s{index}({point}{only}) = {_STEPS[op].format(f's{index}({before})', value)};")
        inputs.append(f"input {face(**{index: -1})}) : s{index}({point}) = {_SEEDS[op]};")
        value, done[index] = f"s{index}({point})", extents[index] - 1
    written = declared(*_ACCESS.fullmatch(target).groups())
    output = f"output {written} region {face(**done)}{where and ', ' + where}) : {target}"
    lines = [f"system {face()}) {{", *equations, "}", *inputs, f"{output} = {then.replace('total', value)};"]
    return "\n".join(lines)


def assert_matches_reference(program, launches=ONE_TARGET, inputs=None, run=run_kernel, **options):
    function = program.function
    inputs = inputs or random_inputs(function)
    # The lean form gives the same values, and the reference is far quicker on it.
    wanted = evaluate(replace(function, systems=tuple(map(make_lean, function.systems))), inputs)
    return assert_gives(program, inputs, wanted, launches, run, **options)


def assert_gives(program, inputs, wanted, launches=ONE_TARGET, run=run_kernel, floor=1, **options):
    """Within AWS's tolerance for each output's type. Returns the source of the last kernel."""
    function = program.function
    sources = {each: program.emit("nki", name="kernel", target=each, **options) for each in dict(launches)}
    for target, cores in launches:
        results = run(sources[target], "kernel", *inputs.values(), target=target, cores=cores)
        for name, got in zip(
            function.outputs, results if isinstance(results, tuple) else [results], strict=True
        ):
            element = function.tensors[name].element
            assert (got.shape, got.dtype) == (wanted[name].shape, DTYPES[element])
            want, tolerance = wanted[name].astype(np.float64), TOLERANCE[element]
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(
                got.astype(np.float64), want, 0, tolerance * (floor + largest), err_msg=name
            )
    return sources[target]


def checked(text, dtype="f32"):
    return assert_matches_reference(sure_ir.parse(text, dtype=dtype))
