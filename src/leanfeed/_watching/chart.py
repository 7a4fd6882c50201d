"""Memory over time, as an SVG picture."""

import math
from html import escape

from leanfeed._system import format_size
from leanfeed._watching.findings import Finding
from leanfeed._watching.job import Job
from leanfeed._watching.series import Series

_WIDTH = 900
_HEIGHT = 300
_LEFT = 66
_RIGHT = 16
_TOP = 24
_BOTTOM = 26
_COLOURS = 6
_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


class _Scale:
    """From seconds and bytes to the picture's coordinates."""

    def __init__(self, seconds: float, size: float) -> None:
        self.seconds = max(seconds, 0.1)
        self.size = max(size, 1.0)

    def x(self, time: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * time / self.seconds, 1)

    def y(self, size: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * size / self.size, 1)


def chart(job: Job, findings: list[Finding]) -> str:
    """The largest processes, their total, mapped files, epochs, findings and the limit."""
    largest = sorted(job.everyone(), key=lambda process: -process.peak)[: 2 * _COLOURS]
    curves = [(p.held, f"colour{i % _COLOURS}", p.name) for i, p in enumerate(largest)]
    if len(largest) > 1:
        curves.insert(0, (job.total, "total", "all, with shared pages counted once"))
    curves.append((job.file_backed, "mapped", "mapped files"))
    highest = max(series.highest(0, job.now) for series, _, _ in curves)
    limit_fits = job.limit <= 4 * highest
    scale = _Scale(job.now, 1.1 * max(highest, job.limit if limit_fits else 0))
    parts = [
        *_axes(scale),
        *_epochs(job, scale),
        *_limit(job, scale, limit_fits),
        *(_curve(series, style, scale) for series, style, _ in curves),
        *_marks(job, findings, scale),
    ]
    legend = "".join(f'<li><i class="{style}"></i>{escape(name)}</li>' for _, style, name in curves)
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory over time">'
        f'{"".join(parts)}</svg><ul class="legend">{legend}</ul>'
    )


def _curve(series: Series, style: str, scale: _Scale) -> str:
    """Each pixel's lowest and highest reading, so that no spike is lost."""
    columns: dict[int, tuple[int, int]] = {}
    for bucket in series.buckets:
        column = round(scale.x((bucket.start + bucket.end) / 2))
        low, high = columns.get(column, (bucket.low, bucket.high))
        columns[column] = min(low, bucket.low), max(high, bucket.high)
    points = (
        f"{x},{y}"
        for x, (low, high) in columns.items()
        for y in dict.fromkeys([scale.y(high), scale.y(low)])
    )
    return f'<polyline class="{style}" points="{" ".join(points)}"/>'


def _axes(scale: _Scale) -> list[str]:
    parts = []
    for size in _round_steps(scale.size):
        y = scale.y(size)
        parts.append(_line("grid", _LEFT, y, _WIDTH - _RIGHT, y))
        parts.append(_text("end", _LEFT - 8, y + 4, format_size(size) if size else "0"))
    unit, length = next((u for u in _TIME_UNITS if scale.seconds >= 3 * u[1]), _TIME_UNITS[-1])
    for time in _round_steps(scale.seconds / length):
        parts.append(_text("middle", scale.x(time * length), _HEIGHT - 8, f"{time:g} {unit}"))
    return parts


def _round_steps(most: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(most / 6))
    step = next(factor * power for factor in (1, 2, 5, 10) if most / (factor * power) <= 7)
    return [index * step for index in range(int(most / step) + 1)]


def _epochs(job: Job, scale: _Scale) -> list[str]:
    parts = []
    free_from = 0.0
    for time, epoch in job.epochs:
        x = scale.x(time)
        parts.append(_line("epoch", x, _TOP - 4, x, _HEIGHT - _BOTTOM))
        if free_from <= x < _WIDTH - 70:
            parts.append(_text("start", x + 3, _TOP - 8, f"epoch {epoch}"))
            free_from = x + 80
    return parts


def _limit(job: Job, scale: _Scale, fits: bool) -> list[str]:
    """A limit far above the curves is drawn at the top edge, so that they aren't flattened."""
    y = scale.y(job.limit) if fits else _TOP
    label = f"limit: {format_size(job.limit)}" + ("" if fits else ", far above this scale")
    return [_line("limit", _LEFT, y, _WIDTH - _RIGHT, y), _text("alarm", _LEFT + 6, y + 15, label)]


def _marks(job: Job, findings: list[Finding], scale: _Scale) -> list[str]:
    parts = []
    for index, found in enumerate(findings):
        time = min(found["evidence"].get("at_seconds", found["seconds"]), job.now)
        x, y = scale.x(time), _HEIGHT - _BOTTOM - 12 - 15 * (index % 4)
        parts.append(f'<circle cx="{x}" cy="{y}" r="4"/>')
        parts.append(_text("alarm end", x - 8, y + 4, found["kind"]))
    return parts


def _line(style: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _text(style: str, x: float, y: float, text: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'
