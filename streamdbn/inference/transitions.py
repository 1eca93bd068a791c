"""A slice of continuous variables with no readings, as one linear map."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.model import Density, Node
from streamdbn.tape.gaussian.parameters import unread_variance


def transition(
    nodes: Sequence[Node],
    densities: Mapping[Node, Density],
    states: Mapping[Node, int | Ints],
    given: Mapping[Node, int],
    one: int,
) -> Floats:
    """[..., nodes, columns]: each node as a weighted sum, when `densities` are drawn in order under these `states`.

    Each node that is `given` has a column, and so has the constant `one`. After those comes a column for each density's
    own standard Gaussian noise. Arrays of states give the result their shape as leading axes.
    """
    first_noise = 1 + max([one, *given.values()])
    shape = (*np.broadcast_shapes(*map(np.shape, states.values())), first_noise + len(densities))
    units = np.eye(shape[-1])
    rows = {node: np.broadcast_to(units[column], shape) for node, column in given.items()}
    for noise, (node, density) in enumerate(densities.items(), first_noise):
        cell = tuple(states[axis] for axis in density.axes)
        row = np.zeros(shape)
        row[..., one] = density.mean[cell]
        row[..., noise] = np.sqrt(unread_variance(density)[cell])
        for number, parent in enumerate(density.inputs):
            row += density.weights[cell][..., number, None] * rows[parent]
        rows[node] = row
    return np.stack([rows[node] for node in nodes], axis=-2)
