"""Which columns are features, and why the others are not."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import cast

import pyarrow as pa

from fastgmm.io.base import StoredTable, abridge, logger, position_name
from fastgmm.io.cells import is_number
from fastgmm.io.counters import TELLING_ROWS, index_columns
from fastgmm.io.kinds import EMPTY, LIST, NUMBER, VECTORS

Selection = str | int | Iterable[str | int]

EXCLUDED, _NOT_CHOSEN, _ROW_COUNTER = "excluded", "not chosen", "row counter"


def describe_reasons(left_out: Mapping[str, str]) -> str:
    """List columns with the reasons why they are left out."""
    return abridge(f"{name!r} ({reason})" for name, reason in left_out.items())


class Catalogue:
    """The columns of all files of a scan, including those in their folders' names."""

    def __init__(self, sources: Sequence[StoredTable], keys: Mapping[str, pa.Array]) -> None:
        self._sources, self._keys = sources, keys
        self._stored = dict.fromkeys(name for source in sources for name in source.columns)
        if not all(source.named for source in sources):  # a position means nothing otherwise
            self._require_everywhere(self._stored)
        self._names = list(self._stored | dict.fromkeys(keys))
        # Some writers repeat a key inside the files, and then it is read from there.
        self.folder_keys = {name: key for name, key in keys.items() if name not in self._stored}

    def require(self, names: Iterable[str], *, numeric: bool) -> None:
        """Raise unless every file has each column once, and with numbers if need be."""
        for name in names:
            if name in self.folder_keys:
                values = self.folder_keys[name].drop_null().to_pylist()
                if numeric and not all(is_number(value, ".") for value in values):
                    raise ValueError(
                        f"{self._sources[0].file}: the partition key {name!r} is text, not numbers."
                    )
                continue
            self._require_everywhere([name])
            for source in self._sources:
                column = source.columns[name]
                if name in source.repeated:
                    raise ValueError(
                        f"{source.file} has several columns named {name!r}. Rename them, or leave "
                        "them out with exclude=."
                    )
                if numeric and column.kind not in (NUMBER, LIST, EMPTY):
                    example = f", such as {column.example}" if column.example else ""
                    raise ValueError(
                        f"{source.file}: column {name!r} is not numeric ({column.kind}{example}). "
                        "Leave it out of columns=, or name it in exclude=."
                    )

    def _require_everywhere(self, names: Iterable[str]) -> None:
        for name in names:
            if lacks := next((s for s in self._sources if name not in s.columns), None):
                if not (has := next((s for s in self._sources if name in s.columns), None)):
                    raise _unknown(lacks, name)
                raise ValueError(
                    f"The files' columns differ: {has.file} has {name!r}, and {lacks.file} does "
                    f"not.{_case_hint(name, lacks.columns)} Choose columns that all files have, "
                    "with columns= or exclude=."
                )

    def require_features(self, names: Sequence[str]) -> None:
        """Raise unless the columns are plain numbers or one embedding, in every file."""
        vectors = [name for name in names if self._kind(name) in VECTORS]
        if vectors and len(names) > 1:
            plain = [name for name in names if name not in vectors]
            choices = [f"columns={[name]}" for name in vectors if self._kind(name) == LIST][:3]
            choices += [f"columns=[{abridge(map(repr, plain))}]"] * bool(plain)
            raise ValueError(
                f"{self._sources[0].file} has an embedding, {vectors[0]!r} "
                f"({self._kind(vectors[0])}), beside other numbers. An embedding must be a column "
                f"of lists, and the only feature. Choose with {' or '.join(choices) or 'columns='}."
            )
        self.require(names, numeric=True)

    def choose(
        self, columns: Selection | None, exclude: Selection
    ) -> tuple[list[str], dict[str, str]]:
        """Return the features, and the reason for each other column."""
        excluded = dict.fromkeys(self._resolve(exclude, "exclude="), EXCLUDED)
        if columns is None:
            reasons = self._reasons_against(excluded)
            features = [name for name in self._names if name not in reasons]
        else:
            features = [name for name in self._resolve(columns, "columns=") if name not in excluded]
            if len(set(features)) < len(features):
                repeated = next(name for name in features if features.count(name) > 1)
                raise ValueError(f"columns= names {repeated!r} more than once.")
            reasons = dict.fromkeys(set(self._names) - set(features), _NOT_CHOSEN) | excluded
        left_out = {name: reasons[name] for name in self._names if name in reasons}
        file = self._sources[0].file
        if not features:
            no_rows = " It has no values at all." if set(reasons.values()) == {EMPTY} else ""
            raise ValueError(
                f"{file} has no numeric column to use.{no_rows} Left out: "
                f"{describe_reasons(left_out)}. Name the features with columns=; for a CSV file "
                "that was cut wrongly, pass separator= or skip_rows=."
            )
        if columns is not None:
            self.require_features(features)
        else:  # a fitted model may yet take some of them, so the rest is checked at their use
            shared = [name for name in features if all(name in s.columns for s in self._sources)]
            self.require([n for n in shared or features if self._kind(n) == NUMBER], numeric=True)
        unasked = {k: v for k, v in left_out.items() if v not in (EXCLUDED, _NOT_CHOSEN)}
        if unasked:
            logger.warning(
                "Left out of the features: %s. Pass columns= to choose them yourself.",
                describe_reasons(unasked),
            )
        return features, left_out

    def _resolve(self, selection: Selection, option: str) -> list[str]:
        first, names, known = self._sources[0], [], set(self._names)
        is_one = isinstance(selection, str) or not isinstance(selection, Iterable)
        for item in cast(Iterable[object], [selection] if is_one else selection):
            if isinstance(item, Integral) and first.named:
                raise ValueError(
                    f"{first.file} names its columns, so {option} takes names, not the position "
                    f"{item}. They are {abridge(map(repr, first.columns))}."
                )
            name = position_name(int(item)) if isinstance(item, Integral) else str(item)
            if name not in known:
                raise _unknown(first, name, f", which {option} names")
            names.append(name)
        return names

    def _kind(self, name: str) -> str:
        """Return a column's kind. Numbers in any file make it numeric, for all to live up to."""
        kinds = [s.columns[name].kind for s in self._sources if name in s.columns]
        return NUMBER if NUMBER in kinds else next((k for k in kinds if k != EMPTY), EMPTY)

    def _reasons_against(self, excluded: dict[str, str]) -> dict[str, str]:
        kinds = {name: self._kind(name) for name in self._stored}
        reasons = dict.fromkeys(self._row_counters(), _ROW_COUNTER)
        reasons |= {name: kind for name, kind in kinds.items() if kind not in (NUMBER, *VECTORS)}
        return reasons | dict.fromkeys(self._keys, "partition key") | excluded

    def _row_counters(self) -> set[str]:
        counters = {n for s in self._sources for n, column in s.columns.items() if column.is_index}
        telling = max(self._sources, key=lambda source: min(source.n_rows, TELLING_ROWS))
        return counters | index_columns(self._stored) | telling.row_counters()


def _unknown(source: StoredTable, name: str, asked_by: str = "") -> ValueError:
    known = abridge(map(repr, source.columns), 30)
    why = "" if source.named else " It has no names of its own."
    why += _case_hint(name, source.columns)
    return ValueError(f"{source.file} has no column {name!r}{asked_by}.{why} It has {known}.")


def _case_hint(name: str, others: Iterable[str]) -> str:
    """Point out a name that differs only in case. It is not taken, since T and t may differ."""
    other = next((other for other in others if other.casefold() == name.casefold()), None)
    return f" Letter case counts, so {other!r} is not {name!r}." if other else ""
