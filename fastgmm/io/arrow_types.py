"""What an Arrow column holds, whichever libraries have registered their extension types."""

import pyarrow as pa

from fastgmm.io.kinds import EMPTY, LIST, NUMBER, OTHER_VECTOR, TEXT, TIMESTAMP

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def extension_name(field: pa.Field) -> str:
    """Return the name of a field's extension type, which is in its metadata until registered."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    return getattr(field.type, "extension_name", stored)


def kind_of(field: pa.Field) -> str:
    """Return the kind of column that a field makes."""
    if extension_name(field) == "pandas.period":
        return TIMESTAMP
    stored, is_ = getattr(field.type, "storage_type", field.type), pa.types
    if is_.is_dictionary(stored):
        return kind_of(field.with_type(stored.value_type))
    if any(
        test(stored) for test in (is_.is_integer, is_.is_floating, is_.is_decimal, is_.is_boolean)
    ):
        return NUMBER
    if hasattr(stored, "value_field"):  # any form of list
        nested = {NUMBER: LIST, LIST: OTHER_VECTOR, OTHER_VECTOR: OTHER_VECTOR}
        return nested.get(kind_of(stored.value_field), "list")
    if is_.is_struct(stored):
        return OTHER_VECTOR if [part.name for part in stored] == _SPARK_VECTOR else "struct"
    if is_.is_string(stored) or is_.is_large_string(stored) or is_.is_string_view(stored):
        return TEXT
    return EMPTY if is_.is_null(stored) else TIMESTAMP if is_.is_temporal(stored) else str(stored)


def computed_type(stored: pa.DataType) -> pa.DataType:
    """Return the plain type in which a column of numbers, or of lists of them, is handed on."""
    stored, is_ = getattr(stored, "storage_type", stored), pa.types
    if (
        hasattr(stored, "value_field")
        and (item := computed_type(stored.value_type)) != stored.value_type
    ):
        return pa.list_(item, getattr(stored, "list_size", -1))
    if is_.is_decimal(stored) or is_.is_null(stored) or is_.is_dictionary(stored):
        return pa.float64()
    return pa.float32() if is_.is_float16(stored) else stored
