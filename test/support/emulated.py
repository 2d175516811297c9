"""Runs the NEON object of a program under qemu."""

import subprocess
from math import prod

import numpy as np

from support import DTYPES, shape_of


def run_on_neon(program, inputs, folder, **options):
    """The outputs of a program of fixed sizes. The arrays travel through standard input and output."""
    function = program.function
    tensors = [function.tensors[name] for name in function.inputs + function.outputs]
    sizes = {t.name: prod(shape_of(t)) * np.dtype(DTYPES[t.element]).itemsize for t in tensors}
    lines = [
        "#include <stdio.h>",
        f"int sure_kernel_{function.name}({'void *, ' * len(tensors)}long);",
        *(f"_Alignas(8) char tensor_{name}[{size}];" for name, size in sizes.items()),
        "int main(void) {",
        *(f"fread(tensor_{name}, 1, {sizes[name]}, stdin);" for name in function.inputs),
        f"int status = sure_kernel_{function.name}({''.join(f'tensor_{name}, ' for name in sizes)}2);",
        *(f"fwrite(tensor_{name}, 1, {sizes[name]}, stdout);" for name in function.outputs),
        "return status; }",
    ]
    (folder / "main.c").write_text("\n".join(lines))
    (folder / "kernel.o").write_bytes(program.emit("object", cpu="neon", **options))
    link = ["aarch64-linux-gnu-gcc", "-static", "main.c", "kernel.o", "-lm", "-lpthread"]
    subprocess.run(link, cwd=folder, check=True)
    given = b"".join(inputs[name].tobytes() for name in function.inputs)
    written = subprocess.run(["qemu-aarch64", folder / "a.out"], input=given, capture_output=True, check=True)
    outputs, start = {}, 0
    for name in function.outputs:
        tensor, part = function.tensors[name], written.stdout[start : start + sizes[name]]
        outputs[name], start = (
            np.frombuffer(part, DTYPES[tensor.element]).reshape(shape_of(tensor)),
            start + len(part),
        )
    return outputs
