"""`sure_ir.torch.function`: a program under autograd."""

import pytest

import sure_ir

pytestmark = pytest.mark.slow
LAYER = """type f64; B = 2; N = 3; M = 4;
input X[B][N], W[N][M]; output Y[B][M], S[M];
Y[b][m] = tanh(sum(n : X[b][n] * W[n][m]));
S[m] = sum(b : Y[b][m]);"""


@pytest.fixture(scope="module")
def layer():
    return sure_ir.torch.function(sure_ir.parse(LAYER, symbolic=["B"]))


@pytest.mark.parametrize("batch", [5, 0])
def test_parameters_views_and_an_empty_batch(layer, batch):
    import torch

    def in_torch(x, w):
        return (y := (x @ w).tanh()), y.sum(0)

    x = torch.randn(6, batch, dtype=torch.float64, requires_grad=True)
    w = torch.nn.Parameter(torch.randn(3, 4, dtype=torch.float64))
    results = []
    for each in (layer, in_torch):
        y, total = each(x[::2].T, w)
        results.append((y, total, torch.autograd.grad(y.sum() + total.exp().sum(), (x, w))))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)


def test_gradcheck(layer):
    import torch

    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3), (3, 4)))
    assert torch.autograd.gradcheck(layer, (x, w))
    assert torch.autograd.gradcheck(lambda w: layer(W=w, X=x.detach())[1], w)


def test_an_output_may_be_changed_in_place(layer):
    import torch

    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3), (3, 4)))
    results = (torch.autograd.grad(y.sum(), w) for y in (layer(x, w)[0].mul_(3), 3 * (x @ w).tanh()))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)


def test_wrong_arguments(layer):
    import torch

    x = torch.ones(2, 3, dtype=torch.float64)
    with pytest.raises(sure_ir.SureError, match="takes the tensors X, W"):
        layer(x)
    with pytest.raises(sure_ir.SureError, match="'W' must have dtype float64"):
        layer(x, torch.ones(3, 4))


def test_the_extents_of_a_signature_are_integers():
    assert [int(extent) for extent in sure_ir.parse(LAYER).signature.inputs[1].extents] == [3, 4]
