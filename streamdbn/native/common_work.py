"""Finds the work in a trace that many lanes, and many calls, are likely to have in common.

A Kalman filter's covariance depends on which readings were there, and not on their values. So entities that are read
alike have the same one, and it soon stops changing. That work is a function of a *key*: the cells of the covariance
that comes in, and the presence of each reading. Where the key has the same bits, so have the results.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from streamdbn.native import lanes
from streamdbn.native.tracing import Symbol, Trace

_USUAL_OPERAND = {lanes.usually_greater: 2, lanes.rarely_greater: 3}


class CommonWork(NamedTuple):
    key: list[Symbol]
    results: list[Symbol]  # those that the rest of the trace reads
    size: int  # the operations that they save
    guesses: dict[Symbol, Any]  # choices taken to go their usual way, which must be checked; and their values then


def ancestors(roots: Iterable[Any], inputs: Callable[[Symbol], Iterable[Symbol]]) -> set[Symbol]:
    """With the roots that are symbols."""
    found = {root for root in roots if isinstance(root, Symbol)}
    waiting = list(found)
    while waiting:
        new = set(inputs(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def common_work(trace: Trace, alike: Container[int]) -> CommonWork:
    """`alike` are the cells that the lanes are likely to agree on."""
    needed = ancestors(trace.stores.values(), lambda symbol: symbol.inputs)
    symbols = [symbol for symbol in trace.symbols if symbol in needed]
    follows_alike: set[Symbol] = set()
    follows_others: set[Symbol] = set()
    possible_key: set[Symbol] = set()
    guesses: dict[Symbol, Any] = {}

    def inputs(symbol: Symbol) -> list[Symbol]:
        if symbol in guesses:
            return [guesses[symbol]] if isinstance(guesses[symbol], Symbol) else []
        return [] if symbol in possible_key else symbol.inputs

    for symbol in symbols:
        if symbol.cell is not None:
            possible_key.add(symbol)
            (follows_alike if symbol.cell in alike else follows_others).add(symbol)
        elif symbol.is_presence and follows_alike.isdisjoint(symbol.inputs):
            possible_key.add(symbol)
        elif symbol.operation in _USUAL_OPERAND and not follows_others.isdisjoint(symbol.inputs):
            guesses[symbol] = symbol.operands[_USUAL_OPERAND[symbol.operation]]
        for followers in (follows_alike, follows_others):
            if not followers.isdisjoint(inputs(symbol)):
                followers.add(symbol)

    common = follows_alike - follows_others
    read = set(trace.stores.values())
    read.update(each for symbol in symbols if symbol not in common or symbol in guesses for each in symbol.inputs)
    results = [symbol for symbol in symbols if symbol in common and symbol in read]
    work = ancestors(results, inputs)
    key = [symbol for symbol in symbols if symbol in work and symbol in possible_key]
    return CommonWork(key, results, len(work), guesses)
