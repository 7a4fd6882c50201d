"""Small plots as inline SVG. They take their colour from the page, and need no script."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from leanfeed._data.describing.tables import escaped, short

_WIDTH = 340
_HEIGHT = 250
_LEFT, _RIGHT = 52, 326
_TOP, _BOTTOM = 34, 204
_BLUE = "#3b7dd8"
_ORANGE = "#e07b22"

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Curve:
    """`chance` is what a model that knows nothing would give."""

    title: str
    x_label: str
    y_label: str
    points: Points
    chance: Points = ()

    def html(self) -> str:
        xs, ys = zip(*self.points, *self.chance, strict=True)
        x_ticks = _ticks(min(xs), max(xs))
        y_ticks = _ticks(min(ys), max(ys))
        x_at = _scale(x_ticks, _LEFT, _RIGHT)
        y_at = _scale(y_ticks, _BOTTOM, _TOP)

        def line(points: Points, style: str) -> str:
            spelled = " ".join(f"{x_at(x):.1f},{y_at(y):.1f}" for x, y in points)
            return f'<polyline points="{spelled}" fill="none" {style}/>'

        parts = [
            *_grid(y_ticks),
            *(_text(x_at(it), _BOTTOM + 15, _number(it)) for it in x_ticks),
            _text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, self.x_label),
            f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 11, self.y_label)}</g>',
            line(self.chance, 'stroke="currentColor" stroke-dasharray="4" opacity="0.5"'),
            line(self.points, f'stroke="{_BLUE}" stroke-width="2"'),
        ]
        return _svg(self.title, parts)


@dataclass(frozen=True)
class Bars:
    """A share for each of some names, and perhaps a second figure for each as a dot."""

    title: str
    names: Sequence[str]
    shares: Sequence[float]
    dots: Sequence[float] = ()

    def html(self) -> str:
        ticks = _ticks(0, max([*self.shares, *self.dots], default=1))
        y_at = _scale(ticks, _BOTTOM, _TOP)
        step = (_RIGHT - _LEFT) / max(len(self.names), 1)
        parts = _grid(ticks, lambda share: f"{100 * share:.3g}%")
        for number, (name, share) in enumerate(zip(self.names, self.shares, strict=True)):
            middle = _LEFT + step * (number + 0.5)
            box = f'x="{middle - 0.4 * step:.1f}" y="{y_at(share):.1f}" width="{0.8 * step:.1f}"'
            parts.append(
                f'<rect {box} height="{_BOTTOM - y_at(share):.1f}" fill="{_BLUE}" opacity="0.7">'
                f"<title>{escaped(short(name, 80))}: {share:.1%}</title></rect>"
            )
            turn = f"translate({middle + 4:.1f} {_BOTTOM + 10}) rotate(-35)"
            parts.append(f'<g transform="{turn}">{_text(0, 0, short(name, 11), "end")}</g>')
        for number, dot in enumerate(self.dots):
            place = f'cx="{_LEFT + step * (number + 0.5):.1f}" cy="{y_at(dot):.1f}"'
            parts.append(
                f'<circle {place} r="3.5" fill="{_ORANGE}"><title>{dot:.1%}</title></circle>'
            )
        return _svg(self.title, parts)


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span both."""
    if high <= low:
        high = low + (abs(low) or 1)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(it * power for it in (1, 2, 5, 10) if (high - low) / (it * power) <= 5.001)
    return [
        step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ]


def _scale(ticks: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _grid(ticks: Sequence[float], spelled: Callable[[float], str] = _number) -> list[str]:
    y_at = _scale(ticks, _BOTTOM, _TOP)
    return [
        f'<path d="M{_LEFT} {y_at(it):.1f}H{_RIGHT}" stroke="currentColor" opacity="0.15"/>'
        + _text(_LEFT - 5, y_at(it) + 4, spelled(it), "end")
        for it in ticks
    ]


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escaped(text)}</text>'


def _svg(title: str, parts: Sequence[str]) -> str:
    heading = f'<g font-size="13" font-weight="600">{_text(4, 16, short(title, 44), "start")}</g>'
    return (
        f'<svg role="img" aria-label="{escaped(title)}" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" fill="currentColor" font-size="11" '
        f'font-family="sans-serif">{heading}{"".join(parts)}</svg>'
    )
