"""A compiled model and its memory, in the form that compiled code takes."""

from typing import NamedTuple

from streamdbn.arrays import Ints, Records
from streamdbn.inference.gaps import Powers
from streamdbn.tape.program import Pools, Program
from streamdbn.tape.repeats import RepeatTables
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.continuous.forecasting import ContinuousForecaster
from streamdbn.tracking.signals.forecasts import Forecaster
from streamdbn.tracking.signals.rules import AlertRules
from streamdbn.tracking.signals.surprise import Scorer
from streamdbn.tracking.signals.thinning import Thinning
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.timing import Calendar
from streamdbn.tracking.window.slicing import Slicing
from streamdbn.tracking.work import Work


class NativeModel(NamedTuple):
    """All that is the same for every entity."""

    program: Program
    pools: Pools
    powers: Powers
    slicing: Slicing
    calendar: Calendar
    hidden: Ints  # the columns on which evidence needs the general tape
    repeats: RepeatTables
    forecaster: Forecaster
    continuous_forecaster: ContinuousForecaster
    expected: Records
    scorer: Scorer
    rules: AlertRules
    thinning: Thinning
    posterior_width: int  # how many of the results are those of the published variables; they come first
    variances: Ints  # the cells of a belief that hold one


class Tracking(NamedTuple):
    """All that compiled tracking needs besides a batch."""

    model: NativeModel
    form: RowFormat
    cache: EntityCache
    work: Work
    trials: Work  # for finding an alert's drivers
