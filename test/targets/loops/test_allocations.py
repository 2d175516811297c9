"""A buffer of 2^64 bytes would be allocated as one of 0 bytes, so every lowering must refuse it."""

import pytest

from support import parse_function
from support.upstream import lowered
from sure_ir.diagnostics import SureError
from sure_ir.passes.form_stages import FormStages
from sure_ir.passes.lower_for_cpu import LowerForCpu
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_linalg import LowerToLinalg

OUTER_PRODUCT_AND_ITS_SUMS = """
N = 2147483648; M = 1073741824;
system product ((i,j) | 0 <= i < N, 0 <= j < M) { a(i,j) = a(i,j-1); b(i,j) = b(i-1,j); }
input A[N] ((i,j) | 0 <= i < N, j = -1) : a(i,j) = A[i];
input B[M] ((i,j) | i = -1, 0 <= j < M) : b(i,j) = B[j];
output internal T[N][M] region ((i,j) | 0 <= i < N, 0 <= j < M) : T[i][j] = a(i,j) * b(i,j);
system sums ((i,j) | 0 <= i < N, 0 <= j < M) { s(i,j) = s(i-1,j) + t(i,j); }
input region ((i,j) | 0 <= i < N, 0 <= j < M) : t(i,j) = T[i][j];
input ((i,j) | i = -1, 0 <= j < M) : s(i,j) = 0;
output Y[M] ((i,j) | i = N-1, 0 <= j < M) : Y[j] = s(i,j);
"""


@pytest.mark.parametrize("passes", [[LowerToAffine()], [LowerToLinalg()], [FormStages(), LowerForCpu()]])
def test_an_internal_tensor_that_no_machine_holds_is_refused(passes):
    with pytest.raises(SureError, match="'T' needs a buffer of 2147483648 x 1073741824 values") as refusal:
        lowered(parse_function(OUTER_PRODUCT_AND_ITS_SUMS), *passes)
    assert refusal.value.diagnostic.location.line == 6
