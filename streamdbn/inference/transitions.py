"""A block's steady slice with no readings, as one linear map."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.junction_tree import Scope
from streamdbn.model import Node
from streamdbn.tape.gaussian.parameters import unread_variance


class Transition(NamedTuple):
    """nodes = matrix @ carried before + inputs @ covariates + offset + noise @ independent standard Gaussians"""

    nodes: Scope  # the block's carried nodes, then its other variables
    matrix: Floats  # [..., nodes, carried]
    inputs: Floats  # [..., nodes, covariates]
    offset: Floats  # [..., nodes]
    noise: Floats  # [..., nodes, variables that are drawn]


def transition(block: GaussianBlock, states: Mapping[Node, int | Ints], leaves: bool = True) -> Transition:
    """With the discrete parents in these states. Arrays of states give the result their shape as leading axes."""
    densities = block.densities(block.steady_age)
    order = block.order(block.steady_age)
    drawn = order.inner + order.leaves if leaves else order.inner
    known = [*block.before, *map(Node, block.covariates)]
    one = len(known)  # the column of the offset, which the noises follow
    shape = (*np.broadcast_shapes(*map(np.shape, states.values())), one + 1 + len(drawn))
    rows = {node: np.broadcast_to(row, shape) for node, row in zip(known, np.eye(shape[-1]), strict=False)}
    for number, name in enumerate(drawn):
        density = densities[name]
        cell = tuple(states[axis] for axis in density.axes)
        weights = density.weights[cell]
        row = np.zeros(shape)
        row[..., one] = density.mean[cell]
        row[..., one + 1 + number] = np.sqrt(unread_variance(density)[cell])
        for column, node in enumerate(density.inputs):
            row += weights[..., column, None] * rows[node]
        rows[Node(name)] = row
    nodes = tuple(dict.fromkeys([*block.carried, *map(Node, drawn)]))
    table = np.stack([rows[node] for node in nodes], axis=-2)
    size = len(block.carried)
    return Transition(nodes, table[..., :size], table[..., size:one], table[..., one], table[..., one + 1 :])
