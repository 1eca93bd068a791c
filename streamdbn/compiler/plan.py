"""The plans of one slice: forward for filtering, reverse for smoothing, and a collection for decoding."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from streamdbn.compiler.contraction import Contractor
from streamdbn.compiler.gaussian_terms import GaussianTerms
from streamdbn.compiler.junction_tree import Scope, Sizes, cells, scope_of
from streamdbn.compiler.linkages import Linkage
from streamdbn.compiler.propagation import Message, Propagation
from streamdbn.compiler.sectioning import Family
from streamdbn.compiler.template import Subnet, Template
from streamdbn.compiler.terms import (
    Components,
    ConditionalTable,
    Contraction,
    Finding,
    LinkageTable,
    Normalised,
    Readings,
    Reciprocal,
    Register,
    Repeats,
    Scalar,
    Term,
    in_order,
)
from streamdbn.model import Density, Node, Role


@dataclass(frozen=True)
class Plan:
    age: int
    messages: tuple[Message, ...]
    belief: tuple[Normalised, ...]  # one for each linkage handed on; the first one's total is the slice's likelihood
    posteriors: tuple[Term, ...]  # one for each query
    gaussians: tuple[Term, ...] = ()  # those that write the blocks' part of the belief

    def multiply_adds(self, sizes: Sizes) -> int:
        terms = list(in_order([*self.belief, *self.gaussians, *self.posteriors]))
        steps = (term for term in terms if isinstance(term, Contraction) and not term.constant)
        blocks = (term for term in terms if isinstance(term, Components))
        in_tables = sum(cells(step.scope + step.eliminated, sizes) for step in steps)
        return in_tables + sum(cells(term.scope, sizes) * term.block.multiply_adds for term in blocks)


class Planner:
    """Plans for one subnet. `observed` names the variables on which evidence may come."""

    def __init__(self, template: Template, age: int) -> None:
        self._template = template
        self._variables = template.network.variables
        self._sizes = template.sizes
        self._subnet: Subnet = template.subnets[min(age, template.steady_age)]

    def forward(self, observed: Collection[str], queries: Sequence[Scope]) -> Plan:
        blocks = self.blocks(observed, queries)
        factors = self.tables(observed, blocks.for_tree(queries)) + self.evidence(observed) + self.prior()
        return self._plan(factors, self._subnet.forward, queries, blocks)

    def reverse(self, observed: Collection[str], queries: Sequence[Scope]) -> Plan:
        """UpdateBelief against the flow of time: each forward linkage absorbs the ratio of its new table to its old."""
        old = self._linkage_tables(self._subnet.forward, Register.FILTERED)
        ratio = [*self._linkage_tables(self._subnet.forward, Register.LATER), *(Reciprocal(t.scope, t) for t in old)]
        blocks = self.blocks(observed, queries, backward=True)
        factors = self.tables(observed, blocks.for_tree(queries)) + self.evidence(observed) + self.prior() + ratio
        return self._plan(factors, self._subnet.backward, queries, blocks)

    def expectations(self, observed: Collection[str], queries: Sequence[Scope], direct: Sequence[Scope] = ()) -> Plan:
        """What `reverse` gives, with less work where the belief is one linkage.

        Evidence within that linkage cancels against its old table, so it is not entered again. Queries within it are
        read from its new table. Queries that are `direct` are contracted beside the backward linkage, without
        the tree, whose separators would pair up states that a sparse table never joins.
        """
        if len(self._subnet.forward) > 1 or len(self._subnet.backward) > 1 or self._template.blocks:
            return self.reverse(observed, queries)
        (later,) = self._linkage_tables(self._subnet.forward, Register.LATER)
        within = set(later.scope).issuperset
        contractor = Contractor(self._sizes)
        evidence = [term for term in self.evidence(observed) if not within(term.scope)]
        factors = self.tables(observed, queries) + evidence + self.prior()
        old = self.propagation(factors).joint(later.scope)
        factors += [later, Reciprocal(old.scope, old)]
        inside = list(filter(within, queries))
        outside = [query for query in queries if not within(query) and query not in direct]
        plan = self._plan(factors, () if direct else self._subnet.backward, outside, self.blocks((), ()))
        found = dict(zip(outside, plan.posteriors, strict=True))
        found |= zip(inside, contractor.marginals(later, inside) if inside else (), strict=True)
        for query in direct:
            before = self._subnet.backward[0].nodes
            joint = contractor.contract(factors, before + query)
            (found[query],) = contractor.marginals(joint, [query])
            plan = replace(plan, belief=(contractor.normalised(contractor.contract([joint], before)),))
        return replace(plan, posteriors=tuple(found[query] for query in queries))

    def best_forward(self, observed: Collection[str], decoded: Collection[str]) -> Plan:
        """The forward plan in the max-product semiring."""
        factors = self._factors_to_maximise(observed, decoded)
        return self._plan(factors, self._subnet.forward, (), self.blocks(observed, ()), maximise=True)

    def best_score(self, observed: Collection[str], decoded: Collection[str]) -> Term:
        """A history's last slice, as one collection in the max-product semiring."""
        factors = self._factors_to_maximise(observed, decoded) + self.blocks(observed, ()).factors
        factors = [factor for factor in factors if all(node.lag >= 0 for node in factor.scope)]
        return self.propagation(factors, maximise=True).joint(())

    def best_given_interface(self, observed: Collection[str], decoded: Collection[str]) -> list[Term]:
        """Any other slice, once the next has chosen the states of the interface. The other nodes are maximised out.

        No term depends on those states. A factor within the interface can change no choice, and is left out.
        """
        factors = self._factors_to_maximise(observed, decoded) + self.blocks(observed, ()).factors
        linkages = [linkage.nodes for linkage in self._subnet.forward] or [()]
        interface = {node for nodes in linkages for node in nodes}
        by_linkage: dict[Scope, list[Term]] = defaultdict(list)
        for group in _linked_outside(interface, factors):
            touched = interface.intersection(node for factor in group for node in factor.scope)
            # One linkage has them all, or the belief would not be a product of linkages.
            by_linkage[next(filter(touched.issubset, linkages))] += group
        return [self.propagation(group, maximise=True).joint(nodes) for nodes, group in by_linkage.items()]

    def propagation(self, factors: Iterable[Term], maximise: bool = False) -> Propagation:
        return Propagation(self._subnet.tree, Contractor(self._sizes, maximise), factors)

    def blocks(self, observed: Collection[str], queries: Sequence[Scope], backward: bool = False) -> GaussianTerms:
        return GaussianTerms(self._template, self._subnet.age, observed, queries, backward)

    def prior(self) -> list[Term]:
        return self._linkage_tables(self._subnet.backward, Register.PRIOR)

    def tables(self, observed: Collection[str], queries: Sequence[Scope]) -> list[Term]:
        """The tables that matter. That of a barren node, with no observed or queried descendant, sums to 1."""
        discrete = {family.node: family for family in self._subnet.families if self._is_discrete(family)}
        wanted = [node for linkage in self._subnet.backward + self._subnet.forward for node in linkage.nodes]
        wanted += [node for scope in queries for node in scope]
        wanted += [node for term in self.evidence(observed) for node in term.scope]
        relevant: set[Node] = set()
        while wanted:
            if (node := wanted.pop()) in discrete and node not in relevant:
                relevant.add(node)
                wanted += discrete[node].scope
        tables: list[Term] = [ConditionalTable(f.scope, n.name, f.age) for n, f in discrete.items() if n in relevant]
        surplus = self._free_cells(self._subnet.forward, -1) / self._free_cells(self._subnet.backward, 0)
        return tables if surplus == 1 else [*tables, Scalar((), 1 / surplus)]

    def evidence(self, observed: Collection[str]) -> list[Term]:
        """All but the blocks'. A regime always counts as observed, and a feature does if its source does."""
        terms = self.repeats(observed)
        by_parents = defaultdict(list)
        given = set(observed)
        for name in sorted(name for name, v in self._variables.items() if v.regime or v.source in given):
            if self._variables[name].role in (Role.LINKED, Role.COVARIATE):
                continue
            term = self.evidence_on(name)
            if isinstance(term, Readings):
                by_parents[term.scope].append(name)
            else:
                terms.append(term)
        return terms + [Readings(scope, tuple(names), self._subnet.age) for scope, names in by_parents.items()]

    def repeats(self, observed: Collection[str]) -> list[Term]:
        names = sorted(set(observed).intersection(self._template.repeated))
        return [Repeats(self._template.repeat_scope(name, self._subnet.age), name) for name in names]

    def evidence_on(self, name: str) -> Term:
        distribution = self._variables[name].distribution_at(self._subnet.age)
        if isinstance(distribution, Density):
            return Readings(scope_of(distribution.axes), (name,), self._subnet.age)
        return Finding((Node(name),), name)

    def _is_discrete(self, family: Family) -> bool:
        return self._variables[family.node.name].discrete

    def _free_cells(self, linkages: Sequence[Linkage], lag: int) -> int:
        """Advanced tables are conditional on these nodes, so they add this factor to a belief's total."""
        advanced = self._template.sectioning.advanced
        nodes = (node for linkage in linkages for node in linkage.nodes if node.lag == lag)
        return cells((n for n in nodes if n.name not in advanced and not self._variables[n.name].static), self._sizes)

    def _linkage_tables(self, linkages: Sequence[Linkage], register: Register) -> list[Term]:
        tables: list[Term] = []
        offset = 0
        for linkage in linkages:
            tables.append(LinkageTable(linkage.nodes, register, offset))
            offset += cells(linkage.nodes, self._sizes)
        return tables

    def _factors_to_maximise(self, observed: Collection[str], decoded: Collection[str]) -> list[Term]:
        """A discrete sensor that is not asked for is summed out first, as a missing reading is everywhere else."""
        chosen = {*self._template.network.hidden, *decoded}
        factors = self.tables(observed, [(Node(name),) for name in chosen]) + self.evidence(observed) + self.prior()
        handed_on = {node.name for each in self._subnet.backward + self._subnet.forward for node in each.nodes}
        summed = set(self._template.network.sensors) - chosen - handed_on
        own: dict[str, list[Term]] = defaultdict(list)
        others = []
        for term in (term for term in factors if not isinstance(term, Scalar)):
            if (
                isinstance(term, ConditionalTable | Finding)
                and term.variable in summed
                and not self._variables[term.variable].regime
            ):
                own[term.variable].append(term)
            else:
                others.append(term)
        summing = Contractor(self._sizes)
        return others + [summing.contract(terms, terms[0].scope[:-1]) for terms in own.values()]

    def _plan(
        self,
        factors: list[Term],
        linkages: Sequence[Linkage],
        queries: Sequence[Scope],
        blocks: GaussianTerms,
        maximise: bool = False,
    ) -> Plan:
        propagation = self.propagation(factors + blocks.factors, maximise)
        belief = tuple(propagation.contractor.normalised(propagation.joint(nodes), given) for nodes, given in linkages)
        posteriors: dict[int, Term] = {}
        discrete = {}
        for position, query in enumerate(queries):
            if blocks.answers(query):
                posteriors[position] = blocks.answer(query, propagation)
            else:
                discrete[position] = query
        for joint, positions in self._grouped(discrete, linkages).items():
            scopes = [queries[position] for position in positions]
            posteriors |= zip(
                positions, propagation.contractor.marginals(propagation.joint(joint), scopes), strict=True
            )
        ordered = tuple(posteriors[position] for position in range(len(queries)))
        gaussians = blocks.handed_on(propagation)
        return Plan(self._subnet.age, tuple(propagation.passed), belief, ordered, gaussians)

    def _grouped(self, queries: Mapping[int, Scope], linkages: Sequence[Linkage]) -> dict[Scope, list[int]]:
        """The joints to read the queries from. A linkage's table is made anyway; the rest share one for each clique."""
        holders = defaultdict(list)
        for linkage in linkages:
            for node in linkage.nodes:
                holders[node].append(linkage.nodes)
        groups = defaultdict(list)
        by_host = defaultdict(list)
        for position, query in queries.items():
            if joint := next((nodes for nodes in holders[query[0]] if set(query).issubset(nodes)), None):
                groups[joint].append(position)
            else:
                by_host[self._subnet.tree.host(query)].append(position)
        for positions in by_host.values():
            groups[scope_of(node for position in positions for node in queries[position])] += positions
        return groups


def _linked_outside(interface: set[Node], factors: Sequence[Term]) -> Iterator[list[Term]]:
    """The groups of factors that the nodes outside the interface connect."""
    holders = defaultdict(list)
    for factor in factors:
        for node in factor.scope:
            if node not in interface:
                holders[node].append(factor)
    while holders:
        group: dict[Term, None] = {}
        waiting = [next(iter(holders))]
        while waiting:
            for factor in holders.pop(waiting.pop(), ()):
                group[factor] = None
                waiting += factor.scope
        yield list(group)
