"""Queries on continuous variables. Each is a scope of one node, whose size is the number of cells in its answer."""

from enum import Enum

from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.junction_tree import Scope
from streamdbn.model import Model, Node


class Asked(Enum):
    """The value is what follows the variable's name in the node's."""

    MOMENTS = ""  # the posterior's mean and sd
    PREDICTION = "@prediction"  # the mean and sd before the reading was taken, and the reading's surprise
    JOINT = "@joint"  # for each component of the variable's block, a packed Gaussian over its `joint_nodes`


MOMENT_CELLS = 2
PREDICTION_CELLS = 3


def prediction_of(name: str) -> Scope:
    return (Node(name + Asked.PREDICTION.value),)


def joint_of(block: GaussianBlock) -> Scope:
    return (Node(block.names[0] + Asked.JOINT.value),)


def continuous_query(model: Model, node: Node) -> tuple[str, Asked] | None:
    """The variable and what is asked of it, or None for a discrete node."""
    if node.name in model.variables:
        return None if model.variables[node.name].discrete else (node.name, Asked.MOMENTS)
    name, at, suffix = node.name.rpartition("@")
    return name, Asked(at + suffix)


def link_count(size: int) -> int:
    return size * (size - 1) // 2


def packed_width(size: int) -> int:
    """The cells of a Gaussian over so many nodes: its means, its variances and its links."""
    return 2 * size + link_count(size)
