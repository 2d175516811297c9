"""Names the packages. Four top-level folders install inside `sure_ir`, with or without symbolic links."""

from setuptools import find_packages, setup

TOP_LEVEL = ("dialects", "passes", "tools", "examples")

inside = find_packages(include=["sure_ir*"], exclude=[f"sure_ir.{folder}*" for folder in TOP_LEVEL])
beside = find_packages(include=[f"{folder}*" for folder in TOP_LEVEL])

setup(
    packages=inside + [f"sure_ir.{package}" for package in [*beside, "examples"]],
    package_dir={"sure_ir": "sure_ir"} | {f"sure_ir.{folder}": folder for folder in TOP_LEVEL},
)
