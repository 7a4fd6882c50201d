"""The `leanfeed` command: arguments in, tables and progress out.

Each command is a function in the module of its own name, which imports what it needs when it runs.
"""

import importlib
import sys
import warnings
from typing import NoReturn

import typer

from leanfeed._errors import DataWarning, Error, printable

_COMMANDS = ("pack", "info", "verify", "export", "plan", "train", "predict", "evaluate", "watch")


def application() -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(no_args_is_help=True)(_leanfeed)
    for name in _COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    return app


def main() -> None:
    """Run the command line. Errors that a user can mend are printed without a traceback."""
    _show_warnings_plainly()
    try:
        application()(prog_name="leanfeed")
    except (Error, OSError, ModuleNotFoundError) as error:
        print(_lines("error", error), end="", file=sys.stderr)
        sys.exit(1)


def _leanfeed(
    version: bool = typer.Option(
        False,
        "--version",
        help="Print the version and exit.",
        is_eager=True,
        callback=lambda asked: asked and _print_version(),
    ),
) -> None:
    """Train on data bigger than memory, inside a memory budget that is kept."""


def _print_version() -> NoReturn:
    print("leanfeed", sys.modules["leanfeed"].__version__)
    raise typer.Exit


def _lines(prefix: str, message: object) -> str:
    return f"{prefix}: " + "".join(f"{printable(line)}\n" for line in str(message).split("\n"))


def _show_warnings_plainly() -> None:
    usual = warnings.formatwarning

    def plain(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        line: str | None = None,
    ) -> str:
        if issubclass(category, DataWarning):
            return _lines("warning", message)
        return usual(message, category, filename, lineno, line)

    warnings.formatwarning = plain
