"""PyTorch models as programs, and programs as autograd functions. This needs the `torch` extra."""

from importlib.util import find_spec

from sure_ir.diagnostics import UsageError

if find_spec("torch") is None:
    raise UsageError("sure_ir.torch needs PyTorch", hint="pip install 'sure-ir[torch]'")

from sure_ir.torch.autograd import function
from sure_ir.torch.exporting import export

__all__ = ["export", "function"]
