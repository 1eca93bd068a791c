"""Inference on whole sequences that are already in arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.compiler import Inference, compile_template
from streamdbn.compiler.plan import Planner
from streamdbn.documents import validate
from streamdbn.errors import ConfigError, EvidenceError, ModelError, shown
from streamdbn.inference import sweeps
from streamdbn.inference.readings import Readings
from streamdbn.inference.viterbi import TraceWriter
from streamdbn.model import Model, Node
from streamdbn.native.lanes import WIDE, aligned_zeros
from streamdbn.tape.evidence import Columns
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import FEWEST_FOR_WIDE, Pools, Program, link, new_pools
from streamdbn.tape.stages import NO_STAGES, Stage, Stages, lower_in_stages
from streamdbn.tape.unrolled import Unroller, stays_uncertain

_MOST_WIDE_HISTORY_BYTES = 512 * limits.MIB
_MOST_HISTORY_BYTES = 8192 * limits.MIB
# Stages take time to lower, and use no cell twice. That pays only for a long sequence of a small model.
_FEWEST_STAGED_SLICES = 2 * sweeps.TILE
_MOST_STAGED_CELLS = 16_384
# Unrolling a tape takes a fraction of a second, which only a large job repays.
_FEWEST_UNROLLED_RUNS = 50_000


@dataclass(frozen=True)
class Result:
    posterior: dict[str, Floats]  # [entities, slices, states], or [entities, slices, (mean, sd)] if it is continuous
    log_likelihood: Floats  # [entities, slices]: ln P(this slice's evidence | all earlier evidence)
    approximate: bool


@dataclass(frozen=True)
class Paths:
    states: dict[str, NDArray[np.int16]]  # [entities, slices]: the index of each state
    log_probability: Floats  # [entities]: ln P(path, evidence)


def _names(variables: Iterable[str] | None) -> Iterable[str] | None:
    if variables is None or isinstance(variables, str):
        return variables
    names = list(variables) if isinstance(variables, Iterable) else [variables]
    for name in names:
        if not isinstance(name, str):
            raise ConfigError(f"{shown(name)} is not the name of a variable. Give `variables` as a list of names.")
    return names


class Engine:
    """Compiles `model` once, for posteriors of `variables`. The keywords are those of a config's `inference` section.

    Readings are float arrays [entities, slices]. NaN is missing, and a discrete reading is its state's index. Soft
    evidence is an array of likelihoods [entities, slices, states].
    """

    def __init__(
        self,
        model: Model,
        variables: Iterable[str] | None = None,
        *,
        sectioning: str = "auto",
        approximate: str | None = None,
        clusters: Sequence[Sequence[str]] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"{shown(model)} is not a model. Make one with `load_model` or `build_model`.")
        choices = {"sectioning": sectioning, "approximate": approximate, "clusters": clusters}
        self.model = model
        self.variables = model.published(_names(variables), ConfigError, continuous=True)
        self.template = compile_template(model, validate(Inference, choices, ConfigError))
        self._columns = Columns(model)
        self._planners = [Planner(self.template, age) for age in range(self.template.steady_age + 1)]
        self._program = cache(self._compile)
        self._unrolled = cache(self._unroll)
        self._decoder = cache(self._compile_decoder)

    def filter(self, readings: Mapping[str, ArrayLike]) -> Result:
        """P(state in slice t | evidence up to slice t)"""
        return self._propagate(readings, passes=1)

    def smooth(self, readings: Mapping[str, ArrayLike]) -> Result:
        """P(state in slice t | all the evidence)"""
        return self._propagate(readings, passes=2)

    def most_likely(self, readings: Mapping[str, ArrayLike]) -> Paths:
        """The most likely joint path (Viterbi) of `variables` and of every other variable that has children."""
        if not self.template.sectioning.exact:
            raise ConfigError("An approximate engine cannot find the most likely path. Leave out `approximate`.")
        if continuous := [name for name in self.variables if not self.model.variables[name].discrete]:
            raise ConfigError(f"{continuous[0]} is continuous, so it has no path of states. Use `smooth` for it.")
        given = Readings(self.model, self._columns, readings)
        program, writer = self._decoder(frozenset(readings))
        program, sweep, pools = self._prepare(program, given, keep_history=True)
        trace = writer.trace(np.zeros((given.entities, len(writer.number), given.slices), np.int16))
        first = 0
        while first < given.entities:
            end = first + (WIDE if program.wide and given.entities - first >= WIDE else 1)
            self._raise(given, sweeps.propagate(program, sweep, pools, first, end, 1))
            sweeps.decode(program, sweep, pools, first, end, trace)
            first = end
        if sweep.approximate.any():
            raise EvidenceError(
                f"Entity {sweep.approximate.argmax()}: its continuous state is uncertain and has no exact filter, so "
                "the most likely path cannot be found. Use `smooth`."
            )
        states = {name: trace.paths[:, writer.number[name]] for name in self.variables}
        for name in filter(lambda name: self.model.variables[name].static, states):
            states[name][:] = states[name][:, :1]
        return Paths(states, sweep.results[..., -1].sum(axis=1))

    def features(self, readings: Mapping[str, ArrayLike]) -> dict[str, Floats]:
        """The value [entities, slices] of each variable with a `feature`; NaN where it has none."""
        given = Readings(self.model, self._columns, readings)
        lowering = Lowering(self.template)
        tapes = []
        for age in range(2):
            lowering.start(age)
            tapes.append(lowering.assembler.finish())
        # A sweep takes the last result for a log likelihood. Here it is a cell of a belief that nothing writes.
        layout = lowering.layout._replace(
            results=lowering.layout.features, result_width=len(self._columns.features) + 1
        )
        program, sweep, pools = self._prepare(link(lowering, [tapes])._replace(layout=layout), given, False)
        self._raise(given, sweeps.propagate(program, sweep, pools, 0, given.entities, 1))
        return {name: sweep.results[..., k] for k, name in enumerate(self._columns.features)}

    def _propagate(self, readings: Mapping[str, ArrayLike], passes: int) -> Result:
        given = Readings(self.model, self._columns, readings)
        has_lone_entities = 0 < given.entities % WIDE < FEWEST_FOR_WIDE
        is_discrete = not self.template.blocks and all(self.model.variables[name].discrete for name in self.variables)
        staged = is_discrete and has_lone_entities and given.slices > _FEWEST_STAGED_SLICES
        program, stages = self._program(frozenset(readings), passes, staged)
        runs = given.slices * (given.entities % WIDE if staged else given.entities // WIDE)
        if runs >= _FEWEST_UNROLLED_RUNS and (staged or stays_uncertain(self.template, readings)):
            program = self._unrolled(frozenset(readings), passes, staged).program
        program, sweep, pools = self._prepare(program, given, keep_history=passes > 1)
        if program.wide:
            sweep = sweep._replace(stages=stages)
        self._raise(given, sweeps.propagate(program, sweep, pools, 0, given.entities, passes))
        ends = np.cumsum([self.template.sizes[Node(name)] for name in self.variables], dtype=int)
        posterior = dict(zip(self.variables, np.split(sweep.results, ends, axis=-1), strict=False))
        return Result(
            posterior, sweep.results[..., -1], not self.template.sectioning.exact or bool(sweep.approximate.any())
        )

    def _compile(self, observed: frozenset[str], passes: int, staged: bool) -> tuple[Program, Stages]:
        queries = [(Node(name),) for name in self.variables]
        lowering = Lowering(self.template, queries)
        forward = [planner.forward(observed, queries if passes == 1 else ()) for planner in self._planners]
        families = [list(map(lowering.plan, forward))]
        if passes > 1:
            families.append([lowering.plan(planner.reverse(observed, queries)) for planner in self._planners])
        if not staged or lowering.assembler.pool_cells > _MOST_STAGED_CELLS:
            return link(lowering, families), NO_STAGES
        tapes, stages = lower_in_stages(lowering, forward[-1], first_family=len(families))
        families += [[tape] * len(forward) for tape in tapes]
        return link(lowering, families), stages

    def _unroll(self, observed: frozenset[str], passes: int, staged: bool) -> Unroller:
        program, stages = self._program(observed, passes, staged)
        unroller = Unroller(self.template, program)
        if self.template.blocks:
            for family in range(passes):
                unroller.unroll_wide(family)
        elif stages.first_family:
            for stage in (Stage.REMEMBER, Stage.CARRY):
                unroller.unroll_stage(stages.first_family + stage)
        return unroller

    def _compile_decoder(self, observed: frozenset[str]) -> tuple[Program, TraceWriter]:
        lowering = Lowering(self.template)
        writer = TraceWriter(self.template, lowering)
        forward = [lowering.plan(planner.best_forward(observed, self.variables)) for planner in self._planners]
        backward = [
            writer.tapes(age, [planner.best_score(observed, self.variables, last) for last in (False, True)])
            for age, planner in enumerate(self._planners)
        ]
        return link(lowering, [forward, *zip(*backward, strict=True)]), writer

    def _prepare(self, program: Program, given: Readings, keep_history: bool) -> tuple[Program, sweeps.Sweep, Pools]:
        history = given.slices * program.layout.belief.width * keep_history
        if history * 8 > _MOST_HISTORY_BYTES:
            raise EvidenceError(
                f"Going back over {given.slices:,} slices of this model needs {history * 8 // limits.MIB:,} MiB, "
                f"past the limit of {_MOST_HISTORY_BYTES // limits.MIB:,}. Pass shorter sequences, or use "
                "`publish.smooth`."
            )
        side_by_side = given.entities >= FEWEST_FOR_WIDE
        if side_by_side and history * WIDE * 8 > _MOST_WIDE_HISTORY_BYTES:
            program = program._replace(wide=False)
        lanes = WIDE if side_by_side and program.wide else 1
        width = program.layout.result_width
        pools = new_pools(program)
        for pool in pools:
            pool.reshape(program.pool_cells, -1)[EVIDENCE : EVIDENCE + program.layout.variables] = np.nan
        inputs = aligned_zeros(len(given.streams) * sweeps.TILE * lanes)
        inputs[:] = np.nan
        sweep = sweeps.Sweep(
            given.records,
            self._columns.rules,
            inputs=inputs,
            outputs=aligned_zeros(sweeps.TILE * width * lanes),
            history=aligned_zeros(history * lanes),
            results=np.empty((given.entities, given.slices, width)),
            stages=NO_STAGES,
            approximate=np.zeros(given.entities),
        )
        return program, sweep, pools

    def _raise(self, given: Readings, fault: sweeps.Fault) -> None:
        place = f"Entity {fault.entity}, slice {fault.slice}"
        if fault.kind == sweeps.FaultKind.IMPOSSIBLE:
            raise EvidenceError(
                f"{place}: the evidence has probability zero, given the earlier slices. "
                "Correct or blank its discrete or static readings, or use a model that allows them."
            )
        if fault.kind == sweeps.FaultKind.BAD_READING:
            stream = given.streams[fault.stream]
            why = self._columns.why_bad(stream.column, stream.array[fault.entity, fault.slice])
            raise EvidenceError(f"{place}: {why}")
