"""Flags that come from the declarations of `pack`'s options, and what commands share."""

import functools
import glob
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from leanfeed._packing.declaring import Flag, options_of, sign
from leanfeed._packing.options import Request

Command = Callable[..., None]
Packing = dict[str, Any]  # keywords for `pack`
Sources = Annotated[list[str], typer.Argument(help="Files, folders or patterns, or one store.")]
StorePath = Annotated[str, typer.Argument(help="The store's folder or URL.")]

PACK_OPTIONS = options_of(Request)


def with_pack_options(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command these options of `pack` as flags. Its `packing` gets those that were set."""
    flags = {name: flag for name in names if (flag := PACK_OPTIONS[name].flag)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: object) -> None:
            packing = {}
            for name, flag in flags.items():
                if (value := given.pop(name)) is not None:
                    packing[name] = _parsed(name, flag, value)
            command(**given, packing=packing)

        signature = inspect.signature(command)
        own = [it for it in signature.parameters.values() if it.name != "packing"]
        added = [_parameter(name, flag) for name, flag in flags.items()]
        sign(run, signature.replace(parameters=own + added))
        return run

    return decorate


def source_of(paths: list[str]) -> str | list[str] | dict[str, str]:
    """One path or several, or the sides of a corpus, as in source=train.en target=train.de."""
    if all(re.match(r"\w+=", path) and not glob.glob(path) for path in paths):
        return dict(path.split("=", 1) for path in paths)
    return paths[0] if len(paths) == 1 else paths


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    option = PACK_OPTIONS[name]
    spellings = [] if flag.has_opposite else [_spelled(name)]
    default = typer.Option(option.default, *spellings, help=option.help, metavar=flag.metavar)
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=flag.type)


def _parsed(name: str, flag: Flag, value: object) -> object:
    try:
        return flag.parse(value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=_spelled(name)) from None


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"
