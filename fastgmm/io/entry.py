"""`scan`. It imports pyarrow only when it is called, since that import starts a thread."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastgmm.io.choice import Selection
    from fastgmm.io.paths import PathLike
    from fastgmm.io.scan import Scan


def scan(
    path_or_glob: "PathLike | Iterable[PathLike]",
    columns: "Selection | None" = None,
    *,
    exclude: "Selection" = (),
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
) -> "Scan":
    """Find the numeric table in Parquet, CSV or .npy files, without loading it.

    Parameters
    ----------
    path_or_glob : path, or list of paths
        Files, globs or folders. A list keeps its order.
    columns : list of str, optional
        The features. By default they are the numeric columns, less partition keys and row
        counters. Files without names also take positions.
    exclude : list of str
        Columns that are not features.
    separator : str, optional
        The character between the cells of a CSV file. Two spaces stand for any run of them.
    decimal : {".", ","}, optional
        The decimal mark of a CSV file. The other one then separates thousands.
    header : bool, optional
        Whether the first row of a CSV file's table names the columns.
    skip_rows : int, optional
        The number of lines above a CSV file's table, which includes its header.
    encoding : str
        The text encoding of a CSV file.

    Returns
    -------
    Scan
    """
    from fastgmm.io.csv_text import CsvOptions
    from fastgmm.io.scan import Scan

    options = CsvOptions(separator, decimal, header, skip_rows, encoding)
    return Scan(path_or_glob, options, columns, exclude)
