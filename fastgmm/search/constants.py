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
TESTED_ROWS = 2**15  # on a sample up to this size, models are compared on other rows
ROWS_PER_PARAMETER = 12  # with fewer, overlapping clusters are lost in a sample's noise
OVERLAP_ENTROPY = 0.1  # per row, above which a larger sample can still move the components
OUTLIERS = 2048  # the most that a pass over all rows hands to the search
LIGHT_ROWS = 30  # a component with fewer in a sample may be covering several clusters
SCANS = 3  # for outliers, each after the last one changed the model

# Effort.
LEAST_EFFORT = 5e9  # operations, for up to 20 components
EFFORT_IN_PASSES = 10  # over all rows, on top of that
OVERTIME = 40  # times the least effort, on top again, while each sweep of moves gains clearly
NEGLIGIBLE_NATS = 0.005, 0.1  # per parameter: on a whole table, and on a sample
MOST_NEGLIGIBLE = 0.01  # per row, and again for each 100 columns
CLEAR_GAIN = 10  # times that
SHORT_RUN, LONG_RUN, LONGEST_RUN = 8, 30, 100  # iterations: for all proposals, and for the leaders

# Starts.
MOST_STARTS = 10
LLOYD_ITERATIONS = 3
DAMPING = 3.0  # times each column's own noise, that every other whitened start adds
CORRELATED = 1.0  # nats a row that correlations must gain for whitened starts to be tried

# Moves.
LOCAL_ROWS, LOCAL_VALUES = 4096, 2**21  # of a component, and of all, in which to look for cuts
LOCAL_ITERATIONS = 2
SORTED_COLUMNS = 12  # the least unimodal ones, in which every cut is tried
ICA_DIRECTIONS, ICA_ITERATIONS = 8, 12
SPOT_SEEDS = 256  # the most rows of a component around which to look for a dense spot
LEEWAY = 10  # a split is tried if it gains this part of what a merge loses
MOST_VARIANTS = 6  # of a move, in one batch

# Choosing K.
SCREENING_EFFORT = 0.1  # of a full search's
SCREENING_MARGIN = 5.0, 0.1  # nats by which a full search may beat it, until it is seen to
OVERFIT = 0.5, 2.0  # nats a parameter: a regular model's, and the most that a spare component's is

# Streams.
SUMMARY_SIZE = 8, 16  # components in a stream's summary: this many times K, and this many more
SUMMARY_ROWS = 64  # that stand for each of them
SHIFT_NATS = 20  # of evidence, beyond chance, that a batch is unlike those before it
SEARCH_GROWTH = 1.5  # of a stream that has not shifted, between searches
BIRTH_ROWS = 4  # of a batch, for each component that is born of it
