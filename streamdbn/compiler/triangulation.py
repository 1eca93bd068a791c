"""Searches for the elimination order whose cliques have the least total state space.

The search is seeded and its budget counts steps, not seconds, so one graph always gives one order.
"""

import heapq
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

# A vertex with more neighbours than this cannot be in a usable clique yet, so its fill is not worth counting.
_HUB_DEGREE = 40
_ROUNDS_PER_VERTEX = 10


class _Elimination(NamedTuple):
    state_space: int
    order: list[int]


def elimination_order(neighbours: Sequence[set[int]], sizes: Sequence[int], effort: int) -> list[int]:
    """`neighbours[v]` are the vertices linked to v. `effort` bounds the vertices looked at after the first try."""
    graph = {vertex: set(linked) for vertex, linked in enumerate(neighbours)}
    order = _eliminate_simplicial(graph)
    compiled = {vertex: index for index, vertex in enumerate(graph)}
    masks = [sum(1 << compiled[other] for other in graph[vertex]) for vertex in compiled]
    vertices = list(compiled)
    return order + [vertices[index] for index in _Search(masks, [sizes[v] for v in compiled]).best(effort)]


def _eliminate_simplicial(graph: dict[int, set[int]]) -> list[int]:
    """Removes the vertices that need no fill-in. Taking those first never costs anything."""
    order: list[int] = []
    waiting = sorted(graph, key=lambda vertex: len(graph[vertex]))
    while waiting:
        affected: set[int] = set()
        for vertex in waiting:
            linked = graph.get(vertex)
            if linked is not None and _is_complete(linked, graph):
                order.append(vertex)
                for other in graph.pop(vertex):
                    graph[other].discard(vertex)
                affected |= linked
        waiting = sorted(affected)
    return order


def _is_complete(vertices: set[int], graph: Mapping[int, set[int]]) -> bool:
    return all(len(graph[v]) >= len(vertices) and len(vertices - graph[v]) == 1 for v in vertices)


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class _Search:
    """Randomised greedy elimination on bit masks. Half the rounds start from a prefix of the best order so far."""

    def __init__(self, masks: list[int], sizes: list[int]) -> None:
        self._masks = masks
        self._sizes = sizes
        self._logs = [math.log2(size) for size in sizes]
        self._random = random.Random(1996)  # noqa: S311 (a repeatable search, not a secret)
        self._work = 0

    def best(self, effort: int) -> list[int]:
        best = self._round([], noise=0.0, weight=0.01)
        deadline = self._work + effort
        for attempt in range(_ROUNDS_PER_VERTEX * len(self._masks)):
            if self._work >= deadline:
                break
            prefix = best.order[: self._random.randrange(len(best.order))] if attempt % 2 else []
            found = self._round(prefix, self._random.choice([0.5, 1.5, 4.0]), self._random.choice([0.01, 1.0, 4.0]))
            if found.state_space < best.state_space:
                best = found
        return best.order

    def _round(self, prefix: list[int], noise: float, weight: float) -> _Elimination:
        graph = dict(enumerate(self._masks))
        order = []
        state_space = 0
        separators = set()
        for vertex in self._choices(graph, prefix, noise, weight):
            linked = graph.pop(vertex)
            if linked | 1 << vertex not in separators:
                state_space += self._sizes[vertex] * math.prod(self._sizes[v] for v in _members(linked))
            separators.add(linked)
            for other in _members(linked):
                graph[other] = (graph[other] | linked) & ~(1 << other | 1 << vertex)
            order.append(vertex)
        return _Elimination(state_space, order)

    def _choices(self, graph: dict[int, int], prefix: list[int], noise: float, weight: float) -> Iterator[int]:
        """The next vertex, each time judged on `graph` as the caller has left it."""
        yield from prefix
        scores: dict[int, float] = {}
        queue: list[tuple[float, int]] = []
        stale = list(graph)
        while graph:
            for vertex in stale:
                scores[vertex] = self._score(graph, vertex, weight) + noise * self._random.random()
                heapq.heappush(queue, (scores[vertex], vertex))
            score, vertex = heapq.heappop(queue)
            while vertex not in graph or scores[vertex] != score:
                score, vertex = heapq.heappop(queue)
            stale = list(_members(graph[vertex]))
            yield vertex

    def _score(self, graph: dict[int, int], vertex: int, weight: float) -> float:
        """Fill-ins, plus `weight` times the log of the clique's size."""
        linked = graph[vertex]
        degree = linked.bit_count()
        self._work += min(degree, _HUB_DEGREE) + 1
        if degree > _HUB_DEGREE:
            return 1e6 + degree
        missing = -degree
        log_size = self._logs[vertex]
        for other in _members(linked):
            missing += (linked & ~graph[other]).bit_count()
            log_size += self._logs[other]
        return missing / 2 + weight * log_size
