"""Object files, linked into a C program."""

import shutil
import subprocess

import pytest

from support.native import function_of, parallel, tensor
from sure_ir.dialects.signature import Signature
from sure_ir.targets.cpu.aot import c_header, object_file
from sure_ir.targets.cpu.host import cpu_target

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

PROGRAM = """
#include <complex.h>
#include <stdio.h>
#include "0.h"
#include "1.h"
#include "1.h"

int main(void) {
    const double x[3] = {0, 1, 4};
    double y[3], z[3];
    int first = sure_kernel_exp(x, y, 3, 2), second = sure_kernel_2_d__u00e9(x, z, 3, 0);
    printf("%d %d %.3f %.3f %d\\n", first, second, y[1], z[2], sure_kernel_exp(x, y, 0, 2));
    return 0;
}
"""


def test_two_kernels_link_into_one_program(tmp_path):
    for number, (name, op) in enumerate([("exp", "exp"), ("2-d*/é", "sqrt")]):
        work = f"""%m = memref.alloca(%int) : memref<?xf64>
            %x = memref.load %I[%i] : $I
            %y = math.{op} %x : f64
            memref.store %y, %double[%i] : $double"""
        body = parallel("%i", "%c0", "%int", "%c1", work)
        function = function_of(
            body, [tensor("I", "f64", "int")], [tensor("double", "f64", "int")], ["int"], name=name
        )
        (tmp_path / f"{number}.o").write_bytes(object_file(*function, cpu_target("host")))
        (tmp_path / f"{number}.h").write_text(c_header(function[1]))
    (tmp_path / "main.c").write_text(PROGRAM)
    command = [
        "gcc",
        *STRICT,
        "-Wl,--fatal-warnings",
        "main.c",
        "0.o",
        "1.o",
        "-lm",
        "-lpthread",
        "-o",
        "main",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True, timeout=60) == "0 0 2.718 2.000 2\n"


def test_any_names_give_a_valid_header():
    inputs = (tensor("a b", "bf16", "*/"), tensor("a_b", "i32"), tensor("threads", "f16", 2))
    header = c_header(Signature('"\n#error', inputs, (tensor("NULL", "f32", 1),), ("*/",)))
    checked = subprocess.run(
        ["gcc", *STRICT, "-fsyntax-only", "-xc", "-"], input=header, text=True, capture_output=True
    )
    assert checked.stderr == ""
