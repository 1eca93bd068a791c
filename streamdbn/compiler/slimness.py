"""Xiang's Definition 9: how high a slice is, against how wide."""

from itertools import combinations
from typing import NamedTuple

import networkx as nx

from streamdbn.compiler.sectioning import interface_after, subnet_families
from streamdbn.model import Model, Node


class SliceShape(NamedTuple):
    width: int | None  # None if nothing links a variable to its own past
    height: int
    slimness: float | None


def slice_shape(model: Model) -> SliceShape:
    """Distances are in the steady slice's moral graph. Pairs that no path joins are left out."""
    moral: nx.Graph[Node] = nx.Graph()
    for family in subnet_families(model, (), model.steady_age):
        moral.add_node(family.node)
        moral.add_edges_from(combinations({family.node, *family.scope}, 2))
    parts = [moral.subgraph(nodes).copy() for nodes in nx.connected_components(moral)]
    pairs = [(node, Node(node.name, node.lag + 1)) for node in interface_after(model, (), model.steady_age)]
    widths = [
        nx.shortest_path_length(part, *pair) for part in parts for pair in pairs if pair[0] in part and pair[1] in part
    ]
    width = int(max(widths)) if widths else None
    height = max((nx.diameter(part, usebounds=True) for part in parts), default=0)
    return SliceShape(width, height, height / width if width else None)
