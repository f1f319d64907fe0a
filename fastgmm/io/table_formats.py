"""Folders of Parquet files in which only a log tells the live rows from the deleted ones."""

from collections.abc import Iterable
from pathlib import Path


def refuse_managed_tables(folders: Iterable[Path]) -> None:
    """Raise if a folder is at or under a Delta, Iceberg or Hudi table."""
    ways = {way for folder in folders for way in (folder.absolute(), folder.resolve())}
    for root in sorted({above for way in ways for above in (way, *way.parents)}):
        if found := _describe(root):
            raise ValueError(
                f"{root} is {found[0]} table, whose files also hold deleted and replaced rows. "
                f"Read its live rows in Python, as in model.fit({found[1]})."
            )


def _describe(root: Path) -> tuple[str, str] | None:
    """Return the table's format and the code that reads it."""
    if (root / "_delta_log").is_dir():
        return "a Delta", f"polars.scan_delta({str(root)!r})"
    if (root / ".hoodie").is_dir():
        return "a Hudi", f"spark.read.format('hudi').load({str(root)!r})"
    # Versions are named v12 or 00012-UUID.
    versions = [str(path) for path in root.glob("metadata/[v0-9]*.metadata.json*")]
    if versions:
        latest = max(versions, key=lambda path: (len(path), path))
        return "an Iceberg", f"polars.scan_iceberg({latest!r})"
    return None
