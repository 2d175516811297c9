"""Single operators against eager torch. Those of a family are compiled together, which saves time."""

import pytest

from support.torch_operators import OPERATORS, module_of, operands

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", OPERATORS)
def test_a_family_is_exported_whole(family):
    import torch
    from torch.utils._pytree import tree_leaves

    from sure_ir.torch import export
    from sure_ir.torch.tensors import to_tensor

    model, given = module_of(OPERATORS[family]), operands()
    kernel = export(model, **given).compile(fast_math=True)
    results = map(to_tensor, kernel({name: tensor.numpy() for name, tensor in given.items()}).values())

    for expression, value in zip(OPERATORS[family], model(**given), strict=True):
        wanted = tree_leaves(value)
        actual = [next(results) for _ in wanted]
        is_single = wanted[0].dtype is torch.float32
        tolerance = {"rtol": 2e-5, "atol": 2e-5} if is_single else {}
        torch.testing.assert_close({expression: actual}, {expression: wanted}, equal_nan=True, **tolerance)
