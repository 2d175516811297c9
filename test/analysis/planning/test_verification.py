"""Broken plans are caught, each with concrete points."""

from dataclasses import replace

import pytest

from support import load_example
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, variables
from sure_ir.passes.plan_loops import plan
from sure_ir.passes.verify_lowering import verify_plan
from sure_ir.targets.loops.coverage import coverage_faults
from sure_ir.targets.loops.nest import loop_nest

i, j = variables("ij")


def planned(stem, symbolic=()):
    return plan(load_example(stem, symbolic=symbolic).systems[0])


def with_main(system, change):
    """The system with its last equation changed."""
    main = system.of_kind("equation")[-1]
    return replace(system, definitions=tuple(change(d) if d is main else d for d in system.definitions))


def with_row(system, old, new):
    return with_main(system, lambda d: replace(d, order=tuple(new if row == old else row for row in d.order)))


def with_storage(system, **changes):
    return replace(system, storage=(replace(system.storage[0], **changes), *system.storage[1:]))


def fault(system):
    with pytest.raises(SureError) as caught:
        verify_plan(system)
    assert caught.value.diagnostic.location is not None
    return caught.value.diagnostic.message


def test_a_loop_that_runs_the_wrong_way():
    assert fault(with_row(planned("dtw"), j, -j)) == "d(0,1) reads d(0,0), but the loops may run it first"


def test_a_loop_that_is_wrongly_called_parallel():
    broken = with_main(planned("dtw"), lambda d: replace(d, parallel=(d.order.index(j),)))
    assert fault(broken) == "d(0,1) reads d(0,0), but the loops may run it first"


def test_two_points_in_one_place():
    assert fault(with_row(planned("dtw"), j, j // 2)) == "d(0,0) and d(0,1) have the same place in the loops"


def test_a_definition_without_an_order():
    assert "has no place" in fault(with_main(planned("dtw"), lambda d: replace(d, order=None)))


def test_a_variable_without_storage():
    assert fault(replace(planned("dtw"), storage=())) == "'d' needs one sure.storage, but has 0"


def test_zeroing_that_the_plan_leaves_out():
    system = planned("copy")
    broken = replace(system, outputs=(replace(system.outputs[0], zeroed=True),))
    assert fault(broken) == "the plan has no place for the 'zeroed' of 'Y'"


def test_storage_that_is_folded_too_far():
    broken = with_storage(planned("dtw"), cell=(j + 1,), extents=(Affine.of(7),))
    assert fault(broken) == "d(0,-1) may overwrite d(-1,-1) before d(0,0) reads it"


def test_a_buffer_that_is_too_small_only_at_some_sizes():
    broken = with_storage(planned("dtw", ["M", "N"]), extents=(Affine.of(2), Affine.of(100)))
    assert fault(broken) == "d(-1,99) is kept outside its buffer of extents [2, 100] when M = 1, N = 100"


def test_a_place_outside_the_output():
    broken = with_storage(planned("trsolve"), cell=(i + 1,))
    assert fault(broken) == "x(2) is kept outside the elements of 'X' that the system writes"


def test_a_value_that_lands_on_a_finished_result():
    system = planned("scan")
    broken = with_storage(system, cell=(Affine.of(0), Affine.of(3)), extents=(), tensor="H")
    assert fault(broken) == "h(1,-1) may overwrite the result H[0][3]"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda loop: [replace(loop, starts=(Affine.of(1),))], "the loops never compute Y[0]"),
        (lambda loop: [replace(loop, step=2)], "the loops never compute Y[1]"),
        (
            lambda loop: [replace(loop, starts=(Affine.of(-1),))],
            "the loops compute Y[-1], which is not defined",
        ),
        (lambda loop: [loop, loop], "the loops compute Y[0] twice"),
        (lambda loop: [replace(loop, name="again", body=(loop,))], "the loops compute Y[0] twice"),
    ],
)
def test_loops_that_miss_or_repeat_a_point(change, words):
    system = planned("copy")
    (loop,) = loop_nest(system)
    assert next(coverage_faults(system, tuple(change(loop)))).diagnostic.message == words
