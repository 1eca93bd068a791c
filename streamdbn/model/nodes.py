"""A node of the unrolled network, as seen from the present slice."""

from typing import NamedTuple


class Node(NamedTuple):
    """A variable `lag` slices before the present one. A static variable's lag is always 0."""

    name: str
    lag: int = 0

    def __str__(self) -> str:
        return f"{self.name}@t{-self.lag:+d}" if self.lag else self.name
