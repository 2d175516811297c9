"""Configures lit for `lit test/`. pytest runs the same tests through this file: see support/lit_tests.py."""

import os
import shutil
import sys

import lit.formats

config = globals()["config"]
config.name = "sure-ir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".sure", ".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
root = os.path.dirname(config.test_source_root)
config.test_exec_root = os.path.join(root, "build", "lit")

config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["SURE_IR_CACHE"] = os.environ.get(
    "SURE_IR_CACHE", os.path.join(config.test_exec_root, "cache")
)
config.environment["SURE_IR_VERIFY"] = "1"
config.substitutions.append(("%examples", os.path.join(root, "examples")))

if mlir_opt := shutil.which("mlir-opt-22") or shutil.which("mlir-opt"):
    config.available_features.add("mlir-opt")
    config.substitutions.append(("%mlir-opt", mlir_opt))
