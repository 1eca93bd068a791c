"""Inference on whole sequences that are already in arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdbn.arrays import Floats
from streamdbn.compiler import Inference, compile_template
from streamdbn.compiler.plan import Planner
from streamdbn.documents import validate
from streamdbn.errors import ConfigError, EvidenceError, ModelError, shown
from streamdbn.inference import sweeps
from streamdbn.inference.pieces import Pieces
from streamdbn.inference.readings import Readings
from streamdbn.inference.runs import Answers, Run, cutting_long_sequences
from streamdbn.inference.viterbi import TraceWriter
from streamdbn.model import Model, Node
from streamdbn.native.lanes import WIDE
from streamdbn.tape.evidence import Columns
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.program import FEWEST_FOR_WIDE
from streamdbn.tape.stages import Stage, StagedProgram, link_with_stages
from streamdbn.tape.unrolled import Unroller, stays_uncertain

# Stages take time to lower, which only a long sequence repays.
_FEWEST_STAGED_SLICES = 2 * sweeps.TILE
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
        self._is_discrete = not self.template.blocks and all(model.variables[name].discrete for name in self.variables)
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
        numbers = {name: number for number, name in enumerate(self.template.network.variables)}
        answers = Answers.for_readings(given, result_width=1, traced=len(numbers))
        cutting_long_sequences(self._decode, given, answers, 2, self.template)
        if answers.approximate.any():
            raise EvidenceError(
                f"Entity {answers.approximate.argmax()}: its continuous state is uncertain and has no exact filter, so "
                "the most likely path cannot be found. Use `smooth`."
            )
        states = {name: answers.paths[:, numbers[name]] for name in self.variables}
        return Paths(states, answers.results[..., -1].sum(axis=1))

    def features(self, readings: Mapping[str, ArrayLike]) -> dict[str, Floats]:
        """The value [entities, slices] of each variable with a `feature`; NaN where it has none."""
        given = Readings(self.model, self._columns, readings)
        lowering = Lowering(self.template)
        tapes = []
        for age in range(2):
            lowering.start(age)
            tapes.append(lowering.assembler.finish())
        answers = Answers.for_readings(given, result_width=len(self._columns.features) + 1)
        # A sweep takes the last result for a log likelihood. Here it is a cell of a belief that nothing writes.
        layout = lowering.layout._replace(results=lowering.layout.features, result_width=answers.results.shape[2])
        linked = link_with_stages(lowering, [tapes])
        linked = linked._replace(program=linked.program._replace(layout=layout))
        Run(linked, given, answers, keep_history=False).propagate(passes=1)
        return {name: answers.results[..., k] for k, name in enumerate(self._columns.features)}

    def _propagate(self, readings: Mapping[str, ArrayLike], passes: int) -> Result:
        given = Readings(self.model, self._columns, readings)
        sizes = [self.template.sizes[Node(name)] for name in self.variables]
        answers = Answers.for_readings(given, result_width=sum(sizes) + 1)
        cutting_long_sequences(partial(self._infer, passes), given, answers, passes, self.template)
        parts = np.split(answers.results, np.cumsum(sizes, dtype=int), axis=-1)
        posterior = dict(zip(self.variables, parts, strict=False))
        approximate = not self.template.sectioning.exact or bool(answers.approximate.any())
        return Result(posterior, answers.results[..., -1], approximate)

    def _infer(self, planned: int, given: Readings, answers: Answers, passes: int, pieces: Pieces | None) -> bool:
        """A `runs.Method`, with a program for so many `planned` passes."""
        staged = self._is_staged(given)
        linked = self._program(given.names, planned, staged)
        runs = given.slices * (given.entities % WIDE if staged else given.entities // WIDE)
        if runs >= _FEWEST_UNROLLED_RUNS and (staged or stays_uncertain(self.template, given.names)):
            linked = linked._replace(program=self._unrolled(given.names, planned, staged).program)
        return Run(linked, given, answers, passes > 1, pieces).propagate(passes)

    def _decode(self, given: Readings, answers: Answers, passes: int, pieces: Pieces | None) -> bool:
        """A `runs.Method`."""
        linked, writer = self._decoder(given.names, self._is_staged(given))
        run = Run(linked, given, answers, passes > 1, pieces)
        return run.decode(writer) if passes > 1 else run.propagate(passes)

    def _is_staged(self, given: Readings) -> bool:
        has_lone_entities = 0 < given.entities % WIDE < FEWEST_FOR_WIDE
        return self._is_discrete and has_lone_entities and given.slices > _FEWEST_STAGED_SLICES

    def _compile(self, observed: frozenset[str], passes: int, staged: bool) -> StagedProgram:
        queries = [(Node(name),) for name in self.variables]
        lowering = Lowering(self.template, queries)
        plans = [[planner.forward(observed, queries if passes == 1 else ()) for planner in self._planners]]
        if passes > 1:
            plan_back = Planner.expectations if self._is_discrete else Planner.reverse
            plans.append([plan_back(planner, observed, queries) for planner in self._planners])
        families = [list(map(lowering.plan, family)) for family in plans]
        steady = [family[-1] for family in plans] if staged else []
        return link_with_stages(lowering, families, *steady)

    def _unroll(self, observed: frozenset[str], passes: int, staged: bool) -> Unroller:
        linked = self._program(observed, passes, staged)
        unroller = Unroller(self.template, linked.program)
        if self.template.blocks:
            for family in range(passes):
                unroller.unroll_wide(family)
        if linked.forward.first_family:
            unroller.unroll_stage(linked.forward.first_family + Stage.REMEMBER)
            unroller.unroll_stage(linked.forward.first_family + Stage.CARRY)
        if linked.backward.first_family:
            unroller.unroll_stage(linked.backward.first_family + Stage.CARRY)
        return unroller

    def _compile_decoder(self, observed: frozenset[str], staged: bool) -> tuple[StagedProgram, TraceWriter]:
        lowering = Lowering(self.template)
        writer = TraceWriter(self.template, lowering)
        plans = [planner.best_forward(observed, self.variables) for planner in self._planners]
        forward = list(map(lowering.plan, plans))
        backward = []
        for age, planner in enumerate(self._planners):
            middle = planner.best_given_interface(observed, self.variables)
            backward.append(writer.tapes(age, middle, planner.best_score(observed, self.variables)))
        families = [forward, *zip(*backward, strict=True)]
        return link_with_stages(lowering, families, plans[-1] if staged else None), writer
