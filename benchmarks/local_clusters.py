"""Local Dask and Spark clusters, on loopback only."""

import os
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def dask_client(workers=2, **options):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **loopback, **options)
    with cluster, Client(cluster) as client:
        yield client


@contextmanager
def spark_session(workers=2, memory="1g"):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": memory,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": workers,
    }
    with patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable):
        session = (
            SparkSession.builder.master(f"local[{workers}]").config(map=settings).getOrCreate()
        )
        try:
            yield session
        finally:
            session.stop()
