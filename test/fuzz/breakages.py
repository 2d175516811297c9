"""Ways to break a valid program. Each changes the first system and gives the error that it has earned."""

import re

import pytest

from fuzz.draft import Equation
from fuzz.space import ZERO
from support import parse_function
from sure_ir.analysis.checks import check_function
from sure_ir.diagnostics import SureError

MARK = "1234"
"""A number that stands on the line at fault, and on no other."""


def _add(draft, value, variable="extra", condition=""):
    draft.equations.insert(
        draft.random.randint(0, len(draft.equations)), Equation(variable, condition, value)
    )


def _shifted(draft, variable, axis, distance):
    space = draft.space
    return space.tap(variable, [x + distance * (n == axis) for n, x in enumerate(space.axes)])


def _origin(draft):
    return draft.space.conditions((), draft.space.axes)


def _whole(draft):
    return draft.space.points(draft.space.within(draft.space.box))


def overlapping_equations(draft):
    _add(draft, MARK)
    _add(draft, MARK, condition=_origin(draft))
    return "the equations of 'extra' overlap"


def tap_beyond_the_halo(draft):
    space, random = draft.space, draft.random
    variable, axis = random.choice(list(draft.reach)), random.randrange(space.rank)
    beyond = draft.reach[variable][axis][0].evaluate(space.values) - 1
    _add(draft, f"{_shifted(draft, variable, axis, beyond)} + {MARK}")
    return f"{variable}.* which no .* covers"


def gap_at_one_point(draft):
    space = draft.space
    total = sum(space.axes, ZERO)
    _add(draft, "1", "holed", space.conditions([total - 1]))
    _add(draft, f"{space.tap('holed', space.axes)} + {MARK}")
    return "holed.* which no .* covers"


def two_inputs_for_one_point(draft):
    draft.inputs += [f"input region {_whole(draft)} : twice({draft.space.own}) = {n};" for n in (1, 2)]
    _add(draft, f"twice({draft.space.own}) + {MARK}")
    return "which two input faces cover"


def cycle_at_one_point(draft):
    names = [f"round{n}" for n in range(draft.random.randint(1, 4))]
    for name, following in zip(names, [*names[1:], names[0]], strict=True):
        _add(draft, f"{following}({draft.space.own}) + {MARK}", name, _origin(draft))
    return r"round\d.* depends on itself"


def cycle_between_neighbours(draft):
    space = draft.space
    axis = draft.random.randrange(space.rank)
    draft.domain = space.within(space.box)
    for name in space.values:
        space.values[name] += 1
    around = space.points(space.within([(low - 1, high + 1) for low, high in space.box]))
    for name, other, distance in (("ping", "pong", 1), ("pong", "ping", -1)):
        _add(draft, f"{_shifted(draft, other, axis, distance)} + {MARK}", name)
        draft.inputs.append(f"input region {around} : {name}({space.own}) = 0;")
    return "p[io]ng.* depends on itself"


def missing_bound(draft):
    draft.domain = draft.space.within(draft.space.box)
    del draft.domain[draft.random.randrange(len(draft.domain))]
    draft.domain.append(ZERO + int(MARK))
    return "the domain is unbounded"


def empty_domain(draft):
    draft.domain.append(-sum(draft.space.axes, ZERO) - 1)
    draft.domain.append(ZERO + int(MARK))
    return "the domain is empty"


def read_past_the_end(draft):
    space, n = draft.space, draft.random.randrange(draft.space.rank)
    subscript = space.form(space.axes[n] + draft.random.choice([1, -1]))
    head = f"input Short[{space.sizes[n]}] region {_whole(draft)}"
    draft.inputs.append(f"{head} : short({space.own}) = Short[{subscript}] + {MARK};")
    _add(draft, f"short({space.own})")
    draft.outputs.append(f"output All[1] region {_whole(draft)} : All[0] = short({space.own});")
    return "subscript out of range.*Short"


def write_past_the_end(draft):
    space, n = draft.space, draft.random.randrange(draft.space.rank)
    subscript = space.form(space.axes[n] + draft.random.choice([1, -1]))
    draft.outputs.append(
        f"output Short[{space.sizes[n]}] region {_whole(draft)} : Short[{subscript}] = {MARK};"
    )
    return "subscript out of range.*Short"


def face_through_the_domain(draft):
    space, n = draft.space, draft.random.randrange(draft.space.rank)
    draft.domain = space.within(space.box)
    space.values[str(space.sizes[n])] += 2
    points = space.points(space.within(space.box, [n]), [space.axes[n] - 1])
    draft.inputs.append(f"input {points} : extra({space.own}) = {MARK};")
    return "cuts the domain"


def misspelt_variable(draft):
    variable = draft.random.choice(list(draft.reach))
    _add(draft, f"{variable}x({draft.space.own}) + {MARK}")
    return f"(?s)'{variable}x'.*did you mean '{variable}'"


def tap_of_another_rank(draft):
    _add(draft, f"{draft.random.choice(list(draft.reach))}({draft.space.own},0) + {MARK}")
    return r"\bind(ex|ices)\b"


def product_of_indices(draft):
    _add(draft, f"{draft.random.choice(list(draft.reach))}(i*{draft.space.own}) + {MARK}")
    return "not affine"


def tensor_declared_twice(draft):
    name = re.search(r"Y\d+", draft.outputs[0])[0]
    draft.outputs.append(f"output {name}[1] region {_whole(draft)} : {name}[0] = {MARK};")
    return f"'{name}' is (already declared|declared twice)"


BREAKAGES = (
    overlapping_equations,
    tap_beyond_the_halo,
    gap_at_one_point,
    two_inputs_for_one_point,
    cycle_at_one_point,
    cycle_between_neighbours,
    missing_bound,
    empty_domain,
    read_past_the_end,
    write_past_the_end,
    face_through_the_domain,
    misspelt_variable,
    tap_of_another_rank,
    product_of_indices,
    tensor_declared_twice,
)


def assert_refused(case, breakage):
    """The error must be the expected one, on the line at fault. Gives that error."""
    # A file that has lost a parameter to its value, as in `mod N`, may have an empty domain.
    if breakage is empty_domain and re.search(r"mod [A-Z]", case.text):
        breakage = missing_bound
    pattern = breakage(case.drafts[0])
    with pytest.raises(SureError, match=pattern) as caught:
        check_function(parse_function(case.text, symbolic=tuple(case.sizes)))
    assert MARK in case.text.splitlines()[caught.value.diagnostic.location.line - 1], caught.value
    return caught.value
