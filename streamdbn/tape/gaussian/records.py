"""The records by which lowering describes a block to the routines. A *position* numbers a node within one slice."""

from enum import IntEnum, auto

import numpy as np

from streamdbn.native.records import records_of

NONE = -1


def int32_fields(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int32) for name in names], align=True)


# In the index table. A field that is named for a list holds the list's place there.
BLOCK = int32_fields(
    "size",  # of the carried nodes, which come in at the first positions
    "statics",  # how many of those are static
    "runs",
    "positions",
    "columns",  # of the workspace's matrix
    "is_first_slice",
    "is_backward",
    "prior_moments",  # in the pool, as are the next three
    "prior_links",
    "later_moments",
    "later_links",
    "covariates",  # COVARIATE records
    "covariate_count",
    "variables",  # VARIABLE records: static ones that may be read again, then the inner ones, then the leaves
    "variable_count",
    "first_leaf",
    "kept",  # the positions that outlast the inner variables, with the carried ones first
    "kept_count",
    "handed",  # the positions of the Gaussian that is handed on
    "handed_count",
    "components",  # COMPONENT records
    "component_count",
    "asked",  # ASKED records
    "asked_count",
    "summary_width",  # the cells of one component's summary
    "joint",  # in a summary, or NONE
)
COVARIATE = int32_fields("position", "cell")
VARIABLE = int32_fields(
    "position",
    "cell",  # of its reading, or NONE if it has none on this tape
    "is_held",  # it was drawn in an earlier slice, so a reading gives its value with no noise
    "family",
    "inputs",  # their positions
    "input_count",
    "regimes",  # REGIME records
    "regime_count",
    "choices",  # the configurations of those regimes, whose parameters lie end to end
    "run",  # or NONE
    "prediction",  # in a summary, or NONE
)
REGIME = int32_fields("cell", "stride")
COMPONENT = int32_fields(
    "before",  # the number of the Gaussian that it starts from
    "after",  # and of the one that it goes into
    "twin",  # the first component that differs from it only in `before`
    "parameters",  # for each variable, their place in the constants
)
ASKED = int32_fields("position", "leaf", "summary")  # `leaf` is the number of the variable, or NONE
# The components that are merged into one Gaussian, or mixed into one answer, are a list of these.
MEMBER = int32_fields("component", "weight")

block_at = records_of(BLOCK)
covariate_at = records_of(COVARIATE)
variable_at = records_of(VARIABLE)
regime_at = records_of(REGIME)
component_at = records_of(COMPONENT)
asked_at = records_of(ASKED)
member_at = records_of(MEMBER)


class Parameter(IntEnum):
    """A variable's constants, for one state of its axes. Those of the density are for a scale of 1."""

    MEAN = 0
    VARIANCE = auto()  # the square of the scale
    UNREAD_VARIANCE = auto()  # of the Gaussian that stands in for a variable with no reading
    INVERSE_SQUARED_WIDTH = auto()
    LOG2_PEAK = auto()
    TAIL_POWER = auto()
    ENTROPY = auto()
    PATIENCE = auto()  # so many wild readings in a row are a step
    DIRECTION = auto()  # 1 if it rises with its uncertain parents, or else -1
    WEIGHTS = auto()  # one for each input
