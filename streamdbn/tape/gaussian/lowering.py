"""Turns the terms of the Gaussian blocks into operations, and into the records that those read."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.queries import MOMENT_CELLS, PREDICTION_CELLS, Asked, link_count, packed_width
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Components, Merged, Mixed
from streamdbn.model import Density, Node
from streamdbn.model.distributions import StudentT
from streamdbn.model.distributions.packing import DensityFamily
from streamdbn.tape.arithmetic import Value
from streamdbn.tape.assembler import Assembler, Buffer, View, at
from streamdbn.tape.belief import BlockPlace, belief_places
from streamdbn.tape.constants import spread
from streamdbn.tape.gaussian import records
from streamdbn.tape.gaussian.filtering import filter_block
from streamdbn.tape.gaussian.mixing import merge_block, mix_summaries
from streamdbn.tape.gaussian.parameters import held_parameters, packed_parameters
from streamdbn.tape.gaussian.records import NONE
from streamdbn.tape.gaussian.routines import addresses_of
from streamdbn.tape.gaussian.workspace import workspace_cells
from streamdbn.tape.operations import ONE_CELL, ZERO_CELL, Code, Field
from streamdbn.tape.pool_layout import Layout


def _cells(count: int) -> View:
    return View(Buffer(max(count, 1)), {})


class _Summary(NamedTuple):
    """Where each answer lies among a component's cells."""

    places: dict[tuple[str, Asked], int]
    width: int


class _Lowered(NamedTuple):
    """Where a `Components` term leaves all but its likelihoods."""

    block: int  # its record, in the index table
    summary: _Summary
    summaries: View
    moments: View
    links: View
    workspace: int  # cells


class GaussianLowering:
    """Owns the places of the blocks in a belief, and remembers where each lowered block has left its components."""

    def __init__(
        self, template: Template, layout: Layout, assembler: Assembler, value_cell: Callable[[str], int]
    ) -> None:
        self._template = template
        self._layout = layout
        self._assembler = assembler
        self._value_cell = value_cell
        self._places = {place.block: place for place in belief_places(template)}
        self._lowered: dict[Components, _Lowered] = {}

    def components(self, term: Components) -> Value:
        """Returns their likelihoods."""
        block = term.block
        count = cells(term.scope, self._template.sizes)
        size = len(block.carried)
        place = self._places.get(block, BlockPlace(block, 0, 0, 0, 0, 0))
        if term.hands_on and not term.merges:
            moments = at(self._layout.next + place.moments)
            links = at(self._layout.next + place.links)
        else:
            moments = _cells(count * (2 * size + block.runs))
            links = _cells(count * link_count(size))
        positions = self._positions(term)
        merged = count // cells(term.handed_given, self._template.sizes) if term.merges else 0
        columns = max(len(positions), merged * (size + 1))
        summary = self._summary(term)
        record = self._block_record(term, place, positions, summary, columns)
        workspace = workspace_cells(len(positions), columns)
        lowered = _Lowered(record, summary, _cells(count * summary.width), moments, links, workspace)
        self._lowered[term] = lowered
        out = Value(self._assembler.view(term.scope), self._assembler.view(term.scope), -0.5, 0.5)
        operands = {Field.OUT: out.mantissa, Field.OUT_EXPONENT: out.exponent, Field.SUMMARIES: lowered.summaries}
        self._emit(filter_block, operands | self._shared_operands(term), {Field.BLOCK: record})
        if term.hands_on:
            self._clear_unused(place, cells(term.handed_given, self._template.sizes))
        return out

    def merged(self, term: Merged, weights: View) -> None:
        components = term.components
        place = self._places[components.block]
        given = components.handed_given
        rest = tuple(node for node in components.scope if node not in given)
        operands = {
            Field.A: weights,
            Field.OUT: at(self._layout.next + place.moments),
            Field.B: at(self._layout.next + place.links),
        }
        fields = {
            Field.BLOCK: self._merging_record(components, place),
            Field.ROW_COUNT: cells(given, self._template.sizes),
            Field.TERMS: self._members(components, given + rest, weights),
            Field.TERM_COUNT: cells(rest, self._template.sizes),
        }
        self._emit(merge_block, operands | self._shared_operands(components), fields)

    def mixed(self, term: Mixed, weights: View | None, out: View) -> None:
        components = term.components
        lowered = self._lowered[components]
        first = lowered.summary.places[term.variable, term.asked]
        count = cells(components.scope, self._template.sizes)
        if term.asked is Asked.JOINT:
            width = packed_width(len(components.block.joint_nodes(components.age)))
            offsets = first + lowered.summary.width * np.arange(count)[:, None] + np.arange(width)
            self._copy(lowered.summaries, offsets.ravel(), out)
            return
        weights = weights or at(ONE_CELL)
        fields = {
            Field.ROW_COUNT: out.buffer.size,
            Field.TERMS: self._members(components, components.scope, weights),
            Field.TERM_COUNT: count,
            Field.SUMMARY: first,
            Field.SUMMARY_WIDTH: lowered.summary.width,
        }
        self._emit(mix_summaries, {Field.OUT: out, Field.A: weights, Field.SUMMARIES: lowered.summaries}, fields)

    def hand_on_flag(self, age: int) -> None:
        flag = self._layout.belief.approximate
        if flag.width:
            source = at(self._layout.prior + flag.start if age else ZERO_CELL)
            self._copy(source, np.zeros(1, int), at(self._layout.next + flag.start))

    def _emit(self, function: Callable[..., None], operands: Mapping[Field, View], fields: dict[Field, int]) -> None:
        fields[Field.ROUTINE] = self._assembler.constants.add(addresses_of(function))
        if Field.SCRATCH in operands:
            fields[Field.SCRATCH_CELLS] = operands[Field.SCRATCH].buffer.size
        self._assembler.emit(Code.CALL, operands, fields)

    def _copy(self, source: View, offsets: Ints, out: View) -> None:
        rows = self._assembler.index.add(np.column_stack([offsets, np.zeros_like(offsets)]))
        operands = {Field.OUT: out, Field.A: source, Field.B: at(ZERO_CELL)}
        self._assembler.emit(Code.ADD, operands, {Field.ROWS: rows, Field.ROW_COUNT: len(offsets)})

    def _clear_unused(self, place: BlockPlace, used: int) -> None:
        """A young history has fewer Gaussians than the belief has room for."""
        for first, width in [(place.moments, 2 * place.size + place.runs), (place.links, link_count(place.size))]:
            if unused := (place.gaussians - used) * width:
                self._copy(at(ZERO_CELL), np.zeros(unused, int), at(self._layout.next + first + used * width))

    def _shared_operands(self, term: Components) -> dict[Field, View]:
        lowered = self._lowered[term]
        flag = self._layout.next + self._layout.belief.approximate.start
        return {
            Field.MOMENTS: lowered.moments,
            Field.LINKS: lowered.links,
            Field.SCRATCH: _cells(lowered.workspace),
            Field.APPROXIMATE: at(flag) if term.block in self._places else _cells(1),
        }

    def _members(self, term: Components, order: Scope, weights: View) -> int:
        return self._assembler.index.add(self._assembler.offsets(order, [self._assembler.view(term.scope), weights]))

    def _positions(self, term: Components) -> dict[Node, int]:
        block = term.block
        nodes = dict.fromkeys([*block.before, *map(Node, block.covariates + block.names)])
        return {node: position for position, node in enumerate(nodes)}

    def _summary(self, term: Components) -> _Summary:
        widths = {Asked.MOMENTS: MOMENT_CELLS, Asked.PREDICTION: PREDICTION_CELLS}
        places = {}
        end = 0
        for name, asked in term.asked:
            places[name, asked] = end
            end += widths.get(asked) or packed_width(len(term.block.joint_nodes(term.age)))
        return _Summary(places, end)

    def _kept(self, term: Components, summary: _Summary, leaves: tuple[str, ...]) -> Scope:
        """Going forward, an earlier node is dropped unless it is carried or a leaf needs it."""
        block = term.block
        nodes = block.joint_nodes(term.age)
        if term.backward or any(asked is Asked.JOINT for _, asked in summary.places):
            return nodes
        densities = block.densities(term.age)
        needed = {node for name in leaves for node in densities[name].inputs}.union(block.carried)
        return tuple(node for node in nodes if not node.lag or node in needed)

    def _block_record(
        self, term: Components, place: BlockPlace, positions: dict[Node, int], summary: _Summary, columns: int
    ) -> int:
        block = term.block
        index = self._assembler.index
        inner, leaves = block.order(term.age)
        wanted = term.observed | {name for name, asked in term.asked if asked is Asked.PREDICTION}
        held = tuple(name for name in block.statics if term.age and name in wanted)
        wanted |= {name for name, _ in term.asked}
        names = held + inner + tuple(name for name in leaves if name in wanted)
        kept = self._kept(term, summary, leaves)
        handed = (block.before if term.backward else block.carried) if term.hands_on else ()
        covariates = [{"position": positions[Node(name)], "cell": self._value_cell(name)} for name in block.covariates]
        moments = [
            {"position": positions[Node(name)], "leaf": names.index(name) if name in leaves else NONE, "summary": first}
            for (name, asked), first in summary.places.items()
            if asked is Asked.MOMENTS
        ]
        variables = [self._variable(term, name, positions, summary) for name in names]
        record = {
            "size": len(block.carried),
            "statics": len(block.statics),
            "runs": block.runs,
            "positions": len(positions),
            "columns": columns,
            "is_first_slice": not term.age,
            "is_backward": term.backward,
            "prior_moments": self._layout.prior + place.moments,
            "prior_links": self._layout.prior + place.links,
            "later_moments": self._layout.later + place.moments,
            "later_links": self._layout.later + place.links,
            "covariates": self._assembler.add_records(records.COVARIATE, covariates),
            "covariate_count": len(covariates),
            "variables": self._assembler.add_records(records.VARIABLE, variables),
            "variable_count": len(names),
            "first_leaf": len(held + inner),
            "kept": index.add([positions[node] for node in kept]),
            "kept_count": len(kept),
            "handed": index.add([positions[node] for node in handed]),
            "handed_count": len(handed),
            "components": self._component_records(term, names),
            "component_count": cells(term.scope, self._template.sizes),
            "asked": self._assembler.add_records(records.ASKED, moments),
            "asked_count": len(moments),
            "summary_width": summary.width,
            "joint": next((first for (_, asked), first in summary.places.items() if asked is Asked.JOINT), NONE),
        }
        return self._assembler.add_records(records.BLOCK, [record])

    def _merging_record(self, term: Components, place: BlockPlace) -> int:
        """In a merge, the positions are those of the packed Gaussians."""
        merged = cells(term.scope, self._template.sizes) // cells(term.handed_given, self._template.sizes)
        record = {
            "size": place.size,
            "runs": place.runs,
            "positions": place.size,
            "columns": merged * (place.size + 1),
            "handed": self._assembler.index.add(range(place.size)),
        }
        return self._assembler.add_records(records.BLOCK, [record])

    def _density(self, term: Components, name: str) -> Density | None:
        """From the template, since a plan may be older than the numbers. None for a static variable that is held."""
        density = self._template.network.variables[name].distribution_at(term.age)
        return density if isinstance(density, Density) else None

    def _regimes(self, term: Components, density: Density | None) -> Scope:
        return tuple(filter(term.block.is_known, density.axes)) if density else ()

    def _variable(self, term: Components, name: str, positions: dict[Node, int], summary: _Summary) -> dict[str, int]:
        density = self._density(term, name)
        inputs = density.inputs if density else (Node(name),)
        choices = self._assembler.view(self._regimes(term, density))
        regimes = [{"cell": self._value_cell(node.name), "stride": stride} for node, stride in choices.strides.items()]
        is_heavy = isinstance(density, StudentT)
        return {
            "position": positions[Node(name)],
            "cell": self._value_cell(name) if name in term.observed else NONE,
            "is_held": density is None,
            "family": DensityFamily.STUDENT_T if is_heavy else DensityFamily.GAUSSIAN,
            "inputs": self._assembler.index.add([positions[node] for node in inputs]),
            "input_count": len(inputs),
            "regimes": self._assembler.add_records(records.REGIME, regimes),
            "regime_count": len(regimes),
            "choices": choices.buffer.size,
            "run": term.block.run_of.get(name, NONE) if is_heavy else NONE,
            "prediction": summary.places.get((name, Asked.PREDICTION), NONE),
        }

    def _parameter_places(self, term: Components, name: str, sharing: int) -> Ints:
        """[components]: where the variable's parameters begin in the constants."""
        count = cells(term.scope, self._template.sizes)
        if (density := self._density(term, name)) is None:
            return np.full(count, self._assembler.constants.add(held_parameters()))
        regimes = self._regimes(term, density)
        axes = tuple(axis for axis in density.axes if axis not in regimes)
        packed = packed_parameters(density, [node.name in term.block.names for node in density.inputs], sharing)
        first = self._assembler.constants.add(spread(packed, (*density.axes, None), (*axes, *regimes, None)))
        width = packed.size // cells(axes, self._template.sizes)
        return first + width * self._assembler.offsets(term.scope, [self._assembler.view(axes)])[:, 0]

    def _component_records(self, term: Components, names: tuple[str, ...]) -> int:
        block = term.block
        view = self._assembler.view
        after = block.given(term.age)
        shared = {*block.axes(term.age), *after}
        whole = view(term.scope)
        twins = whole._replace(strides={node: stride for node, stride in whole.strides.items() if node in shared})
        numbers = self._assembler.offsets(term.scope, [view(block.given_before(term.age)), view(after), twins])
        sharing = Counter(block.run_of.values())
        places = np.zeros((len(numbers), len(names)), int)
        for column, name in enumerate(names):
            places[:, column] = self._parameter_places(term, name, sharing[block.run_of.get(name, NONE)])
        parameters = self._assembler.index.add(places) + len(names) * np.arange(len(numbers))
        return self._assembler.index.add(np.column_stack([numbers, parameters]))
