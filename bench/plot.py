"""Draws a bar for each comparison, from 1 to the ratio of our median and the best peer's."""

import math
from html import escape

from harness import Comparison

WIDTH, LABELS, ROW, HEAD = 1060, 640, 17, 48
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)
BAR = "#2a7ab0"


def _x(ratio: float) -> int:
    """On a logarithmic scale, which stops at the outer ticks."""
    share = math.log(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0], TICKS[-1] / TICKS[0])
    return LABELS + round(share * (WIDTH - LABELS - 40))


def _text(x: int, y: int, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _row(comparison: Comparison, y: int) -> list[str]:
    left, right = sorted((_x(1), _x(comparison.advantage)))
    return [
        _text(LABELS - 8, y + 11, f"{comparison.measure}: {comparison.best_peer}", "end"),
        _box(left, y + 2, right - left, 11, BAR),
        _text(right + 5, y + 11, f"{comparison.advantage:.2f}", "start"),
    ]


def draw(rows: list[Comparison]) -> str:
    height = HEAD + ROW * len(rows) + 8
    title = "Ratio to the peer. Above 1, Elastic Train is ahead."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="11">',
        _box(0, 0, WIDTH, height, "white"),
        _text(WIDTH - 40, 16, title, "end"),
    ]
    for tick in TICKS:
        parts.append(_text(_x(tick), HEAD - 8, str(tick), "middle"))
        parts.append(_box(_x(tick), HEAD - 4, 1, height - HEAD, "#ddd"))
    for index, comparison in enumerate(rows):
        parts += _row(comparison, HEAD + ROW * index)
    return "\n".join([*parts, "</svg>\n"])
