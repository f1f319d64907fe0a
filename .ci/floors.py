"""Print the requirements, and those of the light extras, pinned to their lower bounds."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
# PySpark is too large to fetch twice, but the pandas that it asks for is not.
wanted = [*project["dependencies"], *extras["dask"], *extras["plot"], *extras["spark"]]
for requirement in wanted:
    if not requirement.startswith("pyspark"):
        print(re.sub(r">=([\d.]+).*", r"==\1", requirement))
