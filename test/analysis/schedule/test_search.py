"""The search, held against the corpus and against trying every small vector."""

import random
from itertools import product

import pytest

from support import corpus_file, corpus_files, enumerated, expected, load_function, parse_function
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.normals import face_normals
from sure_ir.analysis.schedule import check_tau, find_schedule
from sure_ir.diagnostics import SureError, handling
from sure_ir.dialects.affine import Affine

pytestmark = pytest.mark.slow


def system_of(path, **options):
    return load_function(path, **options).systems[0]


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def assert_legal(system, schedule, sizes=None):
    """Returns the latency, counted point by point."""
    concrete = schedule.applied_to(system).specialized(sizes)
    times = enumerated.firing_times(concrete)
    for value, read in enumerated.reads(concrete).items():
        for target in read:
            is_free = schedule.timing == "cell" and target[1] == value[1]
            assert times[target] <= times[value] if is_free else times[target] < times[value], (value, target)
    return max(times.values())[0] - min(times.values())[0] + 1 if times else 0


def least_latency(graph, tau, timing):
    """With the best offsets: start each variable as early as its taps allow. None if none will do."""
    starts, gaps = {}, {}
    for (name, point), read in graph.items():
        starts[name] = max(starts.get(name, -(10**9)), -dot(tau, point))
        for source, target in read:
            gap = dot(tau, target) - dot(tau, point) + (timing == "step" or target != point)
            gaps[name, source] = max(gaps.get((name, source), gap), gap)
    for _ in starts:
        for (name, source), gap in gaps.items():
            starts[name] = max(starts[name], starts[source] + gap)
    if any(starts[name] < starts[source] + gap for (name, source), gap in gaps.items()):
        return None
    times = [starts[name] + dot(tau, point) for name, point in graph]
    return max(times) - min(times) + 1


def computable_program(seed):
    """The first program of a random series that has no cycle."""
    generator = random.Random(seed)
    while True:
        text = enumerated.random_program(generator)
        system = parse_function(text).systems[0]
        if not enumerated.has_cycle(graph := enumerated.reads(system.specialized())):
            return text, system, graph


@pytest.mark.parametrize("path", corpus_files())
def test_no_small_tau_is_faster_on_the_corpus(path):
    schedule = find_schedule(system_of(path))
    if (best := expected(path)["best_small_tau_latency"]) is not None:
        assert schedule.latency <= best
        assert not schedule.against_flux
    assert (schedule.kind == "multidimensional") == path.stem.startswith("gauss_seidel")


@pytest.mark.parametrize(("stem", "latency"), [("stationary", 48), ("qr", 26), ("cg", 109), ("eig_qr", 36)])
def test_known_latencies_are_reached(stem, latency):
    system = system_of(corpus_file(stem))
    schedule = find_schedule(system)
    assert schedule.latency == assert_legal(system, schedule) == latency


@pytest.mark.parametrize("stem", ["gauss_seidel", "gauss_seidel_systolic"])
def test_times_of_several_dimensions_are_legal(stem):
    system = system_of(corpus_file(stem))
    schedule = find_schedule(system)
    assert {len(time) for time in schedule.times if time} == {2}
    assert_legal(system, schedule)


def test_entries_grow_with_the_sizes():
    schedule = find_schedule(system_of(corpus_file("cg"), params={"N": 10**6}))
    assert schedule.tau == (1, 1, 7 * 10**6)


@pytest.mark.parametrize("path", corpus_files())
def test_given_vectors_get_the_verdicts_of_the_corpus(path):
    system = system_of(path)
    for tried in expected(path)["linear"]:
        schedule = check_tau(system, tried["tau"])
        assert schedule.verdict == tried["verdict"]
        assert schedule.fault.hint if schedule.fault else schedule.latency == tried["latency"]


@pytest.mark.parametrize("seed", range(60))
def test_the_search_is_optimal_on_random_programs(seed):
    _, system, graph = computable_program(seed)
    timing, flux = ("cell" if seed % 3 == 0 else "step"), seed % 4 != 0
    flows = [(n, 1 if face.is_output else -1) for face, n in face_normals(system) if n and flux]

    def cost(tau):
        latency = least_latency(graph, tau, timing)
        against = sum(sign * dot(tau, normal) <= 0 for normal, sign in flows)
        return latency and (against, latency, sum(map(abs, tau)))

    best = min(filter(None, map(cost, product(range(-4, 5), repeat=2))), default=None)
    try:
        schedule = find_schedule(system, timing, flux)
    except SureError as error:
        assert best is None and "no affine schedule" in str(error)
        return
    latency = assert_legal(system, schedule)
    if schedule.tau is None:
        assert best is None
        return
    assert latency == schedule.latency == cost(schedule.tau)[1]
    assert best is None or cost(schedule.tau) <= best


@pytest.mark.parametrize("seed", range(100, 130))
def test_verdicts_on_random_programs(seed):
    _, system, graph = computable_program(seed)
    generator = random.Random(seed)
    tau, timing = (generator.randint(0, 3), generator.randint(-1, 2)), generator.choice(["step", "cell"])
    pairs = [(point, target) for (_, point), read in graph.items() for _, target in read]
    slacks = {pair: dot(tau, pair[0]) - dot(tau, pair[1]) for pair in pairs}
    is_legal = all(slack >= 1 or (timing == "cell" and p == q) for (p, q), slack in slacks.items())
    schedule = check_tau(system, tau, timing, flux=False)
    assert schedule.verdict == ("legal" if is_legal else "dependence")
    assert schedule.min_slack == min(slacks.values(), default=None)


def test_symbolic_schedules_are_legal_at_every_size():
    kinds = set()
    for seed in range(200, 240):
        system = parse_function(computable_program(seed)[0], symbolic=["N"]).systems[0]
        try:
            check_system(system)
            schedule = find_schedule(system)
        except SureError:
            continue
        kinds.add(schedule.kind)
        for size in (1, 2, 5, 9):
            assert_legal(system, schedule, {"N": size})
    assert kinds == {"linear", "multidimensional"}


def test_an_offset_grows_with_a_symbolic_size():
    text = """N = 4;
    system ((i) | 0 <= i < N) { sum(i) = sum(i-1) + 1;  share(i) = sum(i) / sum(N-1); }
    input ((i) | i = -1) : sum(i) = 0;
    output Y[N] region ((i) | 0 <= i < N) : Y[i] = share(i);"""
    schedule = find_schedule(parse_function(text, symbolic=["N"]).systems[0])
    assert (schedule.tau, schedule.offsets) == ((1,), {"share": Affine.of("N")})


def test_a_long_chain_gets_an_offset_for_each_link():
    links = "".join(f"v{n}(i) = v{n - 1}(i) + 1;" for n in range(300, 0, -1))
    text = f"""system ((i) | 0 <= i < 1000) {{ {links} v0(i) = v0(i-1); }}
    input ((i) | i = -1) : v0(i) = 0;
    output Y[1] ((i) | i = 999) : Y[0] = v300(i);"""
    remarks = []
    with handling(remarks.append):
        schedule = find_schedule(parse_function(text).systems[0])
    assert (schedule.latency, schedule.offsets["v123"], remarks) == (1300, Affine.of(123), [])
