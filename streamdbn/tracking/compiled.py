"""What exists once per process: the template, its tapes, and the columns of the active entities.

Every entity's state is a stored row. The active ones are also unpacked here, with a cached belief for each open slice,
so that a record in order costs one propagation. When the columns are full, all are packed away and activated on demand.
"""

from collections.abc import Iterator
from functools import partial
from itertools import compress, pairwise
from typing import Protocol
from weakref import WeakSet

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.compiler.junction_tree import cells
from streamdbn.compiler.plan import Planner
from streamdbn.config import Config
from streamdbn.errors import ConfigError, StateError, listed, shown
from streamdbn.inference.gaps import new_powers
from streamdbn.model import Node
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.program import Program, link, new_pools
from streamdbn.tape.repeats import READING, new_repeat_tables
from streamdbn.tracking import state
from streamdbn.tracking.execution import Machine
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.forecast_plan import ForecastPlan
from streamdbn.tracking.signals.joints import Joints
from streamdbn.tracking.signals.judging import KEPT, read_rules
from streamdbn.tracking.signals.surprise import REMEMBERED, new_scorer, surprise_joints
from streamdbn.tracking.signals.thinning import Thinning, read_thinning
from streamdbn.tracking.state import Batch, Fleet, Shape, Work
from streamdbn.tracking.stored import rows
from streamdbn.tracking.stored.descriptor import Descriptor, compile_for
from streamdbn.tracking.stored.sections import list_sections
from streamdbn.tracking.timing import read_calendar, read_timing
from streamdbn.tracking.window import steps
from streamdbn.tracking.window.reading_logs import most_logged, repeat_rules, room_for_log

ACTIVE_BYTES = 256 * limits.MIB
_BATCH_BYTES = 256 * limits.MIB
_PACKING_BYTES = 256 * 1024
_MOST_RECORDS = 16_384
_MOST_JOBS = 32


class Tenant(Protocol):
    def release(self) -> None:
        """Packs whatever has changed, and forgets which rows were active."""


class CompiledModel:
    def __init__(self, config: Config, stored: Descriptor | None = None, active_bytes: int = ACTIVE_BYTES) -> None:
        self.config = config
        template, self.descriptor = compile_for(config, stored)
        repeats = repeat_rules(config)
        self.template = template.repeating(compress(config.model.variables, repeats == state.EACH))
        self.timing = read_timing(config, self.template)
        self.result_columns = ResultColumns(config)
        self._forecasts = ForecastPlan(config, self.template, self.result_columns)
        self._joints = Joints(
            config, self.template, [self._forecasts.joints, partial(surprise_joints, config, self.template)]
        )
        lowering = Lowering(self.template, self._joints.widest)
        self.columns, self.layout = lowering.columns, lowering.layout
        shape, log_room = self._new_shape(repeats), room_for_log(config, self.columns)
        self.rules = read_rules(config, self.result_columns)
        thinning = read_thinning(config, self.result_columns, state.ALERTS + KEPT * len(config.alerts))
        self._codec = self._new_codec(shape, list_sections(config, thinning))
        section_ints = int((2 + self._codec.sections[:, rows.LENGTH]).sum())
        self.row_bytes = rows.most_bytes(self.layout, self.descriptor.window, log_room, section_ints)
        self._allocate(active_bytes, log_room, thinning.reference + 1 + len(thinning.columns))
        self.machine = self._new_machine(lowering, shape, thinning)
        if self._forecasts.horizon:
            self.most_records: int = min(
                self.most_records, max(1, self._forecasts.most_variants // (self.descriptor.window + 1))
            )
        self.tenants: WeakSet[Tenant] = WeakSet()
        self.names: list[str] = []  # of the active rows

    def _new_shape(self, repeats: Ints) -> Shape:
        columns = self.columns
        hidden = [column for name, column in columns.number.items() if name in self.config.model.hidden]
        return Shape(
            columns.states, columns.soft_at, np.array(hidden, np.int64), repeats, most_logged(self.config, columns)
        )

    def _new_machine(self, lowering: Lowering, shape: Shape, thinning: Thinning) -> Machine:
        program, address = self._compile(lowering), self._joints.addresses(self.layout)
        return Machine(
            program,
            new_pools(program),
            new_powers(self.template),
            shape,
            self.timing,
            read_calendar(self.config.model, self.config.time, self.columns),
            new_repeat_tables(self.template, self.columns),
            self._forecasts.forecaster(address),
            new_scorer(self.config, self.template, self.result_columns, lowering, address),
            self.rules,
            thinning,
            self.result_columns.probabilities,
        )

    def _compile(self, lowering: Lowering) -> Program:
        planners = [Planner(self.template, age) for age in range(self.template.steady_age + 1)]
        patterns = (self.config.model.sensors, tuple(self.config.model.variables))
        plans = [[planner.forward((), ()) for planner in planners]]
        for observed in patterns:
            plans.append([planner.forward(observed, self._joints.by_age[age]) for age, planner in enumerate(planners)])
        for observed in patterns if self.timing.smooth else ():
            plans.append(
                [planner.reverse(observed, [(Node(n),) for n in self.config.published]) for planner in planners]
            )
        return link(lowering, [[lowering.plan(plan) for plan in family] for family in plans])

    def machine_for(self, active: Ints, batch: Batch) -> Machine:
        """The machine, with the forecasts of every slice that these records can post."""
        machine, timing, fleet = self.machine, self.timing, self.fleet
        if not self._forecasts.horizon:
            return machine
        held = fleet.order[active][np.arange(fleet.order.shape[1]) < fleet.entities["length"][active, None]]
        numbers = np.append(fleet.slots["number"][held], (batch.times - timing.offset) // timing.slice)
        return machine._replace(
            forecaster=self._forecasts.scheduled(machine.forecaster, numbers, timing, machine.calendar)
        )

    def _allocate(self, active_bytes: int, log_room: int, watch_width: int) -> None:
        """The arrays are full size from the start. The system backs a page with memory only when it is first used."""
        layout, window, smooth = self.layout, self.descriptor.window, self.timing.smooth
        remembered = REMEMBERED * len(self.config.scored)
        slot_bytes = 8 * (layout.belief.width + layout.evidence_width + layout.variables + remembered + 2)
        slot_bytes += state.SLOT.itemsize + log_room * READING.itemsize
        self.scratch, most_steps = steps.scratch_slots(smooth), steps.most_steps(window, smooth)
        job_bytes = self.scratch * slot_bytes + most_steps * state.STEP.itemsize
        self._refuse_if_too_large((window + 2) * slot_bytes + job_bytes)
        self.capacity = max(1, active_bytes // ((window + 2) * slot_bytes + 8 * watch_width))
        jobs = max(1, min(_MOST_JOBS, _BATCH_BYTES // job_bytes))
        self._first_slot = state.FIRST_SCRATCH + jobs * self.scratch
        slots = self._first_slot + self.capacity * (window + 2)
        self.fleet = Fleet(
            np.zeros(self.capacity, state.ENTITY),
            np.zeros((self.capacity, window + 2), np.int64),
            np.zeros(slots, state.SLOT),
            np.zeros((slots, layout.evidence_width)),
            np.zeros((slots, layout.variables), np.int64),
            np.zeros((slots, layout.belief.width)),
            np.zeros((slots, log_room), READING),
            np.zeros(slots, np.int64),
            np.zeros(layout.variables, np.int64),
            np.zeros((self.capacity, watch_width), np.int64),
            np.zeros((slots, remembered)),
        )
        self.fleet.evidence[state.NO_EVIDENCE] = np.nan
        # At worst a record revises every slice of its window, or has every one of them withdrawn.
        record_bytes = 8 * (window + 2) * (self.result_columns.width + 2 * layout.evidence_width)
        record_bytes += 2 * len(self.config.alerts) * state.NOTICE.itemsize
        self.most_records = max(1, min(_MOST_RECORDS, _BATCH_BYTES // record_bytes))
        self.work, self.trials = (self._new_work(jobs, most_steps, count) for count in (self.most_records, jobs))
        self.published = np.zeros(len(self.work.posts), np.int64)
        self._packed = np.zeros(_PACKING_BYTES + self.row_bytes, np.uint8)

    def _new_work(self, jobs: int, most_steps: int, records: int) -> Work:
        slots = self.descriptor.window + 2
        return Work(
            np.zeros(jobs, state.JOB),
            np.zeros((jobs, slots), np.int64),
            np.zeros(jobs * most_steps, state.STEP),
            np.zeros((2, jobs), np.int64),
            np.zeros(records, np.int64),
            np.zeros((records, 2), np.int64),
            np.zeros(records * slots, state.POST),
            np.zeros((records * slots, self.result_columns.width)),
            np.zeros(records * slots, state.EVENT),
            np.zeros((records * slots, 2, self.layout.evidence_width)),
            np.zeros(state.COUNTERS, np.int64),
            np.zeros(2 * records * len(self.config.alerts), state.NOTICE),
        )

    def _refuse_if_too_large(self, entity_bytes: int) -> None:
        if entity_bytes > limits.ENTITY_BYTES:
            raise ConfigError(
                f"One active entity would need {entity_bytes // limits.MIB:,} MiB, past the limit of "
                f"{limits.ENTITY_BYTES // limits.MIB:,}. The largest clique holds "
                f"{listed(self.template.steady.tree.largest)}. Lower `time.reorder` or `publish.smooth`, or use "
                "fewer states."
            )

    def _new_codec(self, shape: Shape, sections: Ints) -> rows.Codec:
        stored = self.descriptor.variables
        ids = {variable.name: number for number, variable in enumerate(stored)}
        used = [sum(cells(each.nodes, self.template.sizes) for each in age) for age in self.descriptor.linkages]
        return rows.Codec(
            self.layout,
            shape,
            np.array(used, np.int64),
            np.array([ids[name] for name in self.columns.number], np.int64),
            np.array([self.columns.number.get(variable.name, -1) for variable in stored], np.int64),
            np.array([len(variable.states) for variable in stored], np.int64),
            sections,
        )

    def evict(self) -> None:
        for tenant in self.tenants:
            tenant.release()
        self.names = []

    def activate(self, entities: list[str], stored: list[bytes]) -> range:
        """Unpacks the entities' stored rows, which are empty for new ones, and returns their places."""
        first, ends = len(self.names), np.cumsum([0, *map(len, stored)])
        damaged = rows.activate(
            self._codec, self.fleet, first, self._first_slot, np.frombuffer(b"".join(stored), np.uint8), ends
        )
        if damaged >= 0:
            raise StateError(
                f"The stored state of the entity {shown(entities[damaged])} is damaged, or comes from a later release. "
                "Use that release, or replay the input to rebuild the state."
            )
        self.names += entities
        return range(first, len(self.names))

    def pack(self, active: Ints) -> Iterator[bytes]:
        ends = np.zeros(len(active) + 1, np.int64)
        while len(active):
            count = rows.pack(self._codec, self.fleet, active, self._packed, self.row_bytes, ends)
            data = self._packed[: ends[count]].tobytes()
            yield from [data[start:end] for start, end in pairwise(ends[: count + 1].tolist())]
            active = active[count:]
