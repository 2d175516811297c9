"""`sure_ir.torch.export`: a whole model as one program."""

import numpy as np
import pytest

import sure_ir

pytestmark = pytest.mark.slow


def exported(name):
    """The program, its input, and what torch gives for that."""
    import torch
    from torch.utils._pytree import tree_leaves

    from support.torch_models import MODELS

    torch.manual_seed(0)
    model, x = MODELS[name]()
    wanted = [y.detach().numpy() for y in tree_leaves(model.eval()(x))]
    return sure_ir.torch.export(model, x), x.numpy(), wanted


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("decoder", "native"),
        ("u_net", "native"),
        ("u_net", "nki-sim"),
        ("encoder", "reference"),
        ("recurrent", "reference"),
    ],
)
def test_a_model_agrees_with_torch(name, backend):
    program, x, wanted = exported(name)
    for actual, y in zip(program.compile(backend)(x).values(), wanted, strict=True):
        assert abs(actual - y).max() <= 1e-5 * abs(y).max()


def test_weights_are_held_once_and_never_printed():
    import torch

    model = torch.nn.Sequential(torch.nn.Embedding(3000, 8), torch.nn.Linear(8, 3000, bias=False))
    model[1].weight = model[0].weight
    keys = torch.tensor([5, 2999])
    program, wanted = sure_ir.torch.export(model, keys), model(keys).detach().numpy()
    assert [array.shape for array in program.constants.values()] == [(3000, 8)]
    assert len(program.emit("mlir")) < 5000
    model[0].weight.data.zero_()
    np.testing.assert_allclose(program.compile("reference")(input=keys.numpy())["Y"], wanted, atol=1e-5)


def test_what_cannot_be_a_program_is_refused_with_a_way_out():
    import torch

    class Sorting(torch.nn.Module):
        def forward(self, x):
            return (x + 1).sort().values

    with pytest.raises(sure_ir.SureError, match=r"(?s)one program: aten.sort.*torch.compile"):
        sure_ir.torch.export(Sorting(), torch.ones(3))
    with pytest.raises(sure_ir.SureError, match=r"model.eval\(\)"):
        sure_ir.torch.export(torch.nn.BatchNorm1d(3), torch.ones(2, 3))


def test_a_result_that_is_no_tensor_is_left_out(caplog):
    import torch

    class Caching(torch.nn.Module):
        def forward(self, x):
            return {"twice": 2 * x, "cache": object()}

    program = sure_ir.torch.export(Caching(), torch.ones(3))
    assert [tensor.name for tensor in program.signature.outputs] == ["twice"]
    assert "'cache' is not a tensor" in caplog.text
