"""`torch.compile(model, backend="sure")` against eager torch."""

import copy
import itertools
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    return torch


def notes(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "sure_ir.torch"]


def test_the_entry_point_needs_no_import():
    script = """if True:
        import sys, torch
        y = torch.compile(lambda x: (x * x).sum(), backend="sure")(torch.arange(4.0))
        print(y.item(), "sure_ir.targets.cpu.jit" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["14.0", "True"], done.stderr


@pytest.mark.parametrize("name", ["decoder", "u_net"])
def test_a_model_leaves_nothing_to_torch(torch, name, caplog):
    from support.torch_models import MODELS

    model, x = MODELS[name]()
    with torch.no_grad():
        actual = torch.compile(model.eval(), backend="sure", fullgraph=True)(x)
        torch.testing.assert_close(actual, model(x), rtol=1e-4, atol=1e-4)
    assert not notes(caplog)


def test_changed_shapes_and_weights(torch, caplog):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())
    compiled = torch.compile(model, backend="sure")
    with torch.no_grad():
        for x in (torch.randn(2, 4), torch.randn(5, 4), torch.randn(4, 5).T, torch.randn(0, 4)):
            torch.testing.assert_close(compiled(x), model(x))
            model[0].weight.data.mul_(-2)
            model[0].bias = torch.nn.Parameter(torch.randn(3))
            torch.testing.assert_close(compiled(x), model(x))
    assert not notes(caplog)


def test_what_we_lack_runs_in_torch_and_is_named(torch, caplog):
    def function(x):
        values, order = (2 * x).sort()
        return (values + 1).cummax(0).values.exp(), order.T, torch.rand_like(x) * 3

    x, results = torch.randn(3, 5), []
    for each in (torch.compile(function, backend="sure"), function):
        torch.manual_seed(1)
        results.append(each(x))
    torch.testing.assert_close(*results)
    (note,) = notes(caplog)
    assert all(name in note for name in ("aten.sort", "aten.cummax", "aten.rand"))
    assert not any(name in note for name in ("aten.exp", "aten.mul", "aten.add"))


@pytest.mark.parametrize(
    ("name", "fail"),
    [("sin", lambda: os._exit(1)), ("tan", lambda: any(itertools.repeat(0)))],
    ids=["exit", "loop"],
)
def test_a_crash_of_torch_mlir_is_only_an_operator_that_we_lack(torch, name, fail, caplog, monkeypatch):
    from torch_mlir.extras.fx_importer import FxImporter

    monkeypatch.setattr("sure_ir.torch.lowering._LEAST_SECONDS", 1)
    original = FxImporter.import_stateless_graph
    monkeypatch.setattr(
        FxImporter,
        "import_stateless_graph",
        lambda self, graph: fail() if f"aten.{name}" in str(graph) else original(self, graph),
    )
    x, operator = torch.randn(4), getattr(torch, name)
    torch.testing.assert_close(torch.compile(lambda x: operator(x) + 1, backend="sure")(x), operator(x) + 1)
    assert notes(caplog)[0].endswith(f"aten.{name}.default (torch-mlir crashes on it)")


def test_mutation_and_views_are_as_in_torch(torch):
    def function(x, y):
        x[1].add_(y[0])
        z = (x.T * 2).clone()
        z[z < 0] = 7
        return z, z[0], torch.cosine_similarity(x, y), x[0]

    first, y = torch.randn(2, 3), torch.randn(2, 3)
    second = first.clone()
    actual, wanted = torch.compile(function, backend="sure")(first, y), function(second, y)
    for results in (actual, wanted):
        results[1].zero_()
        results[3].fill_(5)
    torch.testing.assert_close((first, actual), (second, wanted), check_stride=True)


def test_a_step_of_training(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 4))
    twin, x, labels = copy.deepcopy(model), torch.randn(3, 2, 4, 4), torch.tensor([0, 3, 1])
    for each in (torch.compile(model, backend="sure"), twin):
        nn.functional.cross_entropy(each(x), labels).backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, twin)))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_the_gradient_of_attention(torch, caplog):
    def attend(q, k, v):
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(q, k, v, is_causal=True, enable_gqa=True).sin().sum()

    given = [torch.randn(1, heads, 3, 4, dtype=torch.float64, requires_grad=True) for heads in (4, 2, 2)]
    results = (torch.autograd.grad(f(*given), given) for f in (torch.compile(attend, backend="sure"), attend))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)
    assert not notes(caplog)


@pytest.mark.parametrize("size", [(8, 15), (5, 6)])
def test_the_gradient_of_nearest_neighbours(torch, size):
    def gradient(seed):
        return torch.ops.aten.upsample_nearest2d_backward(seed, size, (1, 2, 4, 5))

    seed = torch.randn(1, 2, *size)
    torch.testing.assert_close(torch.compile(gradient, backend="sure")(seed), gradient(seed))


def test_a_key_out_of_range_is_an_error(torch):
    table = torch.compile(torch.nn.Embedding(4, 2).requires_grad_(False), backend="sure")
    for key in (4, -1):
        with pytest.raises(IndexError, match="out of range"):
            table(torch.tensor([1, key]))


def test_an_unknown_option(torch):
    with pytest.raises(Exception, match="no option 'fast'"):
        torch.compile(torch.sin, backend="sure", options={"fast": True})(torch.ones(2))
