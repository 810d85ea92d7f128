"""The process's options."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from . import _core

Path: TypeAlias = str | os.PathLike[str]


def absolute(path: Path) -> str:
    """Devices are opened later, perhaps in another working directory."""
    return os.path.abspath(path) if os.fspath(path) else ""


def configure(
    *,
    databases: Iterable[Path] | None = None,
    shipped_databases: bool | None = None,
    cache_dir: Path | None = None,
    miss_log: Path | None = None,
    no_compile: bool | None = None,
    tune: bool | None = None,
    tune_seconds: float | None = None,
    simulator: bool | None = None,
) -> None:
    """Changes the options that are given, for later calls. Plans and captured graphs keep their kernels.

    `simulator=True` lets products of CPU tensors run on the gfx950 simulator. docs/api.md describes the others.
    """
    if isinstance(databases, str | os.PathLike):
        raise TypeError("databases is one path; expected a list of paths")
    switches = {"shipped_databases": shipped_databases, "no_compile": no_compile, "tune": tune, "simulator": simulator}
    for name, value in switches.items():
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"{name} is {value!r}; expected True or False")
    if tune_seconds is not None and not (isinstance(tune_seconds, int | float) and tune_seconds > 0):
        raise ValueError(f"tune_seconds is {tune_seconds!r}; expected a number above zero")
    _core.configure(
        None if databases is None else [absolute(path) for path in databases],
        shipped_databases,
        None if cache_dir is None else absolute(cache_dir),
        None if miss_log is None else absolute(miss_log),
        no_compile,
        tune,
        tune_seconds,
        simulator,
    )
