"""Pipelines: from their text to passes, and running those."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args, get_origin, get_type_hints

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, ParameterListType, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.utils.hints import isa

from sure_ir.diagnostics import SureError, UsageError, suggest
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.text import verify
from sure_ir.dialects.xdsl_patches.mlir_parser import first_line

PassTable = Mapping[str, Callable[[], type[ModulePass]]]
_WANTED = {bool: "true or false", int: "an integer", float: "a number", str: "a word"}


def parse_passes(pipeline: str, known: PassTable) -> list[ModulePass]:
    """Read `first{key=value key=value},second`, with or without MLIR's `builtin.module(...)` around it."""
    anchored = re.fullmatch(r"\s*builtin\.module\((.*)\)\s*", pipeline, re.DOTALL)
    text = _without_stray_blanks(anchored[1] if anchored else pipeline)
    try:
        specs = list(parse_pipeline(text))
    except (ArgSpecParseError, ValueError):
        raise UsageError(
            f"cannot read the passes and options in '{pipeline}'",
            hint="write --pass=\"key=value key=1,2,3\", or -p 'first{key=value},second'",
        ) from None
    _refuse_repeated_options(text)
    for spec in specs:
        if spec.name not in known:
            raise UsageError(f"there is no pass '{spec.name}'", hint=suggest(spec.name, known))
    return [configure(known[spec.name](), spec.parameters, f"--{spec.name}") for spec in specs]


def _without_stray_blanks(pipeline: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\])*")|\s*([,={}])\s*', lambda match: match[1] or match[2], pipeline.strip())


def _refuse_repeated_options(pipeline: str) -> None:
    """xDSL's parser would keep the last value without a word."""
    unquoted = re.sub(r'"(?:\\.|[^"\\])*"', "", pipeline)
    for name, options in re.findall(r"([\w-]+)\{([^{}]*)\}", unquoted):
        keys = [option.partition("=")[0].replace("_", "-") for option in options.split()]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise UsageError(f"the option '{repeated[0]}' of --{name} is given twice", hint="keep one")


def options_of(pass_type: type[ModulePass]) -> dict[str, dataclasses.Field[Any]]:
    """The options of a pass, as the command line spells them."""
    fields = (field for field in dataclasses.fields(pass_type) if field.init and field.name != "name")
    return {field.name.replace("_", "-"): field for field in fields}


def describe_type(option_type: Any) -> str:
    if get_origin(option_type) is tuple:
        return f"{describe_type(get_args(option_type)[0])}, or several with commas between"
    choices = [choice for choice in get_args(option_type) if choice is not type(None)]
    return " or ".join(map(describe_type, choices)) or _WANTED.get(option_type, str(option_type))


def configure(pass_type: type[ModulePass], given: Mapping[str, object], user_name: str) -> ModulePass:
    """The pass with these options. `user_name` is what the caller knows it as, for messages."""
    options, types = options_of(pass_type), get_type_hints(pass_type)
    checked = {}
    for key, value in given.items():
        field = options.get(key.replace("_", "-"))
        if field is None:
            listed = f"its options are {', '.join(options)}" if options else "it takes none"
            raise UsageError(f"{user_name} has no option '{key}'", hint=listed)
        if value is not None:
            values = tuple(value) if isinstance(value, tuple | list) else (value,)
            checked[field.name] = _checked(values, types[field.name], f"the option '{key}' of {user_name}")
    try:
        return pass_type.from_spec(ArgSpec(pass_type.name, checked))
    except ValueError as error:
        raise UsageError(first_line(error)) from None


def _checked(values: tuple[Any, ...], option_type: Any, what: str) -> ParameterListType:
    is_switch = bool in (option_type, *get_args(option_type))
    if is_switch and values in ((), (0,), (1,)):
        return (values != (0,),)
    if option_type is float and len(values) == 1 and type(values[0]) is int:
        return (float(values[0]),)
    fits = isa(values, option_type) or (len(values) == 1 and isa(values[0], option_type))
    # To Python a bool is an int, so `tile=true` would pass for a size.
    if not values or not fits or (not is_switch and any(isinstance(value, bool) for value in values)):
        written = ",".join(str(v).lower() if isinstance(v, bool) else str(v) for v in values)
        raise UsageError(f"{what} takes {describe_type(option_type)}, not '{written}'")
    return values


def run_passes(
    passes: Iterable[ModulePass], context: Context, module: ModuleOp, verifies: bool = True
) -> None:
    """Apply each pass and verify what it leaves. Whatever goes wrong in one is reported as a `SureError`."""
    for each in passes:
        try:
            each.apply(context, module)
        except SureError:
            raise
        except Exception as error:
            raise SureError(
                f"--{each.name} failed: {type(error).__name__}: {first_line(error)}",
                location_of(module.body.block.first_op),
            ) from error
        if verifies:
            verify(module, f"--{each.name} left invalid IR: ")
