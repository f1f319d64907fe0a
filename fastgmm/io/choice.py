"""Which columns are features, and why the others are not."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import cast

from fastgmm.io.base import EMPTY, LIST, NUMBER, StoredTable, abridge, logger, position_name
from fastgmm.io.counters import TELLING_ROWS
from fastgmm.io.partitions import PartitionKey

Selection = str | int | Iterable[str | int]

_EXCLUDED, _NOT_CHOSEN, _ROW_COUNTER = "excluded", "not chosen", "row counter"


def describe_reasons(left_out: Mapping[str, str]) -> str:
    """List columns with the reasons why they are left out."""
    return abridge(f"{name!r} ({reason})" for name, reason in left_out.items())


class Catalogue:
    """The columns that all files of a scan share, including those in their folders' names."""

    def __init__(self, sources: Sequence[StoredTable], keys: Mapping[str, PartitionKey]) -> None:
        self._sources, self._keys = sources, keys
        for source in sources[1:]:
            _check_same_columns(sources[0], source)
        self._stored = dict.fromkeys(name for source in sources for name in source.columns)
        self._names = list(self._stored | dict.fromkeys(keys))
        # Some writers repeat a key inside the files, and then it is read from there.
        self.folder_keys = {name: key for name, key in keys.items() if name not in self._stored}

    def require(self, names: Iterable[str], *, numeric: bool) -> None:
        """Raise unless every file has each column once, and with numbers if need be."""
        for name in names:
            if key := self.folder_keys.get(name):
                if numeric and not key.is_numeric:
                    raise ValueError(
                        f"{self._sources[0].file}: the partition key {name!r} is text, not numbers."
                    )
                continue
            for source in self._sources:
                column = source.columns.get(name)
                if column is None:
                    raise _unknown(source, name)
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

    def choose(
        self, columns: Selection | None, exclude: Selection
    ) -> tuple[list[str], dict[str, str]]:
        """Return the features, and the reason for each other column."""
        excluded = dict.fromkeys(self._resolve(exclude, "exclude="), _EXCLUDED)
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
        self.require(features, numeric=True)
        lists = [name for name in features if self._kind(name) == LIST]
        if lists and len(features) > 1:
            raise ValueError(
                f"{file}: column {lists[0]!r} holds lists, so it must be the only feature. "
                f"Name it alone, or only plain columns, in columns=."
            )
        unasked = {k: v for k, v in left_out.items() if v not in (_EXCLUDED, _NOT_CHOSEN)}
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
        reasons |= {name: kind for name, kind in kinds.items() if kind not in (NUMBER, LIST)}
        reasons |= dict.fromkeys(self._keys, "partition key") | excluded
        if any(kind == NUMBER and name not in reasons for name, kind in kinds.items()):
            return {name: kind for name, kind in kinds.items() if kind == LIST} | reasons
        return reasons

    def _row_counters(self) -> set[str]:
        counters = {n for s in self._sources for n, column in s.columns.items() if column.is_index}
        telling = max(self._sources, key=lambda source: min(source.n_first_rows, TELLING_ROWS))
        return counters | telling.row_counters()


def _unknown(source: StoredTable, name: str, asked_by: str = "") -> ValueError:
    known = abridge(map(repr, source.columns), 30)
    why = "" if source.named else " It has no names of its own."
    why += _case_hint([name], source.columns)
    return ValueError(f"{source.file} has no column {name!r}{asked_by}.{why} It has {known}.")


def _case_hint(names: Iterable[str], others: Collection[str]) -> str:
    """Point out a name that differs only in case. It is not taken, since T and t may differ."""
    folded = {other.casefold(): other for other in others}
    name = next((n for n in names if n not in others and n.casefold() in folded), None)
    return f" Letter case counts, so {folded[name.casefold()]!r} is not {name!r}." if name else ""


def _check_same_columns(first: StoredTable, other: StoredTable) -> None:
    differences = []
    for has, lacks in ((first, other), (other, first)):
        # pandas stores its index in some files and not in others, as the index demands.
        only = [n for n, c in has.columns.items() if n not in lacks.columns and not c.is_index]
        if only:
            differences.append(f"only {has.file} has {abridge(map(repr, only))}")
    if differences:
        hint = _case_hint(first.columns, other.columns)
        raise ValueError(f"The files' columns differ: {'; '.join(differences)}.{hint}")
