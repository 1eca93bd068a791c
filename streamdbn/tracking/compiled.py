"""What exists once in a process, however many partitions it serves."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.compiler import Template
from streamdbn.compiler.plan import Planner
from streamdbn.config import Config
from streamdbn.config.clock import USUAL_REORDER
from streamdbn.errors import ConfigError, listed
from streamdbn.inference.gaps import new_powers
from streamdbn.model import Node, Role
from streamdbn.native.pinning import Pinned, Pinner
from streamdbn.tape.belief import belief_layout, block_shapes
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.program import Program, link, new_pools
from streamdbn.tape.repeats import new_repeat_tables
from streamdbn.tracking import steps
from streamdbn.tracking.active import ActiveEntities
from streamdbn.tracking.cache import CacheShape, new_cache
from streamdbn.tracking.continuous.expected import expected_joints, list_expected
from streamdbn.tracking.continuous.mixture_plan import MixturePlan
from streamdbn.tracking.continuous.places import gaussian_places
from streamdbn.tracking.native_model import NativeModel, Tracking
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.forecast_plan import ForecastPlan
from streamdbn.tracking.signals.joints import Joints
from streamdbn.tracking.signals.rules import read_rules
from streamdbn.tracking.signals.surprise import new_scorer, remembered_parts, surprise_joints
from streamdbn.tracking.signals.thinning import read_thinning
from streamdbn.tracking.stored.descriptor import Descriptor, compile_for
from streamdbn.tracking.stored.page_format import most_sealed_bytes
from streamdbn.tracking.stored.row_formats import row_format
from streamdbn.tracking.stored.rows import most_row_bytes
from streamdbn.tracking.stored.sections import list_sections
from streamdbn.tracking.stored.slices import most_slice_bytes
from streamdbn.tracking.timing import read_calendar, read_timing, slice_of
from streamdbn.tracking.window.slicing import Repeats, read_slicing, repeat_rules
from streamdbn.tracking.work import STEP, Tape, Work, WorkShape

CACHE_BYTES = 256 * limits.MIB
_BATCH_BYTES = 256 * limits.MIB
_MOST_RECORDS = 16_384
_MOST_JOBS = 32


class CompiledModel:
    """Owns a config's template and tapes, the cache of active entities, and the working memory of one batch.

    `stored` describes the rows that it must be able to read. `former_alerts` are those of rows that are being dropped.
    """

    def __init__(
        self,
        config: Config,
        stored: Descriptor | None = None,
        former_alerts: Sequence[str] = (),
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.config = config
        template, self.descriptor = compile_for(config, stored, former_alerts)
        self.template = template.repeating(compress(config.model.variables, repeat_rules(config) == Repeats.EACH))
        self.timing = read_timing(config, self.template)
        self.journal_slices = max(self.timing.reorder, USUAL_REORDER)  # closed ones are kept too, to be shown
        self.result_columns = ResultColumns(config)
        self.alert_names = list(dict.fromkeys([*config.alerts, *self.descriptor.alerts]))
        self.sections = list_sections(config, self.alert_names)
        self._forecasts = ForecastPlan(config, self.template, self.result_columns)
        of_surprise = partial(surprise_joints, config, self.template)
        self._mixtures = MixturePlan(config, self.template, self.result_columns)
        of_expected = partial(expected_joints, config)
        self._joints = Joints(
            config, self.template, [self._forecasts.joints, self._mixtures.joints, of_surprise, of_expected]
        )
        lowering = Lowering(self.template, self._joints.widest)
        self.columns = lowering.columns
        self.layout = lowering.layout
        self.slicing = read_slicing(config, self.timing, self.columns, self.descriptor.window)
        self.rules = read_rules(config, self.result_columns, self.alert_names)
        self._thinning = read_thinning(config, self.result_columns)
        self.row_bytes = most_row_bytes(self.layout.belief, self.slicing, self.descriptor.window, self.sections)

        shape = self._work_shape(cache_bytes)
        self.form = row_format(self.descriptor, self.slicing, list(self.columns.number), self.sections)
        cache = new_cache(shape.cache, shape.rows, shape.jobs * shape.scratch_slots)
        self.active = ActiveEntities(cache, self.form, self.row_bytes, notes_newest=bool(config.time.expire))
        self.native = self._new_native_model(lowering)
        self.most_records = self._most_records(shape)
        self.work = shape.new_work(self.most_records)
        self._trials = shape.new_work(shape.jobs)
        self._pinner = Pinner[Tracking]()

    def tracking(self, native: NativeModel, work: Work) -> Pinned[Tracking]:
        return self._pinner.pin(Tracking(native, self.form, self.active.cache, work, self._trials))

    def native_for(self, rows: Ints, times: Ints) -> NativeModel:
        """With the scheduled forecasts of every slice that these entities have, or can open at these times."""
        if not self._forecasts.horizon:
            return self.native
        cache = self.active.cache
        in_use = np.arange(cache.order.shape[1]) < cache.entities["length"][rows, None]
        numbers = np.append(cache.slots["number"][cache.order[rows][in_use]], slice_of(self.timing, times))
        forecaster = self._forecasts.scheduled(self.native.forecaster, numbers, self.timing, self.native.calendar)
        return self.native._replace(forecaster=forecaster)

    def _work_shape(self, cache_bytes: int) -> WorkShape:
        cache = CacheShape(
            window=self.descriptor.window,
            variables=self.layout.variables,
            evidence_width=self.layout.evidence_width,
            belief_width=self.layout.belief.width,
            score_width=sum(remembered_parts(self.config).values()),
            alerts=len(self.alert_names),
            published_width=1 + len(self._thinning.columns),
        )
        scratch_slots = steps.scratch_slots(self.timing.smooth)
        most_steps = steps.most_steps(cache.window, self.timing.smooth)
        job_bytes = scratch_slots * cache.slot_bytes + most_steps * STEP.itemsize
        self._refuse_if_too_large(cache.entity_bytes + job_bytes)
        return WorkShape(
            cache,
            rows=max(1, cache_bytes // cache.entity_bytes),
            jobs=max(1, min(_MOST_JOBS, _BATCH_BYTES // job_bytes)),
            steps=most_steps,
            scratch_slots=scratch_slots,
            result_width=self.result_columns.width,
            page_bytes=most_sealed_bytes(self.layout.belief, self.slicing, cache.window, self.sections),
            slice_bytes=most_slice_bytes(self.slicing),
        )

    def _refuse_if_too_large(self, entity_bytes: int) -> None:
        if entity_bytes > limits.ENTITY_BYTES:
            raise ConfigError(
                f"One active entity would need {entity_bytes // limits.MIB:,} MiB, past the limit of "
                f"{limits.ENTITY_BYTES // limits.MIB:,}. The largest clique holds "
                f"{listed(self.template.steady.tree.largest)}. Lower `publish.smooth`, or use fewer states."
            )

    def _most_records(self, shape: WorkShape) -> int:
        """In one part of a batch."""
        most = min(_MOST_RECORDS, _BATCH_BYTES // shape.record_bytes)
        if self._forecasts.horizon:
            most = min(most, self._forecasts.most_variants // (shape.cache.window + 1))
        return max(1, most)

    def _new_native_model(self, lowering: Lowering) -> NativeModel:
        model = self.config.model
        program = self._compile(lowering)
        address = self._joints.addresses(self.layout)
        hidden = [name for name, variable in model.variables.items() if variable.role is Role.HIDDEN or variable.latent]
        return NativeModel(
            program=program,
            pools=new_pools(program),
            powers=new_powers(self.template),
            slicing=self.slicing,
            calendar=read_calendar(model, self.config.time, self.columns),
            hidden=np.array([self.columns.number[name] for name in hidden], np.int64),
            repeats=new_repeat_tables(self.template, self.columns),
            forecaster=self._forecasts.forecaster(address),
            continuous_forecaster=self._mixtures.forecaster(lowering, address),
            expected=list_expected(self.config, self.template, self.result_columns, lowering, address),
            scorer=new_scorer(self.config, self.template, self.result_columns, lowering, address),
            rules=self.rules,
            thinning=self._thinning,
            posterior_width=self.result_columns.posterior_width,
            variances=_variance_cells(self.template),
        )

    def _compile(self, lowering: Lowering) -> Program:
        planners = [Planner(self.template, age) for age in range(self.template.steady_age + 1)]
        sensors = self.config.model.sensors
        everything = tuple(self.config.model.variables)
        joints = self._joints.by_age
        plans = {
            Tape.EMPTY: [planner.forward((), ()) for planner in planners],
            Tape.SENSORS: [planner.forward(sensors, joints[age]) for age, planner in enumerate(planners)],
            Tape.GENERAL: [planner.forward(everything, joints[age]) for age, planner in enumerate(planners)],
        }
        if self.timing.smooth:
            published = [(Node(name),) for name in self.config.published]
            plans[Tape.REVERSE_SENSORS] = [planner.reverse(sensors, published) for planner in planners]
            plans[Tape.REVERSE_GENERAL] = [planner.reverse(everything, published) for planner in planners]
        return link(lowering, [list(map(lowering.plan, plans[tape])) for tape in sorted(plans)])


def _variance_cells(template: Template) -> Ints:
    shapes = block_shapes(template)
    blocks = zip(shapes, gaussian_places(belief_layout(template), shapes), strict=True)
    cells = [place.variances + node for shape, places in blocks for place in places for node in range(shape.size)]
    return np.array(cells, np.int64)
