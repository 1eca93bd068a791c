"""The template junction tree: one subnet for each of an entity's first slices, and one for all the rest."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamdbn import limits
from streamdbn.compiler.dummies import with_dummies
from streamdbn.compiler.gaussian_blocks import GaussianBlock, gaussian_blocks, shifted
from streamdbn.compiler.junction_tree import JunctionTree, Scope, Sizes, build_tree, cells, scope_of
from streamdbn.compiler.linkages import Linkage, linkage_tree
from streamdbn.compiler.queries import MOMENT_CELLS, PREDICTION_CELLS, Asked, continuous_query, packed_width
from streamdbn.compiler.sectioning import Family, Sectioning, interface_after, subnet_families
from streamdbn.errors import ModelError, listed
from streamdbn.model import Model, Node, Role


class _Sizes(dict[Node, int]):
    def __init__(self, model: Model) -> None:
        self._model = model

    def __missing__(self, node: Node) -> int:
        size = self[node] = self._size(node)
        return size

    def _size(self, node: Node) -> int:
        match continuous_query(self._model, node):
            case (_, Asked.MOMENTS):
                return MOMENT_CELLS
            case (_, Asked.PREDICTION):
                return PREDICTION_CELLS
            case (name, Asked.JOINT):
                (block,) = (block for block in gaussian_blocks(self._model) if name in block.names)
                ages = range(self._model.steady_age + 1)
                return max(cells(block.scope(age), self) * packed_width(len(block.joint_nodes(age))) for age in ages)
        return len(self._model.variables[node.name].states)


@dataclass(frozen=True, eq=False)
class Subnet:
    age: int
    families: tuple[Family, ...]
    backward: tuple[Linkage, ...]  # none at age 0
    forward: tuple[Linkage, ...]
    tree: JunctionTree


class Template:
    """`model` is the user's; `network` is the same with the sectioning's dummy variables.

    Trees are built when first asked for, so that a sectioning can be refused or passed over on its interface alone.
    """

    def __init__(self, model: Model, sectioning: Sectioning, effort: int = 0) -> None:
        self.model, self.sectioning, self._effort = model, sectioning, effort
        self.network = with_dummies(model, sectioning.dummies)
        self.sizes: Sizes = _Sizes(self.network)
        self.steady_age = self.network.steady_age
        self.blocks = gaussian_blocks(self.network)
        self.block_of = {name: block for block in self.blocks for name in block.names}
        self.repeated: tuple[str, ...] = ()  # the variables whose every reading in a slice is evidence
        self._linkages = [self._linkages_after(age) for age in range(self.steady_age)]

    def repeating(self, names: Iterable[str]) -> "Template":
        twin = copy.copy(self)
        twin.repeated = tuple(sorted(names))
        return twin

    def repeat_scope(self, name: str, age: int) -> Scope:
        """Each reading of a sensor is a fresh draw given its parents. Any other variable has one state in a slice."""
        variable = self.network.variables[name]
        distribution = variable.distribution_at(age)
        if distribution and variable.role is Role.SENSOR:
            return scope_of(distribution.axes)
        return (Node(name),)

    def _linkages_after(self, age: int) -> tuple[Linkage, ...]:
        interface = interface_after(self.network, self.sectioning.advanced, age)
        added = (node for cluster in self.sectioning.clusters for node in cluster if node.lag == 0)
        return linkage_tree(scope_of([*interface, *added]), self.sectioning.clusters, self.sizes)

    def linkages(self, age: int) -> tuple[Linkage, ...]:
        """The tables of the belief that a slice of this age hands on."""
        return self._linkages[min(age, self.steady_age - 1)]

    def gaussians(self, block: GaussianBlock) -> int:
        """How many a belief holds for this block."""
        return cells(block.given(self.steady_age), self.sizes)

    @cached_property
    def interface(self) -> Scope:
        return scope_of(node for linkage in self.linkages(self.steady_age) for node in linkage.nodes)

    @cached_property
    def belief_cells(self) -> int:
        return max(sum(cells(linkage.nodes, self.sizes) for linkage in linkages) for linkages in self._linkages)

    @cached_property
    def steady(self) -> Subnet:
        return self._subnet(self.steady_age, self._effort)

    @cached_property
    def subnets(self) -> Sequence[Subnet]:
        """By age. An entity passes through each early subnet once, so those get less of the search."""
        return [*(self._subnet(age, self._effort // 8) for age in range(self.steady_age)), self.steady]

    def _subnet(self, age: int, effort: int) -> Subnet:
        families = tuple(subnet_families(self.network, self.sectioning.advanced, age))
        backward = tuple(
            Linkage(shifted(self.network, nodes, 1), shifted(self.network, given, 1))
            for nodes, given in (self.linkages(age - 1) if age else ())
        )
        forward = self.linkages(age)
        complete = [family.scope for family in families] + [linkage.nodes for linkage in backward + forward]
        complete += [block.scope(age) for block in self.blocks]
        complete += [(Node(name),) for name, variable in self.network.variables.items() if variable.regime]
        return Subnet(age, families, backward, forward, build_tree(complete, self.sizes, forward[0].nodes, effort))

    @property
    def _remedy(self) -> str:
        smaller = "Use fewer states or fewer arcs among them"
        if self.sectioning.exact:
            return f"{smaller}, or accept an approximation with `inference: {{approximate: linkages}}`."
        if any(len(cluster) > 1 for cluster in self.sectioning.clusters):
            return f"{smaller}, or list smaller groups of variables in `inference.clusters`."
        return f"{smaller}. The belief is already split as finely as it can be."

    def check_belief(self) -> None:
        if self.belief_cells > limits.BELIEF_CELLS:
            largest = max((each.nodes for age in self._linkages for each in age), key=lambda s: cells(s, self.sizes))
            raise ModelError(
                f"Each entity's belief would hold {count(self.belief_cells)} numbers, past the limit of "
                f"{limits.BELIEF_CELLS:,}. The largest clique holds at least {listed(largest)}. {self._remedy}"
            )

    def _component_cells(self, block: GaussianBlock) -> int:
        """What filtering a block holds at once, at the age where that is most."""
        components = max(cells(block.scope(age), self.sizes) for age in range(self.steady_age + 1))
        return components * (packed_width(len(block.carried)) + len(block.names))

    def check_blocks(self) -> None:
        held = sum(self.gaussians(block) * packed_width(len(block.carried)) for block in self.blocks)
        filtered = sum(map(self._component_cells, self.blocks))
        for found, limit, what in [
            (held, limits.BELIEF_CELLS, "Each entity's Gaussians would hold"),
            (filtered, limits.GAUSSIAN_CELLS, "Filtering one slice's Gaussians would take"),
        ]:
            if found > limit:
                block = max(self.blocks, key=self._component_cells)
                scope = max(map(block.scope, range(self.steady_age + 1)), key=lambda nodes: cells(nodes, self.sizes))
                raise ModelError(
                    f"variables.{block.names[0]}: {what} {count(found)} numbers, past the limit of {limit:,}. The "
                    f"block of {listed(block.names)} carries {len(block.carried):,} values for each of the "
                    f"{count(cells(scope, self.sizes))} states of [{listed(scope)}]. Give these variables fewer "
                    "discrete parents, fewer lags, or fewer arcs among them."
                )

    def check_limits(self) -> None:
        self.check_belief()
        for subnet in reversed(self.subnets):
            if subnet.tree.state_space > limits.TOTAL_STATE_SPACE:
                raise ModelError(
                    f"The junction tree's total state space is {count(subnet.tree.state_space)}, past the limit of "
                    f"{limits.TOTAL_STATE_SPACE:,}. The largest clique holds {listed(subnet.tree.largest)}. "
                    f"{self._remedy}"
                )


def count(number: int) -> str:
    """Exact while it is short enough to read."""
    return f"{number:,}" if number < 10**15 else f"over 1e{int((number.bit_length() - 1) * 0.30102999)}"
