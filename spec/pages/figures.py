"""Draws a trace as an animated SVG: the input below, the output above, and one output element at a
time."""

from collections.abc import Iterable, Iterator
from html import escape

import numpy as np

from convspec.spec.pages.tracing import Cell, Position, Trace
from convspec.spec.text import one_line

_WIDTH = 30
_DEPTH = 19
_SLANT = 9
_GAP = 34
_MARGIN = 6
_MOST_FRAMES = 36
_FRAME_SECONDS = 0.9
# Mid tones on no background, to suit light and dark pages.
_STYLE = """\
path{stroke-linejoin:round}
.input{fill:#3b8fd9;fill-opacity:.16;stroke:#3b8fd9}.output{fill:#21a58b;fill-opacity:.16;stroke:#21a58b}
.padding{fill:none;stroke:#8a939e;stroke-dasharray:3 3}.read{fill:#2474c4}.written{fill:#21a58b}
.pad-read{fill:#8a939e;fill-opacity:.45}.ray{fill:none;stroke:#8a939e;stroke-opacity:.8}
.bin{fill:none;stroke:#e8801a;stroke-width:1.5}.point{fill:#e8801a}.now{fill:#ff9d3c;stroke:#5a2d00}
.frame{visibility:hidden}.frame:first-of-type{visibility:visible}"""

Box = tuple[float, float, float, float]
"""Top, left, bottom and right, with pixel centres at whole numbers."""


def _hull(points: Iterable[Position], margins: Position = (0.5, 0.5)) -> Box:
    rows, columns = zip(*points)
    return (
        min(rows) - margins[0],
        min(columns) - margins[1],
        max(rows) + margins[0],
        max(columns) + margins[1],
    )


def _cells(size: Cell) -> list[Cell]:
    return [(row, column) for row in range(size[0]) for column in range(size[1])]


class _Plane:
    """A slanted plane, centred on x = 0, whose far edge lies at `top`."""

    def __init__(self, extent: Box, top: float) -> None:
        self._extent = extent
        self._top = top
        self.bottom = top + (extent[2] - extent[0]) * _DEPTH
        self.width = (extent[3] - extent[1]) * _WIDTH + (extent[2] - extent[0]) * _SLANT

    def at(self, row: float, column: float) -> Position:
        top, left, bottom, _ = self._extent
        x = (column - left) * _WIDTH + (bottom - row) * _SLANT - self.width / 2
        return round(float(x), 1), round(float(self._top + (row - top) * _DEPTH), 1)

    def corners(self, box: Box) -> list[Position]:
        return [self.at(box[row], box[column]) for row, column in ((0, 1), (0, 3), (2, 3), (2, 1))]

    def boxes(self, boxes: Iterable[Box], style: str, opacity: float | None = None) -> str:
        outline = "".join(
            f"M{'L'.join(f'{x:g} {y:g}' for x, y in self.corners(box))}Z" for box in boxes
        )
        shade = f' fill-opacity="{opacity:.2f}"' if opacity else ""
        return f'<path class="{style}"{shade} d="{outline}"/>' if outline else ""

    def cells(self, cells: Iterable[Position], style: str, opacity: float | None = None) -> str:
        return self.boxes((_hull([cell]) for cell in sorted(cells)), style, opacity)

    def dots(self, points: Iterable[Position], style: str, radius: float) -> str:
        places = (self.at(*point) for point in sorted(points))
        return "".join(
            f'<circle class="{style}" cx="{x:g}" cy="{y:g}" r="{radius}"/>' for x, y in places
        )


def _read_cells(trace: Trace, cell: Cell) -> list[Cell]:
    return [(int(row), int(column)) for row, column in np.argwhere(trace.weights[cell])]


def _bin(trace: Trace, cell: Cell) -> Box | None:
    """Around an output element's samples, with half their spacing to spare, or else around its
    pixels."""
    if points := trace.points.get(cell):
        spacing = [np.diff(sorted(set(axis))).min(initial=np.inf) for axis in zip(*points)]
        return _hull(points, (min(spacing[0], 2) / 2, min(spacing[1], 2) / 2))
    return _hull(read) if (read := _read_cells(trace, cell)) else None


def _frame(trace: Trace, cell: Cell, below: _Plane, above: _Plane, has_bins: bool) -> Iterator[str]:
    read = _read_cells(trace, cell)
    outside = trace.outside.get(cell, set())
    points = trace.points.get(cell, set())
    for source in read:
        yield below.cells(
            [source], "read", 0.2 + 0.65 * trace.weights[cell][source] / trace.weights[cell].max()
        )
    yield below.cells(outside, "pad-read")
    target = _hull([cell])
    rays = list[tuple[Position, Position]]()
    if points and not has_bins:
        rays = [(below.at(*point), above.at(*cell)) for point in sorted(points)]
    elif (
        window := _bin(trace, cell) if has_bins else (read or outside) and _hull([*read, *outside])
    ):
        rays = list(zip(below.corners(window), above.corners(target)))
    outline = "".join(f"M{a[0]:g} {a[1]:g}L{b[0]:g} {b[1]:g}" for a, b in rays)
    yield f'<path class="ray" d="{outline}"/>' * bool(rays)
    yield above.cells([cell], "written") + below.dots(points, "now", 3.2)


def as_svg(trace: Trace, title: str, has_bins: bool) -> str:
    inputs = _cells(trace.input_size)
    outputs = _cells(trace.output_size)
    padding, points = (
        set[Position]().union(*found.values()) for found in (trace.outside, trace.points)
    )
    bins = [box for cell in outputs if has_bins and (box := _bin(trace, cell))]
    above = _Plane(_hull(outputs), 0)
    below = _Plane(_hull([*inputs, *padding, *points]), above.bottom + _GAP)
    shown = outputs[:: -(-len(outputs) // _MOST_FRAMES)]
    # The still picture shows a typical element, not a corner.
    start = max(
        range(len(shown)),
        key=lambda n: (len(_read_cells(trace, shown[n])), -abs(n - len(shown) // 2)),
    )
    frames = [
        f'<g class="frame" style="animation-delay:{number * _FRAME_SECONDS:.1f}s">'
        + "".join(_frame(trace, cell, below, above, has_bins))
        + "</g>"
        for number, cell in enumerate(shown[start:] + shown[:start])
    ]
    motion = (
        "@media (prefers-reduced-motion:no-preference){"
        f".frame{{animation:turn {len(frames) * _FRAME_SECONDS:.1f}s step-end infinite}}}}"
        f"@keyframes "
        f"turn{{0%{{visibility:visible}}{100 / len(frames):.3f}%,100%{{visibility:hidden}}}}"
    )
    width = round(max(above.width, below.width) + 2 * _MARGIN)
    height = round(below.bottom + 2 * _MARGIN)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="{-width / 2:g} {-_MARGIN} {width} {height}">',
        f"<title>{escape(one_line(title))}</title><style>{_STYLE}\n{motion}</style>",
        below.cells(padding, "padding")
        + below.cells(inputs, "input")
        + above.cells(outputs, "output"),
        below.boxes(bins, "bin")
        + below.dots(points if len(points) <= 4 * len(outputs) else (), "point", 1.7),
        *frames,
        "</svg>\n",
    ]
    return "\n".join(parts)
