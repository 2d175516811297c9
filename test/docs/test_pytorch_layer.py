"""The page that takes a PyTorch layer to a kernel, which must not need PyTorch to be checked."""

import importlib.util
import re

import numpy as np
import pytest

from support import ROOT
from support.conv3d import TOLERANCE, largest_error, numpy_conv3d
from sure_ir.ops import ActFnType, BatchNormMode

pytestmark = pytest.mark.slow

SHAPES = {"0.weight": (8, 4, 3, 3, 3), "0.bias": 8} | dict.fromkeys(
    ("1.weight", "1.bias", "1.running_mean", "1.running_var"), 8
)


def test_the_kernel_computes_the_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    state = {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    names = {"state": state, "x": random.standard_normal((2, 4, 5, 12, 12), np.float32)}
    page = (ROOT / "docs" / "pytorch-layer.md").read_text(encoding="utf-8")
    # Where PyTorch is installed its blocks run too: they replace the data, and compare the results.
    for block in re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if "torch" not in block or importlib.util.find_spec("torch"):
            exec(block, names)
    state = names["state"]
    wanted = numpy_conv3d(
        x_in=names["x"],
        filters=np.einsum("fcdhw->dhwcf", state["0.weight"]),
        bias=state["0.bias"],
        stride=(1, 2, 2),
        padding=(0, 0, 1, 1, 1, 1),
        dilation=(1, 1, 1),
        activation_fn=ActFnType.ReLU,
        batch_norm_mode=BatchNormMode.TRAINING,
        gamma=state["1.weight"],
        beta=state["1.bias"],
        running_means=state["1.running_mean"][:, None],
        running_variances=state["1.running_var"][:, None],
    )
    results = tuple(names[name] for name in ("y", "means", "variances", "new_means", "new_variances"))
    assert largest_error(results, wanted) <= TOLERANCE["f32"]
    assert (tmp_path / "conv_norm_kernel.py").read_text() == names["source"]
