"""Where each of a belief's Gaussians lies in it."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdbn.tape.belief import BeliefLayout, BlockShape


class GaussianPlace(NamedTuple):
    """The first cell of each of its parts."""

    means: int
    variances: int
    links: int
    runs: int


def gaussian_places(belief: BeliefLayout, shapes: Sequence[BlockShape]) -> list[list[GaussianPlace]]:
    """By block, and then by Gaussian."""
    places: list[list[GaussianPlace]] = []
    means = belief.moments.start
    links = belief.links.start
    for shape in shapes:
        places.append([])
        for _ in range(shape.gaussians):
            places[-1].append(GaussianPlace(means, means + shape.size, links, means + 2 * shape.size))
            means += shape.moments_each
            links += shape.links_each
    return places
