"""Validation of the parameters that several functions share, and their warnings."""

import json
import numbers
import os
import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Iterable[StrPath]
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None

MAX_COUNT = 2**32 - 1
MAX_THREAD_COUNT = 1024


class InputWarning(UserWarning):
    """Part of an input was skipped, corrected or downsampled."""


def emit_warnings(messages: Iterable[str], stacklevel: int = 3) -> None:
    """Issues an `InputWarning` for each message, by default at the caller of the calling function."""
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=stacklevel)


def is_paths(data: object) -> bool:
    """Whether `data` is a path, or a non-empty list or tuple of paths."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def list_paths(paths: Paths, name: str = "paths", allow_empty: bool = False) -> list[str]:
    """Converts one path or several to a list. `name` is the parameter's name in error messages."""
    items = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if hasattr(paths, "columns") or not all(isinstance(item, str | os.PathLike) for item in items):
        raise TypeError(f"`{name}` must be a path or a list of paths, not {type(paths).__name__}")
    if not items and not allow_empty:
        raise ValueError(f"`{name}` is empty")
    return [os.path.expanduser(item) for item in items]


def list_strings(values: object) -> list[str]:
    """Converts None, one value or several to a list of strings."""
    if isinstance(values, Iterable) and not isinstance(values, str) and not hasattr(values, "network_address"):
        return [str(value) for value in values]
    return [] if values is None else [str(values)]


def check_integer(value: object, name: str, minimum: int = 1, maximum: int = MAX_COUNT) -> int:
    """Returns the parameter `name` as an `int` if it is in the inclusive range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be an integer, not {value!r}")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"`{name}` must be from {minimum} to {maximum}, not {value}")
    return int(value)


def resolve_seed(random_state: RandomState) -> int:
    """An integer is the seed itself, as for `--seed`. Otherwise the seed is drawn, for None from NumPy's generator."""
    if isinstance(random_state, numbers.Integral):
        return check_integer(random_state, "random_state", 0, 2**64 - 1)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


def resolve_thread_count(n_jobs: int | None) -> int:
    """Converts `n_jobs` to a thread count, where 0 is one thread per core. -2 leaves one core unused, and so on."""
    count = -1 if n_jobs is None else check_integer(n_jobs, "n_jobs", -MAX_THREAD_COUNT, MAX_THREAD_COUNT)
    if count == 0:
        raise ValueError("`n_jobs` must not be 0")
    if count == -1:
        return 0
    return count if count > 0 else max((os.cpu_count() or 1) + 1 + count, 1)


def encode_json(value: object) -> str:
    """Encodes `value` as JSON. NumPy values become Python's, and other objects such as addresses become strings."""

    def convert(item: Any) -> object:
        return item.tolist() if isinstance(item, np.generic | np.ndarray) else str(item)

    return json.dumps(value, default=convert)
