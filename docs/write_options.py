"""Write options.md, from the signatures and docstrings of all that is public."""

import inspect
import re
from pathlib import Path

import typer

import leanfeed as lf
from leanfeed import _cli, search

PAGE = Path(__file__).with_name("options.md")
HEAD = """# All options

<!-- Written by `python docs/write_options.py`. Edit the docstring or the declaration instead. -->

Every function and command that takes options. [The API](api.md) says which page explains each.
"""
# "name: meaning" under "Args:", or "name:" on a line of its own with its meaning below.
ENTRY = re.compile(r"^( *)([a-z_*]\w*(?:, \w+)*):\s+(.*(?:\n\1 +.*)*)\n?", re.MULTILINE)


def page():
    sections = [HEAD]
    for prefix, module in (("", lf), ("search.", search)):
        for name in sorted(module.__all__, key=lambda name: (name != "pack", name.lower())):
            sections += sections_of(prefix + name, getattr(module, name))
    commands = typer.main.get_command(_cli.application()).commands
    sections += [command_section(name, command) for name, command in commands.items()]
    return "\n".join(sections)


def sections_of(name, thing):
    if not inspect.isclass(thing):
        return [function_section(name, thing)] if arguments_of(thing) else []
    is_received = thing in (lf.Dataset, lf.Feed)
    is_made = inspect.isfunction(thing.__init__) and not hasattr(thing, "__dataclass_fields__")
    if issubclass(thing, BaseException) or not is_made:
        return []
    sections = [] if is_received else [function_section(name, thing)]
    for member, method in vars(thing).items():
        is_ours = inspect.isroutine(method) and inspect.getdoc(getattr(thing, member))
        if not member.startswith("_") and not member.endswith("_request") and is_ours:
            sections += sections_of(f"{name}.{member}", getattr(thing, member))
    return sections


def arguments_of(function):
    if not callable(function):
        return []
    return [it for it in inspect.signature(function).parameters.values() if it.name != "self"]


def function_section(name, function):
    arguments = arguments_of(function)
    prose, meanings = read_docstring(inspect.getdoc(function) or "", {it.name for it in arguments})
    if not meanings:
        shown = [it.replace(annotation=it.empty) for it in arguments]
        return f"## `{name}`\n\n`{name}{inspect.Signature(shown)}`\n\n{prose}\n"
    rows = []
    for it in arguments:
        stars = {it.VAR_POSITIONAL: "*", it.VAR_KEYWORD: "**"}.get(it.kind, "")
        default = "" if it.default is it.empty else f"`{it.default!r}`"
        rows.append((f"`{stars}{it.name}`", default, meanings.get(it.name, "")))
    return f"## `{name}`\n\n{prose}\n\n{table(rows)}"


def read_docstring(text, names):
    """Its paragraphs without the examples, and what it says of each argument."""
    text = re.split(r"^(?:Raises|Returns|Attributes|Examples?):$", text, flags=re.MULTILINE)[0]
    meanings = {}

    def take(entry):
        described = entry[2].lstrip("*").split(", ")
        if names.isdisjoint(described):
            return entry[0]
        meanings.update(dict.fromkeys(described, entry[3]))
        return ""

    paragraphs = re.split(r"\n\n+", ENTRY.sub(take, text).replace("Args:\n", "").strip())
    return "\n\n".join(it for it in paragraphs if not it.startswith((">>>", " "))), meanings


def command_section(name, command):
    rows = []
    for it in command.params:
        spelled = ", ".join(it.opts + it.secondary_opts)
        if not spelled.startswith("-"):
            spelled = it.metavar or spelled.upper()
        elif it.metavar:
            spelled += f" {it.metavar}"
        default = "" if it.required or it.default is None else f"`{it.default}`"
        rows.append((f"`{spelled}`", default, it.help or ""))
    return f"## `leanfeed {name}`\n\n{inspect.cleandoc(command.help)}\n\n{table(rows)}"


def table(rows):
    lines = [("option", "default", "meaning"), ("---",) * 3, *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
