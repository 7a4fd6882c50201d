"""How an option is declared, and how a function gets its keywords from the declarations."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, ParamSpec, TypeVar, cast, get_args

Given = TypeVar("Given")
Checked = TypeVar("Checked")
Call = TypeVar("Call")
Result = TypeVar("Result")
Keywords = ParamSpec("Keywords")


@dataclass(frozen=True)
class Flag:
    """An option on the command line. `parse` turns a `type` into what Python callers pass."""

    type: object
    metavar: str | None = None
    parse: Callable[[Any], object] = lambda value: value
    has_opposite: bool = True  # whether a boolean also has --no-NAME


TEXT = Flag(str)


@dataclass
class Option(Generic[Given, Checked]):
    """A field of a dataclass that is set to a `Given`, and is read as a `Checked`.

    `check(name, value)` converts, or raises `InputError`. It never sees None, which stands for
    `default`, or for `empty` where there is none. With no `flag`, the command lacks the option.
    """

    help: str
    check: Callable[[str, Any], object] = lambda name, value: value
    flag: Flag | None = TEXT
    default: object = None
    empty: object = None

    @property
    def unset(self) -> object:
        return self.empty if self.default is None else self.default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Checked:
        return cast(Checked, self.default if instance is None else vars(instance)[self.name])

    def __set__(self, instance: object, value: Given) -> None:
        vars(instance)[self.name] = self.unset if value is None else self.check(self.name, value)


def options_of(declared: type) -> dict[str, Option[object, object]]:
    found = {it.name: inspect.getattr_static(declared, it.name, None) for it in fields(declared)}
    return {name: option for name, option in found.items() if isinstance(option, Option)}


def takes(
    declared: Callable[Keywords, Call],
) -> Callable[[Callable[[Call], Result]], Callable[Keywords, Result]]:
    """Make a function of one dataclass into a function of its fields.

    Their help takes the place of the line "{options}" in its docstring.
    """
    options = options_of(cast(type, declared))
    parameters = [
        it.replace(annotation=get_args(it.annotation)[0]) if it.name in options else it
        for it in inspect.signature(declared).parameters.values()
    ]
    entries = "\n".join(
        textwrap.fill(f"{name}: {it.help}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, it in options.items()
    )

    def decorate(function: Callable[[Call], Result]) -> Callable[Keywords, Result]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @functools.wraps(function)
        def call(*args: Keywords.args, **kwargs: Keywords.kwargs) -> Result:
            signature.bind(*args, **kwargs)  # for a TypeError that names no private class
            return function(declared(*args, **kwargs))

        call.__doc__ = (inspect.getdoc(function) or "").replace("    {options}", entries)
        sign(call, signature)
        return call

    return decorate


def sign(function: Callable[..., object], signature: inspect.Signature) -> None:
    """Show a function to `help` and to typer as having this signature."""
    vars(function)["__signature__"] = signature
    function.__annotations__ = {name: it.annotation for name, it in signature.parameters.items()}
    function.__annotations__["return"] = signature.return_annotation
