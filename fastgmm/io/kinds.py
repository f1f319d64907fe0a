"""Kinds of column. They double as the reasons in ``Scan.left_out``."""

NUMBER, LIST, EMPTY, TEXT, TIMESTAMP = "number", "list of numbers", "empty", "text", "timestamp"
OTHER_VECTOR = "vectors as text, nested lists or Spark's type"
VECTORS = LIST, OTHER_VECTOR
