"""Checkpoints, from which a killed fit goes on to the same model.

A fit follows from its seed. So a resumed one is simply run again, and each run of EM on all rows
starts from the state that it had reached. Only the work on samples, which is bounded, and the
first passes are done twice.
"""

import time
from pathlib import Path
from typing import Any

from fastgmm.io.archive import Format
from fastgmm.models.mixture import Mixture

_FORMAT = Format("fastgmm checkpoint", 2)
_WORK_PER_WRITE = 10  # at least this many times as long is spent fitting as writing


class Checkpoint:
    """The seed of one fit, and the state of each of its runs on all rows."""

    def __init__(self, path: Path, settings: dict[str, Any], seed: int) -> None:
        self._path, self._settings, self.seed = path, settings, seed
        self._data: dict[str, Any] | None = None
        self._runs: list[dict[str, Any]] = []
        self._starts: list[dict[str, Any]] = []
        self._current, self._next_write = -1, 0.0
        self._is_new = not path.exists()
        if not self._is_new:
            with path.open("rb") as file, _FORMAT.reading(file, str(path)) as content:
                stored, self._data = dict(content["settings"]), dict(content["data"])
                self.seed, self._runs = int(content["seed"]), list(content["runs"])
                if content["version"] == 1:
                    # Its floor was another, so only the models carry over, as starts.
                    kept = "family", "mixture", "history"
                    self._starts = [{name: run[name] for name in kept} for run in self._runs]
                    self._runs = []
                else:
                    self._starts = list(content["starts"])
            self._require_same("settings", stored, settings)

    def _require_same(self, what: str, stored: dict[str, Any], own: dict[str, Any]) -> None:
        if names := [name for name in stored if stored[name] != own.get(name)]:
            raise ValueError(
                f"The checkpoint {self._path} is from a fit with other {what}: they differ in "
                f"{', '.join(names)}. Delete it to start anew, or name another file."
            )

    def begin(self, data: dict[str, Any]) -> None:
        """Refuse other data than those of a stored fit, or else store the seed."""
        self._require_same("data", self._data or {}, data)
        self._data = data
        self._write()

    def next_run(self, start: Mixture) -> dict[str, Any] | None:
        """Go on to the next run, and return its stored state if it has one.

        A state of another kind of model, to which another CPU's search can lead, is passed over.
        """
        self._current += 1
        kind = start.name, start.means.shape
        for run in self._runs[self._current : self._current + 1] or self._starts[::-1]:
            if (run["family"], run["mixture"][1].shape) == kind:
                self._starts = [other for other in self._starts if other is not run]
                return run
        return None

    def record(self, state: dict[str, Any]) -> None:
        """Take the current run's state after an iteration."""
        self._runs[self._current :] = [state]
        if (start := time.monotonic()) >= self._next_write:
            self._write()
            self._next_write = start + (1 + _WORK_PER_WRITE) * (time.monotonic() - start)

    def end(self, finished: bool) -> None:
        """Remove the file of a finished fit, and bring that of a stopped one up to date."""
        if finished:
            self._path.unlink(missing_ok=True)
        else:
            self._write()

    def discard_if_empty(self) -> None:
        """Remove a file that this fit wrote before it was refused, or it would block the next."""
        if self._is_new and not self._runs:
            self._path.unlink(missing_ok=True)

    def _write(self) -> None:
        content = {"settings": self._settings, "data": self._data, "seed": self.seed}
        _FORMAT.save(self._path, content | {"runs": self._runs, "starts": self._starts})
