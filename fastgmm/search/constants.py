"""Every number that steers the search. `benchmarks.compare ablation` shows what each part is for.

Effort is counted in arithmetic and never in time, so that a seed always gives the same model.
"""

# Samples.
FIRST_ROWS = 8192
ROWS_PER_COMPONENT = 100, 250  # in the first sample, and in the largest whatever its memory
USED_WHOLE = 2.5  # times the first sample: a table up to this size
GROWTH = 4
LARGEST_BYTES = 2**25  # with 40 bytes a row for drawing it
LARGEST_POOL = 8  # times that, where rows are dear to reach
ROWS_PER_PARAMETER = 12  # with fewer, overlapping clusters are lost in a sample's noise
OVERLAP_ENTROPY = 0.1  # per row, above which a larger sample can still move the components
OUTLIERS = 2048  # the most that a pass over all rows hands to the search
LIGHT_ROWS = 30  # a component with fewer in a sample may be covering several clusters
SCANS = 3  # for outliers, each after the last one changed the model

# Effort.
LEAST_EFFORT = 5e9  # operations, for up to 20 components
EFFORT_IN_PASSES = 10  # over all rows, on top of that
MOST_STARTS = 10
MOST_VARIANTS = 6  # of a move, in one batch
SHORT_RUN, LONG_RUN = 8, 30  # iterations for every proposal, and more for the leader
NEGLIGIBLE_NATS = 0.005, 0.1  # per parameter: on a whole table, and on a sample

# Splits.
LOCAL_ROWS, LOCAL_VALUES = 4096, 2**21  # of a component, and of all, in which to look for cuts
LOCAL_ITERATIONS = 2
ICA_DIRECTIONS, ICA_ITERATIONS = 8, 12
SPOT_SEEDS = 256  # the most rows of a component around which to look for a dense spot
LEEWAY = 10  # a split is tried if it gains this part of what a merge loses

# Choosing K.
OVERFIT = 0.5, 2.0  # nats a parameter: a regular model's, and the most that a spare component's is
SCREENING_EFFORT = 0.1
SHIFT_NATS = 20
SEARCH_GROWTH = 1.5
SCREENING_MARGIN = (
    5.0,
    0.1,
)  # nats by which a full search may beat a screening one, until it is seen to

# Streams.
SUMMARY_SIZE = 4, 8  # components in a stream's summary: this many times K, and this many more
SUMMARY_ROWS = 64  # that stand for each of them
TESTED_ROWS = 2**15
MOST_NEGLIGIBLE = 0.01
LLOYD_ITERATIONS = 3
PATIENCE = 1
DAMPING = 3.0
CORRELATED = 1.0
SORTED_COLUMNS = 12
LONGEST_RUN = 100
SURVIVORS = 2
JITTER = 1.0
JFLOOR = 1
