"""Orders the work inside a clique, whose tables stay separate factors until they must meet."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from opt_einsum import paths

from streamdbn.compiler.junction_tree import Scope, Sizes, cells, scope_of
from streamdbn.compiler.terms import Contraction, Normalised, Plain, Scalar, Term
from streamdbn.model import Node

_EXHAUSTIVE_FACTORS = 4
_BRANCHING_FACTORS = 7


def _nodes(terms: Iterable[Term]) -> set[Node]:
    return {node for term in terms for node in term.scope}


class Contractor:
    """Makes terms. Asked for the same thing twice, it returns the same term, so that the work is shared."""

    def __init__(self, sizes: Sizes, maximise: bool = False) -> None:
        self._sizes = sizes
        self._maximise = maximise
        self._contracted: dict[tuple[tuple[Term, ...], Scope], Term] = {}
        self._normalised: dict[tuple[Term, Scope], Normalised] = {}
        self._one = Scalar((), 1.0)

    def contract(self, factors: Sequence[Term], keep: Iterable[Node]) -> Term:
        """The product of `factors`, with every node outside `keep` eliminated."""
        kept = _nodes(factors).intersection(keep)
        key = (tuple(factors), scope_of(kept))
        if key not in self._contracted:
            self._contracted[key] = self._order(list(factors), kept) if factors else self._one
        return self._contracted[key]

    def normalised(self, term: Term, given: Scope = ()) -> Normalised:
        return self._normalised.setdefault((term, given), Normalised(term.scope, term, given, self._maximise))

    def marginals(self, joint: Term, scopes: Sequence[Scope]) -> list[Contraction]:
        """The distribution over each scope, in its own node order. Halving shares the sums among them."""
        return self._halve(Plain(joint.scope, self.normalised(joint)), scopes)

    def _halve(self, table: Term, scopes: Sequence[Scope]) -> list[Contraction]:
        if len(scopes) == 1:
            return [Contraction(scopes[0], (table,), maximise=False, folded=False)]
        table = self._step([table], {node for scope in scopes for node in scope})
        return self._halve(table, scopes[: len(scopes) // 2]) + self._halve(table, scopes[len(scopes) // 2 :])

    def _order(self, factors: list[Term], keep: set[Node]) -> Term:
        """Evidence on kept nodes waits until after the sums, which leaves them plain sums against constant tables."""
        waiting = [term for term in factors if not term.constant and keep.issuperset(term.scope)]
        summed = self._fold([term for term in factors if term.constant or not keep.issuperset(term.scope)], keep)
        return self._multiply([self._sum(summed, keep), *waiting] if summed else waiting)

    def _step(self, operands: Sequence[Term], keep: set[Node]) -> Term:
        scope = scope_of(_nodes(operands) & keep)
        if len(operands) == 1 and len(scope) == len(operands[0].scope):
            return operands[0]
        if len(operands) == 2:
            first, second = operands
            operands = [self._step([first], keep.union(second.scope)), self._step([second], keep.union(first.scope))]
        made = Contraction(scope, tuple(operands), self._maximise, all(term.constant for term in operands))
        return self._contracted.setdefault((made.operands, scope), made)

    def _fold(self, factors: list[Term], keep: set[Node]) -> list[Term]:
        """Combines constants wherever that costs nothing later."""
        constants = [term for term in factors if term.constant]
        changing = [term for term in factors if not term.constant]
        needed = keep | _nodes(changing)
        for node in scope_of(_nodes(constants) - needed):
            touching = [term for term in constants if node in term.scope]
            constants = [term for term in constants if node not in term.scope]
            constants += [self._sum(touching, needed | _nodes(constants))] if touching else []
        return self._absorb(constants) + self._absorb(changing)

    def _absorb(self, factors: list[Term]) -> list[Term]:
        """Multiplies each factor into the smallest other that covers its nodes."""
        waiting = sorted(factors, key=lambda term: -cells(term.scope, self._sizes))
        kept = []
        while waiting:
            term = waiting.pop()
            covering = (i for i in reversed(range(len(waiting))) if set(term.scope).issubset(waiting[i].scope))
            if (index := next(covering, None)) is None:
                kept.append(term)
            else:
                waiting[index] = self._step([waiting[index], term], set(waiting[index].scope))
        return kept

    def _multiply(self, factors: list[Term]) -> Term:
        """The product, always by the pair whose product is smallest."""
        by_scope: dict[Scope, Term] = {}
        for term in factors:
            twin = by_scope.get(scope := scope_of(term.scope))
            by_scope[scope] = self._step([twin, term], set(scope)) if twin else term
        terms = list(by_scope.values())
        while len(terms) > 1:
            pair = min(combinations(terms, 2), key=lambda pair: cells(_nodes(pair), self._sizes))
            terms = [term for term in terms if term not in pair] + [self._step(pair, _nodes(pair))]
        return terms[0]

    def _sum(self, factors: list[Term], keep: set[Node]) -> Term:
        terms = list(factors)
        for positions in self._path(terms, keep) if len(terms) > 2 else [range(len(terms))]:
            operands = [terms.pop(position) for position in sorted(positions, reverse=True)]
            terms.append(self._step(operands, keep | _nodes(terms)))
        return terms[0]

    def _path(self, terms: list[Term], keep: set[Node]) -> Sequence[Iterable[int]]:
        # Whole-number labels, because the search breaks ties in hash order.
        label = {node: number for number, node in enumerate(scope_of(_nodes(terms)))}
        search = (
            "optimal"
            if len(terms) <= _EXHAUSTIVE_FACTORS
            else "branch-2"
            if len(terms) <= _BRANCHING_FACTORS
            else "greedy"
        )
        path: Sequence[Iterable[int]] = paths.get_path_fn(search)(
            [frozenset(label[node] for node in term.scope) for term in terms],
            frozenset(label[node] for node in label if node in keep),
            {number: self._sizes[node] for node, number in label.items()},
            None,
        )
        return path
