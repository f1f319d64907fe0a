"""Sources carry a side array with its rows, though they do not know what it means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from fastgmm.data.batch import WEIGHTS, Batch
from fastgmm.data.opening import open_source
from fastgmm.data.source import Request

N = 3000
TAGS = np.random.default_rng(0).permutation(N)
FRAME = pd.DataFrame({"a": TAGS + 0.5, "tag": TAGS, "w": TAGS % 3 * 1.0, "b": TAGS * -2.0})
ROWS = FRAME[["a", "b"]].to_numpy()
BY_NAME = Request({"tags": "tag", WEIGHTS: "w"})


def assert_together(batch, tags=TAGS):
    assert len(batch.rows)
    assert_equal(batch.rows, ROWS[batch.positions])
    assert_equal(batch.sides["tags"], tags[batch.positions])


def assert_carried(source, tags=TAGS):
    def whole(table):  # local, so that it travels to workers by value
        return [table.pick(np.arange(table.n_rows))]

    assert source.n_features == 2
    source.require_rows()  # which also tells each partition where it starts
    seen = Batch.concatenate(source.reduce(whole))
    assert_equal(seen.positions, np.arange(N))
    assert_together(seen, tags)
    rng = np.random.default_rng(0)
    assert_together(source.for_fitting(500, rng).draw(100, rng), tags)


def test_a_column_stays_with_its_rows_in_every_partitioned_source(hold):
    held = hold(FRAME, [1, 1000, 1700])
    assert_carried(open_source(held, BY_NAME))
    gathered = open_source(held, BY_NAME).for_fitting(N, np.random.default_rng(0))
    assert_equal(gathered.sides["tags"], TAGS[TAGS % 3 > 0])  # rows of no weight are left behind
    assert_equal(gathered.read(0, gathered.n_rows, gathered.dtype), ROWS[TAGS % 3 > 0])


def test_a_column_stays_with_its_rows_in_a_frame():
    assert_carried(open_source(FRAME, BY_NAME))


@pytest.mark.parametrize("tags", [TAGS, TAGS[:, None, None] * np.eye(2)], ids=["1d", "3d"])
def test_an_array_stays_with_its_rows_in_memory(tags):
    assert_carried(open_source(ROWS, Request({"tags": tags})), tags)


@pytest.mark.parametrize("tags", [TAGS, TAGS[:, None, None] * np.eye(2)], ids=["1d", "3d"])
def test_a_dask_array_in_other_chunks_stays_with_its_rows(tags, dask_client):
    import dask.array as da

    request = Request({"tags": da.from_array(tags, 700)})
    assert_carried(open_source(da.from_array(ROWS, (1100, 1)), request), tags)


def test_an_array_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"tags has shape \(2999,\), but X has 3000 rows"):
        open_source(ROWS, Request({"tags": TAGS[1:]}))
