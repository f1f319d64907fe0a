"""Giving the batches of all files the same columns."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from fastgmm.io.arrow_types import computed_type
from fastgmm.io.base import DataFile, Piece, Rows


def common_type(name: str, tables: Mapping[DataFile, Rows], is_number: bool) -> pa.DataType:
    """Return a type that holds a column of every file that has rows."""
    files = [file for file, (_, pieces) in tables.items() if pieces] or [*tables][:1]
    types = [tables[file][0].field(name).type for file in files]
    types = list(map(computed_type, types)) if is_number else types
    common = types[0]
    for file, stored in zip(files, types, strict=True):
        plain = [t.value_type if pa.types.is_dictionary(t) else t for t in (common, stored)]
        try:
            if stored != common:
                schemas = [pa.schema({name: type_}) for type_ in plain]
                (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
        except pa.ArrowException:
            raise ValueError(
                f"{file}: column {name!r} is {stored}, but {common} in earlier files."
            ) from None
    return common


def conform(
    file: DataFile,
    rows: Rows,
    names: list[str],
    constants: Mapping[str, pa.Scalar],
    kept: Mapping[str, pa.DataType],
) -> list[Piece]:
    """Add the partition keys to a file's pieces, and cast their columns to the types in use."""
    schema, pieces = rows
    types = {f.name: kept[f.name] if f.name in kept else computed_type(f.type) for f in schema}
    casts = {f.name: types[f.name] for f in schema if types[f.name] != f.type}

    def read(piece: Piece) -> Iterator[pa.RecordBatch | np.ndarray]:
        with file.reading():
            for batch in piece.read():
                if isinstance(batch, np.ndarray) or not (constants or casts):
                    yield batch
                    continue
                columns = {name: pa.repeat(value, len(batch)) for name, value in constants.items()}
                for name, type_ in casts.items():
                    try:
                        columns[name] = batch[name].cast(type_, safe=name in kept)
                    except pa.ArrowException as error:
                        raise ValueError(
                            f"{file}: column {name!r} does not fit {type_}, the type that it "
                            f"shares with the other files: {error}"
                        ) from None
                yield pa.record_batch(
                    [columns[n] if n in columns else batch[n] for n in names], names
                )

    return [piece._replace(read=partial(read, piece)) for piece in pieces]
