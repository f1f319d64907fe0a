"""Fit Parquet files on a Dask cluster, and write their labels. It needs the dask extra."""

from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster

from fastgmm import GaussianMixture


def write_parts(folder: Path) -> None:
    """Write four files of three clusters."""
    truth = GaussianMixture.from_parameters(
        [0.5, 0.3, 0.2], [[0, 0], [8, 0], [0, 8]], [np.eye(2)] * 3
    )
    folder.mkdir()
    for part in range(4):
        frame = pd.DataFrame(truth.sample(100_000, random_state=part)[0], columns=["x", "y"])
        frame.assign(id=100_000 * part + frame.index).to_parquet(folder / f"part-{part}.parquet")


if __name__ == "__main__":  # the workers import this file
    with (
        TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            local_directory=scratch,
        ) as cluster,
        Client(cluster),
    ):
        write_parts(Path(scratch, "rows"))
        rows = dd.read_parquet(Path(scratch, "rows"))

        # Only sufficient statistics and a bounded sample leave the workers.
        model = GaussianMixture(3, random_state=0).fit(rows[["x", "y"]])
        model.annotate(rows, keep=["id"]).to_parquet(Path(scratch, "labels"))

        labels = dd.read_parquet(Path(scratch, "labels"))
        print("weights:", np.sort(model.weights_)[::-1].round(2))
        print(f"wrote {len(labels):,} rows of {', '.join(labels.columns)}")
