"""Functions on tensors, and on memrefs in any order, run as programs."""

import numpy as np
import pytest

import sure_ir
from support import assert_same_bits

X, Y = np.array([1.0, 2.0, 3.0]), np.array([10.0, 20.0, 30.0])
T = "tensor<?xf64>"


def system(source, target, body="arith.addf %x, %y", size="%n", stop="N", kind=T):
    """`target[i]` from `source[i]` and its own initial value, or from the source alone."""
    read_target = "%y = sure.read Y[i] : f64" if "%y" in body else ""
    return f"""sure.system (i) [N = {size}] where (0 <= i < N)
        ins({source} : {kind} as X[N]) outs({target} : {kind} as Y[N]) {{
      sure.output Y[i] from (i) where (0 <= i < {stop}) {{
        %x = sure.read X[i] : f64
        {read_target}
        %z = {body} : f64
        sure.yield %z : f64
      }}
    }}"""


def function(*lines, arguments=("%a", "%b"), results=("%r",)):
    types = ", ".join([T] * len(results))
    body = "\n".join(lines)
    return f"""func.func @f({", ".join(f"{name}: {T}" for name in arguments)}) -> ({types}) {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %a, %c0 : {T}
      {body}
      func.return {", ".join(results)} : {types}
    }}"""


SQUARE = "arith.mulf %x, %x"
EMPTY = f"%e = tensor.empty(%n) : {T}"
CASES = {
    "an updated argument": (function("%r = " + system("%a", "%b")), [X, Y], [X + Y]),
    "an argument that is only a destination": (function("%r = " + system("%a", "%b", SQUARE)), [X], [X * X]),
    "a partly written argument": (
        function("%r = " + system("%a", "%b", SQUARE, stop="N - 1")),
        [X, Y],
        [np.array([1.0, 4.0, 30.0])],
    ),
    "one tensor as both operands": (function("%r = " + system("%a", "%a"), arguments=["%a"]), [X], [X + X]),
    "a destination that is read later": (
        function("%s = " + system("%a", "%b"), "%r = " + system("%b", "%s")),
        [X, Y],
        [X + Y + Y],
    ),
    "an updated argument that is not returned": (
        function(EMPTY, "%s = " + system("%a", "%b"), "%r = " + system("%s", "%e", SQUARE)),
        [X, Y],
        [(X + Y) ** 2],
    ),
    "one empty tensor for two results, and another name for a size": (
        function(
            EMPTY,
            "%s = " + system("%a", "%e", SQUARE),
            f"%m = tensor.dim %s, %c0 : {T}",
            "%r = " + system("%s", "%e", SQUARE, size="%m").replace("N", "M"),
            arguments=["%a"],
            results=["%r", "%s"],
        ),
        [X],
        [X**4, X**2],
    ),
    "an unused argument": (function(EMPTY, "%r = " + system("%a", "%e", SQUARE)), [X, Y[:2]], [X * X]),
    "an input returned, and a result returned twice": (
        function("%r = " + system("%a", "%b"), results=["%a", "%r", "%r"]),
        [X, Y],
        [X, X + Y, X + Y],
    ),
    "memrefs in another order": (
        "func.func @f(%n: index, %b: memref<?xf64>, %a: memref<?xf64>) {"
        + system("%a", "%b", kind="memref<?xf64>")
        + " func.return }",
        [X, Y],
        [X + Y],
    ),
    "a constant": (
        "func.func @f(%a: tensor<3xf64>) -> tensor<3xf64> {"
        + " %b = arith.constant dense<0.5> : tensor<3xf64> %r = "
        + system("%a", "%b", size="3", kind="tensor<3xf64>")
        + " func.return %r : tensor<3xf64> }",
        [X],
        [X + 0.5],
    ),
}
CASES["a constant given by its bits"] = (
    CASES["a constant"][0].replace("0.5", "0xFFF0000000000000"),
    [X],
    [X - np.inf],
)
CASES["a table"] = (CASES["a constant"][0].replace("0.5", "[4.0, 5.0, 7.0]"), [X], [X + np.array([4, 5, 7])])
RESOURCE = CASES["a constant"][0].replace("dense<0.5>", "dense_resource<weights>")
CASES["a table among the resources"] = (
    f'{RESOURCE} {{-# dialect_resources: {{builtin: {{weights: "0x08000000{Y.tobytes().hex()}"}}}} #-}}',
    [X],
    [X + Y],
)


@pytest.mark.parametrize("case", [case for case, (text, *_) in CASES.items() if "0x" not in text])
def test_a_trainium_kernel_takes_initial_values_as_inputs(case):
    text, arguments, wanted = CASES[case]
    kernel = sure_ir.parse(text.replace("f64", "f32"), format="mlir").compile("nki-sim")
    results = kernel(*(array.astype("f4") for array in arguments))
    np.testing.assert_array_equal(list(results.values()), wanted)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("case", CASES)
def test_tensors_are_values(case, backend):
    text, arguments, wanted = CASES[case]
    given = [array.copy() for array in arguments]
    results = sure_ir.parse(text, format="mlir").compile(backend)(*given)
    assert_same_bits(dict(enumerate(results.values())), dict(enumerate(wanted)))
    assert_same_bits(dict(enumerate(given)), dict(enumerate(arguments)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function('"mine.op"() : () -> ()', "%r = " + system("%a", "%b")), "'mine.op' cannot be run"),
        (
            function("%s = " + system("%a", "%b"), "%r = " + system("%a", "%s").replace("X[N]", "X[N + 1]")),
            r"'X' has extents \[N \+ 1\] here, but \[N\] in an earlier system",
        ),
        (RESOURCE, "the file does not hold the values of this constant"),
    ],
    ids=["foreign op", "two shapes", "elided resource"],
)
def test_what_is_no_program_is_refused(text, message):
    with pytest.raises(sure_ir.SureError, match=rf"<text>:\d+:\d+: error: .*{message}"):
        sure_ir.parse(text, format="mlir")


def test_one_of_several_functions_is_chosen_by_name():
    text = CASES["an updated argument"][0] + CASES["a constant"][0].replace("@f", "@g")
    with pytest.raises(sure_ir.SureError, match="choose one by its name: f, g"):
        sure_ir.parse(text, format="mlir")
    assert_same_bits(sure_ir.parse(text, format="mlir", name="g").compile("reference")(X), {"Y": X + 0.5})
