"""The checks, held against enumeration. The lit tests beside this file show each message."""

import random
import re
from collections import Counter
from contextlib import nullcontext
from itertools import pairwise

import pytest

import sure_ir
from support import EXAMPLES, corpus_files, enumerated, load_function, parse_function
from sure_ir.analysis.checks import check_function, check_system
from sure_ir.diagnostics import SureError
from sure_ir.passes.lean import make_lean


def complaint(text, **options):
    try:
        check_function(parse_function(text, **options))
    except SureError as error:
        return error.diagnostic.message
    return None


def values_in(message):
    return [(name, (int(i), int(j))) for name, i, j in re.findall(r"(\w+)\((-?\d+),(-?\d+)\)", message)]


@pytest.mark.slow
@pytest.mark.parametrize("path", corpus_files())
def test_the_corpus_is_sound_and_so_is_its_lean_form(path):
    function = load_function(path)
    assert check_function(function) is None
    assert check_system(make_lean(function.systems[0]))


@pytest.mark.slow
def test_cycles_are_found_just_where_there_are_some():
    verdicts = Counter()
    for seed in range(150):
        text = enumerated.random_program(random.Random(seed))
        graph, message = enumerated.reads(parse_function(text).systems[0].specialized()), complaint(text)
        assert (message is not None) == enumerated.has_cycle(graph), text
        verdicts[message is None] += 1
        if message and "go round" in message and "..." not in message:
            cycle = values_in(message.partition("the cycle")[2])
            assert cycle[0] == cycle[-1]
            assert all(read in graph[value] for value, read in pairwise(cycle)), text
    assert min(verdicts[True], verdicts[False]) > 20


def random_boxes(generator, count):
    corners = [(generator.randint(0, 7), generator.randint(0, 7)) for _ in range(count)]
    return [
        f"{i} <= i <= {i + generator.randint(0, 1)}, {j} <= j <= {j + generator.randint(0, 1)}"
        for i, j in corners
    ]


@pytest.mark.slow
def test_coverage_is_decided_as_enumeration_decides_it():
    verdicts = Counter()
    for seed in range(80):
        generator = random.Random(seed)
        equations = "".join(f"x(i,j | {box}) = 1;" for box in random_boxes(generator, 7))
        boxes = [*random_boxes(generator, 14), *["0 <= i,j <= 8"] * (seed % 2)]
        faces = "".join(f"input region ((i,j) | {box}) : x(i,j) = 0;" for box in boxes)
        text = f"""system ((i,j) | 0 <= i,j <= 8) {{ {equations} }} {faces}
        output Y[9][9] region ((i,j) | {random_boxes(generator, 1)[0]}) : Y[i][j] = x(i,j);"""
        system = parse_function(text).systems[0]
        computed, fed, read = (
            Counter(p for d in system.of_kind(kind) for p in enumerated.points(system, d, range(9)))
            for kind in ("equation", "input", "output")
        )
        faults = {
            "overlap": [p for p, count in computed.items() if count > 1],
            "no equation or input face": [p for p in read if not computed[p] and not fed[p]],
            "two input faces": [p for p in read if not computed[p] and fed[p] > 1],
        }
        fault, message = next((name for name, points in faults.items() if points), None), complaint(text)
        verdicts[fault] += 1
        assert (
            message is None
            if fault is None
            else fault in message and values_in(message)[-1][1] in faults[fault]
        )
    assert len(verdicts) == 4


@pytest.mark.parametrize("rows", [1, 2])
def test_hundreds_of_pieces_that_do_not_merge(rows):
    pieces = [f"x(i,j | j = {2 * n}, i <= {n * 7 % 31}) = x(0,0);" for n in range(1, 600)]
    pieces += ["x(i,j | j = 0) = 1;", f"x(i,j | 701 <= j <= {700 + rows}) = 2;"]
    text = f"""system ((i,j) | 0 <= i,j < 5000) {{ {"".join(pieces)} }}
    output Y[1] ((i,j) | 0 <= i < 1, j = 0) : Y[0] = x(i,j);"""
    message = complaint(text)
    assert message is None if rows == 1 else "both define x(0,702)" in message


@pytest.mark.parametrize("stem", ["matmul", "conv2d_channels", "cholesky", "jacobi2d"])
def test_huge_tiny_and_symbolic_sizes(stem):
    text = (EXAMPLES / f"{stem}.sure").read_text()
    sizes = list(parse_function(text).systems[0].parameters)
    assert complaint(text, params=dict.fromkeys(sizes, 10**9)) is None
    assert complaint(text, params=dict.fromkeys(sizes, 1)) is None
    assert complaint(text, symbolic=sizes) is None


def test_a_frozen_parameter_may_empty_the_domain():
    text = """N = 1; system ((i) | 1 <= i < N*N) { x(i) = 1; }
    output Y[N] region ((i) | 1 <= i < N) : Y[i] = x(i);"""
    assert complaint(text) is None


def test_what_is_remembered_is_not_taken_for_another_size():
    text = """N = 4; system ((i) | 0 <= i < N) { x(i) = 1; }
    output Y[4] region ((i) | 0 <= i < N) : Y[i] = x(i);"""
    assert complaint(text) is None
    assert "Y[4]" in complaint(text, params={"N": 5})


@pytest.mark.parametrize(
    ("written", "zeroed", "is_sound"), [(4, "", True), (3, "zeroed", True), (3, "", False)]
)
def test_an_internal_tensor_is_written_before_it_is_read(written, zeroed, is_sound):
    def copy(source, target, count, flags=""):
        return f"""sure.system (i) lean ins(%{source} : memref<4xf64> as {source}[4])
                outs(%{target} : memref<4xf64> as {target}[4] {flags}) {{
            sure.output {target}[i] from (i) where (0 <= i < {count}) {{
                %0 = sure.read {source}[i] : f64
                sure.yield %0 : f64 }} }}"""

    text = f"""func.func @f(%A: memref<4xf64>, %Y: memref<4xf64>) {{
        %T = memref.alloc() : memref<4xf64>
        {copy("A", "T", written, zeroed)}  {copy("T", "Y", 4)}
        func.return }}"""
    refusal = pytest.raises(SureError, match=r"T\[i\] reads T\[3\], which no earlier system writes")
    with nullcontext() if is_sound else refusal:
        assert sure_ir.parse(text, format="mlir").function.outputs == ("Y",)
