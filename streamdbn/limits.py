"""Every stated limit. docs/limits.md explains them to users."""

MIB = 1 << 20

# Model and config files
FILE_BYTES = 32 * MIB
FILE_NESTING = 64
VARIABLES = 20_000
STATES = 4_096
PARENTS = 30  # discrete ones
INPUTS = 1_000  # continuous parents
BLOCK_NODES = 1_000  # continuous variables that arcs connect, and the earlier values that they need
LAG = 64
TABLE_CELLS = 10_000_000
PARAMETER = 1e30
DEGREES_OF_FREEDOM = 1e5
BASELINE = 1_000_000_000
AVERAGE = 1_000

# Compiled templates
TOTAL_STATE_SPACE = 50_000_000
BELIEF_CELLS = 2_000_000
GAUSSIAN_CELLS = 20_000_000  # of all the components that one slice filters
ENTITY_BYTES = 1024 * MIB
QUERY_CELLS = 65_536
JOINT_WORK = 4 * TOTAL_STATE_SPACE  # a joint's cells times the largest clique's, where no clique holds it

# Forecasts and alerts
FORECASTS = 256
ALERTS = 256
RULE_NAME = 200
HORIZON = 10_000_000
FORECAST_CELLS = 1_000_000
FORECAST_NUMBERS = 1 << 25
SCHEDULED_FORECAST_NUMBERS = 1 << 18
FORECAST_MOVES = 65_536  # of a continuous variable's discrete ancestors, from one slice to the next
FORECAST_WORK = 10**10  # multiplications, to prepare a continuous variable's forecast

# init
INIT_COLUMNS = 1_000

# Time
REORDER = 1_000_000
SMOOTH = 1_000
STEP = 10**18
READINGS_PER_SLICE = 1_024

# Records
RECORD_BYTES = 1_000_000
ENTITY_NAME_BYTES = 1_024
UNKNOWN_FIELDS = 256
# Beyond 1e8 deviations the binary exponent of a Gaussian density is no longer a whole number that a float64 holds
# exactly.
GAUSSIAN_DEVIATIONS = 1e8
STUDENT_T_SCALES = 1e60
FEATURE_READING = 1e100
LINKED_READING = 1e50  # of a covariate, or of a variable with a continuous parent or child
CONTINUOUS_VALUE = 1e60  # a mean or sd beyond this is lost
MOST_SURPRISE = 10.0  # of one reading, so that a wild one is soon forgotten
