"""The terms by which the Gaussian blocks take part in one plan."""

from collections.abc import Collection, Sequence

from streamdbn.compiler.gaussian_blocks import GaussianBlock, lone_block
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.propagation import Propagation
from streamdbn.compiler.queries import Asked, continuous_query
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Components, Merged, Mixed, Plain, Term


class GaussianTerms:
    """Owns the one `Components` term of each block, which the tree, the new belief and the queries all read."""

    def __init__(
        self, template: Template, age: int, observed: Collection[str], queries: Sequence[Scope], backward: bool = False
    ) -> None:
        self._age = age
        self._backward = backward
        self._blocks = template.blocks
        network = template.network
        self._asked = {query: found for query in queries if (found := continuous_query(network, query[0]))}
        self._block_of = dict(template.block_of)
        for name, _ in self._asked.values():
            if name not in self._block_of:
                self._block_of[name] = lone_block(network, name)
        asked: dict[GaussianBlock, list[tuple[str, Asked]]] = {block: [] for block in self._block_of.values()}
        for name, what in self._asked.values():
            asked[self._block_of[name]].append((name, what))
        given = set(observed)
        self._components = {
            block: Components(
                block.scope(age),
                block,
                age,
                observed=frozenset(name for name in block.names if network.variables[name].source in given),
                asked=tuple(asked[block]),
                backward=backward and block in self._blocks,
            )
            for block in asked
        }

    @property
    def factors(self) -> list[Term]:
        """A block with no evidence has a likelihood of 1."""
        return [self._components[block] for block in self._blocks if self._components[block].observed]

    def for_tree(self, queries: Sequence[Scope]) -> list[Scope]:
        """The discrete joints that these queries and the blocks need."""
        scopes = [components.scope for components in self._components.values() if components.scope]
        return [query for query in queries if query not in self._asked] + scopes

    def answers(self, query: Scope) -> bool:
        return query in self._asked

    def handed_on(self, propagation: Propagation) -> tuple[Term, ...]:
        """The terms that write the blocks' part of the new belief."""
        terms: list[Term] = []
        for block in self._blocks:
            components = self._components[block]
            if components.merges:
                terms.append(Merged((), components, _weights(propagation, components.scope, components.handed_given)))
            elif components.hands_on:
                terms.append(components)
        return tuple(terms)

    def components_for(self, query: Scope) -> Components:
        name, _ = self._asked[query]
        return self._components[self._block_of[name]]

    def answer(self, query: Scope, propagation: Propagation) -> Term:
        name, what = self._asked[query]
        components = self.components_for(query)
        weights = None if what is Asked.JOINT else _weights(propagation, components.scope, ())
        return Mixed(query, components, weights, name, what)


def _weights(propagation: Propagation, scope: Scope, given: Scope) -> Term | None:
    if not scope:
        return None
    joint = propagation.joint(scope)
    return Plain(joint.scope, propagation.contractor.normalised(joint, given))
