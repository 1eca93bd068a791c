"""The sets of continuous variables that continuous arcs connect. Given the discrete states, each is independent."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from streamdbn.model.distributions import Distribution
from streamdbn.model.nodes import Node


class Block(NamedTuple):
    """Every field is sorted, and covers all ages."""

    variables: tuple[str, ...]
    covariates: tuple[str, ...]  # always known, so they connect nothing
    axes: tuple[Node, ...]  # the discrete parents
    carried: tuple[Node, ...]  # what the next slice needs, as seen from this one: x@t-2 needs x and x@t-1


def find_blocks(linked: Mapping[str, Sequence[Distribution]], static: Collection[str]) -> tuple[Block, ...]:
    """`linked` has each linked variable's distributions. Any other input is a covariate."""
    graph: nx.Graph[str] = nx.Graph()
    graph.add_nodes_from(linked)
    for name, distributions in linked.items():
        graph.add_edges_from((name, node.name) for each in distributions for node in each.inputs if node.name in linked)
    blocks = []
    for names in nx.connected_components(graph):
        distributions = [each for name in names for each in linked[name]]
        inputs = {node for each in distributions for node in each.inputs}
        carried = {Node(node.name, lag) for node in inputs if node.name in names for lag in range(node.lag)}
        carried |= {Node(name) for name in names if name in static}
        block = Block(
            variables=tuple(sorted(names)),
            covariates=tuple(sorted({node.name for node in inputs} - names)),
            axes=tuple(sorted({node for each in distributions for node in each.axes})),
            carried=tuple(sorted(carried)),
        )
        blocks.append(block)
    return tuple(sorted(blocks))
