"""Draws a template as SVG: the two-slice graph, and beside it the junction tree with its linkages."""

import math
from collections.abc import Iterable
from html import escape
from statistics import fmean
from typing import NamedTuple

import networkx as nx

from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.sectioning import subnet_families
from streamdbn.errors import StreamDBNError
from streamdbn.model import Node

_MOST_VARIABLES = 300
_CHARACTER = 7.3
_LINE = 15
_GAP = 22
_LEVEL = 66
_TOP = 78
_LINE_CHARACTERS = 26
_BENDS = (0, 45, -45, 80, -80, 130, -130)  # an arc takes the first that passes no other variable
_INK = "#333"
_BLUE = "#1f6fb2"
_ORANGE = "#c8560f"
_STROKES = {"forward": _BLUE, "backward": _ORANGE}
_FILLS = {"plain": "#fff", "sensor": "#eee", "forward": "#d6e8f7", "backward": "#fbe3d0"}


class _Box(NamedTuple):
    x: float  # of the centre
    y: float
    lines: list[str]
    style: str

    @property
    def width(self) -> float:
        return _width(self.lines)

    @property
    def height(self) -> float:
        return _LINE * len(self.lines) + 10

    def border_toward(self, x: float, y: float) -> tuple[float, float]:
        across = x - self.x
        down = y - self.y
        share = 1 / max(abs(across) / (self.width / 2 + 2), abs(down) / (self.height / 2 + 2), 1e-9)
        return self.x + across * share, self.y + down * share

    def svg(self) -> str:
        top = self.y - self.height / 2
        stroke = _STROKES.get(self.style, _INK)
        frame = (
            f'<rect x="{self.x - self.width / 2:.0f}" y="{top:.0f}" width="{self.width:.0f}" height="{self.height}" '
            f'rx="8" fill="{_FILLS[self.style]}" stroke="{stroke}"/>'
        )
        return frame + "".join(_text(self.x, top + _LINE * (k + 1) + 1, line) for k, line in enumerate(self.lines))


class _Panel(NamedTuple):
    parts: list[str]
    right: float
    bottom: float


def _width(lines: list[str]) -> float:
    return max(map(len, lines)) * _CHARACTER + 18


def _text(x: float, y: float, text: str, extra: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(text)}</text>'


def _wrapped(scope: Scope) -> list[str]:
    lines = [""]
    for name in map(str, scope):
        if lines[-1] and len(lines[-1]) + len(name) >= _LINE_CHARACTERS:
            lines.append("")
        lines[-1] += " " * bool(lines[-1]) + name
    return lines


def _control_point(start: _Box, end: _Box, bend: float) -> tuple[float, float]:
    across = end.x - start.x
    down = end.y - start.y
    scale = bend / (math.hypot(across, down) or 1)
    return (start.x + end.x) / 2 + down * scale, (start.y + end.y) / 2 - across * scale


def _arrow(start: _Box, end: _Box, colour: str, bend: float) -> str:
    middle = _control_point(start, end, bend)
    points = (f"{x:.0f} {y:.0f}" for x, y in (start.border_toward(*middle), middle, end.border_toward(*middle)))
    return '<path d="M{} Q{} {}" fill="none" stroke="{}" marker-end="url(#arrow)"/>'.format(*points, colour)


def _arcs(template: Template) -> list[tuple[Node, Node]]:
    network = template.network
    static = [family for family in subnet_families(network, (), 0) if network.variables[family.node.name].static]
    families = subnet_families(network, (), template.steady_age) + static
    distributions = {
        family.node: network.variables[family.node.name].distribution_at(family.age) for family in families
    }
    return [
        (parent, node)
        for node, distribution in distributions.items()
        if distribution
        for parent in distribution.parents
    ]


def _place(template: Template, earlier: set[Node]) -> dict[Node, _Box]:
    """Slice t has a row for each level of its graph. An earlier slice is a column, so its arcs leave at all heights."""
    graph = template.network.slice_graph(template.steady_age)
    levels = []
    across = dict[str, float]()
    for names in nx.topological_generations(graph):
        # Each variable goes under the middle of its parents, which spares most crossings.
        pull = {name: fmean([across[parent] for parent in graph.predecessors(name)] or [0]) for name in names}
        ordered = sorted(names, key=lambda name: (pull[name], name))
        across |= {name: k - (len(names) - 1) / 2 for k, name in enumerate(ordered)}
        levels.append(list(map(Node, ordered)))
    boxes = {}
    left = 2.0 * _GAP
    for lag in sorted({node.lag for node in earlier}, reverse=True):
        width = max(_width([node.name]) for node in earlier if node.lag == lag)
        y = 0.0
        for depth, level in enumerate(levels):
            for node in filter(earlier.__contains__, (Node(name, lag) for name, _ in level)):
                y = max(y + 36, _TOP + 20 + depth * _LEVEL)
                boxes[node] = _Box(left + width / 2, y, [node.name], _style(template, node))
        left += width + 4 * _GAP
    for depth, level in enumerate(levels):
        x = left + (max(map(_row_width, levels)) - _row_width(level)) / 2
        for node in level:
            boxes[node] = _Box(
                x + _width([node.name]) / 2, _TOP + 20 + depth * _LEVEL, [node.name], _style(template, node)
            )
            x += boxes[node].width + 2 * _GAP
    return boxes


def _graph_panel(template: Template) -> _Panel:
    arcs = _arcs(template)
    boxes = _place(template, {parent for parent, _ in arcs if parent.lag})
    parts = []
    for lag in sorted({node.lag for node in boxes}):
        xs = [box.x for node, box in boxes.items() if node.lag == lag]
        parts.append(_text((min(xs) + max(xs)) / 2, _TOP - 8, f"slice t-{lag}" if lag else "slice t"))
    for parent, child in arcs:
        start = boxes[parent]
        end = boxes[child]
        bend = next((bend for bend in _BENDS if _is_clear(start, end, bend, boxes.values())), 0)
        parts.append(_arrow(start, end, _ORANGE if parent.lag else _INK, bend))
    right = max(box.x + box.width / 2 for box in boxes.values())
    bottom = max(box.y for box in boxes.values())
    return _Panel([*parts, *(box.svg() for box in boxes.values())], right + 4 * _GAP, bottom + 2 * _GAP)


def _row_width(nodes: list[Node]) -> float:
    return sum(_width([node.name]) + 2 * _GAP for node in nodes) - 2 * _GAP


def _is_clear(start: _Box, end: _Box, bend: float, boxes: Iterable[_Box]) -> bool:
    x, y = _control_point(start, end, bend)
    weights = [((1 - s) ** 2, 2 * s * (1 - s), s**2) for s in (k / 24 for k in range(1, 24))]
    points = [(a * start.x + b * x + c * end.x, a * start.y + b * y + c * end.y) for a, b, c in weights]
    others = (box for box in boxes if box not in (start, end))
    return not any(
        abs(x - box.x) < box.width / 2 + 4 and abs(y - box.y) < box.height / 2 + 4 for box in others for x, y in points
    )


def _style(template: Template, node: Node) -> str:
    if node in template.interface:
        return "forward"
    return "backward" if node.lag else "plain" if template.network.variables[node.name].discrete else "sensor"


def _branch(parent: _Box, child: _Box) -> str:
    ends = f"M{parent.x:.0f} {parent.y + parent.height / 2:.0f} {child.x:.0f} {child.y - child.height / 2:.0f}"
    weight = "" if child.style == "plain" else ' stroke-width="3"'
    return f'<path d="{ends}" stroke="{_STROKES.get(child.style, _INK)}"{weight}/>'


def _tree_panel(template: Template, left: float) -> _Panel:
    subnet = template.steady
    tree = subnet.tree
    labels = [[*_wrapped(clique), f"[{cells(clique, tree.sizes):,}]"] for clique in tree.cliques]
    parents = list(tree.parents)
    styles = ["plain"] * len(labels)
    for style, linkages in [("forward", subnet.forward), ("backward", subnet.backward)]:
        for linkage in filter(lambda linkage: linkage.nodes, linkages):
            labels.append(_wrapped(linkage.nodes))
            parents.append(tree.host(linkage.nodes))
            styles.append(style)
    # A parent comes before its children, so one pass up gives each subtree's span, and one pass down its place.
    below = [0.0] * len(labels)
    spans = [0.0] * len(labels)
    for index in reversed(range(len(labels))):
        spans[index] = max(_width(labels[index]) + _GAP, below[index])
        below[parents[index]] += spans[index] * bool(index)
    step = _LINE * max(map(len, labels)) + 44
    boxes: list[_Box] = []
    free: list[float] = []
    for index, parent in enumerate(parents):
        start, y = (free[parent], boxes[parent].y + step) if index else (left, _TOP + step / 2 - 22)
        boxes.append(_Box(start + spans[index] / 2, y, labels[index], styles[index]))
        free.append(start + (spans[index] - below[index]) / 2)
        free[parent] += spans[index] * bool(index)
    links = [_branch(boxes[parent], box) for box, parent in zip(boxes[1:], parents[1:], strict=True)]
    return _Panel([*links, *(box.svg() for box in boxes)], left + spans[0], max(box.y for box in boxes) + step / 2)


def draw(template: Template) -> str:
    if len(template.network.variables) > _MOST_VARIABLES:
        raise StreamDBNError(f"A picture of more than {_MOST_VARIABLES} variables cannot be read. Use --json.")
    graph = _graph_panel(template)
    left = max(graph.right, 380)
    tree = _tree_panel(template, left)
    title = (
        f"Junction tree: {template.sectioning.method} sectioning, total state space "
        f"{template.steady.tree.state_space:,}"
    )
    headings = [
        _text(_GAP, 24, template.model.name, 'font-weight="bold"'),
        _text(_GAP, 42, "orange: temporal arcs; blue: interface", 'fill="#666"'),
        _text(left, 24, title, 'font-weight="bold"'),
        _text(left, 42, "blue: forward linkages; orange: backward linkages; [states]", 'fill="#666"'),
    ]
    width = max(tree.right, left + _width([title])) + _GAP
    height = max(graph.bottom, tree.bottom)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            'font-family="monospace" font-size="12">',
            '<marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
            '<path d="M0 0 8 4 0 8z" fill="#555"/></marker><rect width="100%" height="100%" fill="#fff"/>',
            *headings,
            *graph.parts,
            *tree.parts,
            "</svg>\n",
        ]
    )
