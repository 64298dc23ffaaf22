"""A bar chart of seconds, as SVG."""

from collections.abc import Mapping
from html import escape

_FONT = 'font-family="sans-serif" font-size="14"'
_WIDTH, _LEFT, _ROW = 640, 130, 30


def bar_chart(title: str, seconds: Mapping[str, float]) -> str:
    scale, height = (_WIDTH - _LEFT - 70) / max(seconds.values()), _ROW * (len(seconds) + 1) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" {_FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(sorted(seconds.items(), key=lambda pair: pair[1]), 1):
        top, length = _ROW * row + 10, max(1, value * scale)
        colour = "#1f6feb" if name == "owed" else "#9aa4b2"
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8:.1f}" y="{top + 15}">{value:.1f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
