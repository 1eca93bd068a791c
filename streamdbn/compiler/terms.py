"""A plan is a graph of terms. Each term is a table over `scope`, named by how it is made and free of numbers."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.queries import Asked


class Register(Enum):
    """The beliefs that a plan can read."""

    PRIOR = auto()  # on the backward linkages, given the evidence before this slice
    FILTERED = auto()  # on the forward linkages, given the evidence up to this slice
    LATER = auto()  # on the forward linkages, given later evidence too


@dataclass(frozen=True, eq=False)
class Term:
    scope: Scope

    @property
    def constant(self) -> bool:
        """Whether it is the same for every entity and slice, and so can be worked out once."""
        return False

    @property
    def inputs(self) -> tuple["Term", ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Fixed(Term):
    @property
    def constant(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class ConditionalTable(Fixed):
    variable: str
    age: int


@dataclass(frozen=True, eq=False)
class Scalar(Fixed):
    value: float


@dataclass(frozen=True, eq=False)
class LinkageTable(Term):
    register: Register
    offset: int


@dataclass(frozen=True, eq=False)
class Finding(Term):
    """The hard, soft or missing evidence on one discrete variable."""

    variable: str


@dataclass(frozen=True, eq=False)
class Readings(Term):
    """The joint density of the continuous sensors whose parents are `scope`."""

    sensors: tuple[str, ...]
    age: int


@dataclass(frozen=True, eq=False)
class Repeats(Term):
    """The likelihood of all but one of a slice's readings of one variable. It is worked out before the tape runs."""

    variable: str


@dataclass(frozen=True, eq=False)
class Contraction(Term):
    """The product of one or two terms, summed or maximised over the nodes outside `scope`."""

    operands: tuple[Term, ...]
    maximise: bool
    folded: bool

    @property
    def constant(self) -> bool:
        return self.folded

    @property
    def inputs(self) -> tuple[Term, ...]:
        return self.operands

    @property
    def eliminated(self) -> Scope:
        return tuple(dict.fromkeys(node for term in self.operands for node in term.scope if node not in self.scope))


@dataclass(frozen=True, eq=False)
class Derived(Term):
    operand: Term

    @property
    def inputs(self) -> tuple[Term, ...]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class Normalised(Derived):
    """Scaled to a total of 1 for each configuration of `given`, or left at zero."""

    given: Scope
    maximise: bool


@dataclass(frozen=True, eq=False)
class Reciprocal(Derived):
    """With 1/0 taken as 0."""


@dataclass(frozen=True, eq=False)
class Plain(Derived):
    """A normalised table in ordinary floats, for publishing. It never feeds a belief."""


@dataclass(frozen=True, eq=False)
class Components(Term):
    """The likelihood of a block's readings in each component. Working it out also filters each one's Gaussian."""

    block: GaussianBlock
    age: int
    observed: frozenset[str]
    asked: tuple[tuple[str, Asked], ...]
    backward: bool  # each Gaussian is smoothed too, and that of the slice before is handed on

    @property
    def hands_on(self) -> bool:
        return bool(self.block.carried) and not (self.backward and self.age == 0)

    @property
    def handed_given(self) -> Scope:
        return self.block.given_before(self.age) if self.backward else self.block.given(self.age)

    @property
    def merges(self) -> bool:
        return self.hands_on and self.handed_given != self.scope


@dataclass(frozen=True, eq=False)
class Weighted(Term):
    components: Components
    weights: Term | None  # of the components, or None if they need none

    @property
    def inputs(self) -> tuple[Term, ...]:
        return (self.components, self.weights) if self.weights else (self.components,)


@dataclass(frozen=True, eq=False)
class Merged(Weighted):
    """Writes the Gaussians that a block hands on. It is no table."""


@dataclass(frozen=True, eq=False)
class Mixed(Weighted):
    """The answer to a query on a continuous variable."""

    variable: str
    asked: Asked


def in_order(roots: Iterable[Term], done: Container[Term] = ()) -> Iterator[Term]:
    """The terms that `roots` need and that are not `done`, each after its inputs."""
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, expanded = stack.pop()
        if expanded:
            yield term
        elif term not in seen and term not in done:
            seen.add(term)
            stack.append((term, True))
            stack.extend((operand, False) for operand in reversed(term.inputs))
