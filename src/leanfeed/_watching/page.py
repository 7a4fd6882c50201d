"""The report as one HTML page, with no script and nothing to fetch."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from leanfeed._errors import printable
from leanfeed._system import format_size
from leanfeed._watching.chart import chart
from leanfeed._watching.findings import Finding, spell_call, spell_seconds
from leanfeed._watching.job import Job
from leanfeed._watching.probe.frames import is_users
from leanfeed._watching.report import verdict

_MOST_PROCESSES = 40


def render(job: Job, findings: list[Finding]) -> str:
    """The verdict first, then memory over time, then the stacks."""
    headline, _, outcome = verdict(job, findings).partition(". ")
    style = Path(__file__).with_name("page.css").read_text()
    stacks = "".join(_stacks(found) for found in findings)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(headline)} - leanfeed watch</title>
<style>{style}</style>
<header>
<p class="command">leanfeed watch: <code>{_text(job.command[:500])}</code></p>
<h1 class="{"alarm" if findings else "well"}">{_text(headline)}</h1>
<p>{_text(outcome)}{"" if job.is_over else " It was still running when this was written."}</p>
</header>
{"".join(_finding(found) for found in findings)}
<h2>Memory over time</h2>
{chart(job, findings)}
{_processes(job)}
{f"<h2>Stacks</h2>{stacks}" if stacks else ""}
</html>
"""


def _finding(found: Finding) -> str:
    return (
        f"<section><h3>{_text(found['kind'])} "
        f"<small>found after {spell_seconds(found['seconds'])}</small></h3>"
        f"<p>{_prose(found['summary'])}</p>"
        f"<p><b>Next:</b> {_prose(found['next_step'])}</p></section>"
    )


def _processes(job: Job) -> str:
    largest = sorted(job.everyone(), key=lambda process: -process.peak)[:_MOST_PROCESSES]
    rows = (
        [
            p.pid,
            *(format_size(p.largest[kind]) for kind in ("private", "shared", "file")),
            p.command,
        ]
        for p in largest
    )
    return _table(["process", "most private", "most shared", "most file-backed", "command"], rows)


def _stacks(found: Finding) -> str:
    evidence = found["evidence"]
    parts = [
        f"<details open><summary>process {stack['pid']}, thread {_text(stack['thread'])}</summary>"
        f"<pre>{''.join(map(_call, stack['frames']))}</pre></details>"
        for stack in evidence.get("stacks", ())
    ]
    if evidence.get("lines") and evidence["where"] != "native":
        rows = ([format_size(c["bytes"]), c["blocks"], spell_call(c)] for c in evidence["lines"])
        parts.append(_table(["kept while traced", "blocks", "allocated at"], rows))
    return f"<h3>{_text(found['kind'])}</h3>{''.join(parts)}" if parts else ""


def _call(call: dict[str, Any]) -> str:
    style = "own" if is_users(call["file"]) else "library"
    return f'<span class="{style}" title="{_text(call["file"])}">{_text(spell_call(call))}</span>\n'


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{_text(c)}</td>' for c in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _prose(sentence: str) -> str:
    """Text in which backticks set off code."""
    pieces = _text(sentence).split("`")
    return "".join(f"<code>{p}</code>" if index % 2 else p for index, p in enumerate(pieces))


def _text(value: object) -> str:
    return html.escape(printable(value))
