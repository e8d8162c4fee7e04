"""Resamplers with the names, parameters and `fit_resample` method of imbalanced-learn."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array

from . import _native
from ._arguments import RandomState, check_integer, resolve_seed, resolve_thread_count
from ._features import Features
from ._frames import convert_to_pandas, take_rows, wrap_like
from ._labels import EncodedLabels, encode_labels

OversamplingStrategy: TypeAlias = str | float | Mapping[Any, int] | Callable[[Any], Mapping[Any, int]]

MAX_NEIGHBOR_COUNT = 1000


def _check_numbers(X: Any) -> NDArray[Any]:
    """Returns X as a C-contiguous array of finite float32 or float64 values."""
    frame = convert_to_pandas(X)
    if frame is not None:
        if names := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"column `{names[0]}` is not numeric; encode it first, for example with OneHotEncoder")
        X = frame.to_numpy(np.float32 if (frame.dtypes == np.float32).all() else np.float64, na_value=np.nan)
    array: NDArray[Any] = check_array(X, dtype=[np.float64, np.float32], input_name="X")
    return np.require(array, requirements=["C", "A"])


def _encode_classes(y: ArrayLike, row_count: int) -> tuple[EncodedLabels, NDArray[np.intp]]:
    """Returns the labels and the row count of each class."""
    labels = encode_labels(y, row_count)
    if len(labels.classes) < 2:
        raise ValueError(f"y has only one class, `{labels.classes[0]}`; resampling needs two")
    return labels, np.bincount(labels.indices)


def _select_classes(strategy: str, counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Marks the classes that a named strategy selects."""
    is_minority, is_majority = (np.arange(len(counts)) == index for index in (counts.argmin(), counts.argmax()))
    selections: dict[str, NDArray[np.bool_]] = {
        "minority": is_minority,
        "majority": is_majority,
        "not minority": ~is_minority,
        "not majority": ~is_majority,
        "all": np.ones_like(is_minority),
    }
    if strategy not in selections:
        raise ValueError(f"`sampling_strategy` must be 'auto' or one of {list(selections)}, not {strategy!r}")
    return selections[strategy]


def _find_class(labels: EncodedLabels, label: object) -> int:
    classes = labels.classes.tolist()
    if label not in classes:
        raise ValueError(f"`sampling_strategy` names the class {label!r}, which is not in y")
    return int(classes.index(label))


def _count_rows_to_add(strategy: OversamplingStrategy, labels: EncodedLabels, counts: NDArray[np.intp]) -> list[int]:
    if callable(strategy):
        strategy = strategy(labels.classes[labels.indices])
    targets = counts.copy()
    if isinstance(strategy, str):
        targets[_select_classes("not majority" if strategy == "auto" else strategy, counts)] = counts.max()
    elif isinstance(strategy, Mapping):
        for label, count in strategy.items():
            index = _find_class(labels, label)
            targets[index] = check_integer(count, f"sampling_strategy[{label!r}]", int(counts[index]))
    elif isinstance(strategy, numbers.Real) and 0 < strategy <= 1:
        targets = np.maximum(counts, int(counts.max() * strategy))
    else:
        raise ValueError(f"`sampling_strategy` must be a name, a ratio in (0, 1] or a mapping, not {strategy!r}")
    return [int(count) for count in targets - counts]


class _Resampler(BaseEstimator):  # type: ignore[misc]
    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        """Returns the resampled X and y. A data frame or a series keeps its type, and anything else is an array."""
        raise NotImplementedError

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Sets the fitted attributes, and discards the resampled rows."""
        self.fit_resample(X, y)
        return self


class _Oversampler(_Resampler):
    sampling_strategy: OversamplingStrategy
    random_state: RandomState

    def _draw_interpolations(
        self, x: NDArray[Any], y: ArrayLike, method: str, neighbor_counts: tuple[int, int], thread_count: int
    ) -> "_native._Interpolations":
        labels, counts = _encode_classes(y, len(x))
        rows_to_add = _count_rows_to_add(self.sampling_strategy, labels, counts)
        interpolations = _native.draw_interpolations(
            x,
            labels.indices,
            rows_to_add,
            method=method,
            neighbor_count=neighbor_counts[0],
            borderline_neighbor_count=neighbor_counts[1],
            seed=resolve_seed(self.random_state),
            thread_count=thread_count,
        )
        pairs = zip(labels.classes.tolist(), rows_to_add, strict=True)
        self.sampling_strategy_ = {label: count for label, count in pairs if count}
        return interpolations


class RandomOverSampler(_Oversampler):
    """Appends copies of randomly drawn rows. X may have any column types. `SMOTE` describes the parameters.

    `sample_indices_` is the input row of each output row.
    """

    def __init__(self, *, sampling_strategy: OversamplingStrategy = "auto", random_state: RandomState = None) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        features = Features(X)
        # The method reads no values, so an array without columns suffices.
        seed_rows, _, _ = self._draw_interpolations(np.empty((features.row_count, 0)), y, "random", (1, 1), 1)
        self.n_features_in_ = features.column_count
        self.sample_indices_ = np.concatenate([np.arange(features.row_count), seed_rows])
        return take_rows(X, self.sample_indices_), take_rows(y, self.sample_indices_)


class _Interpolator(_Oversampler):
    n_jobs: int | None

    def _interpolate(self, X: Any, y: ArrayLike, method: str, neighbor_counts: tuple[int, int]) -> tuple[Any, Any]:
        x, thread_count = _check_numbers(X), resolve_thread_count(self.n_jobs)
        interpolations = self._draw_interpolations(x, y, method, neighbor_counts, thread_count)
        row_count, self.n_features_in_ = x.shape
        resampled = np.empty((row_count + len(interpolations[0]), self.n_features_in_), x.dtype)
        resampled[:row_count] = x
        _native.write_interpolations(x, interpolations, resampled[row_count:], thread_count)
        return wrap_like(resampled, X), take_rows(y, np.concatenate([np.arange(row_count), interpolations[0]]))


def _check_neighbor_count(count: int, name: str) -> int:
    return check_integer(count, name, maximum=MAX_NEIGHBOR_COUNT)


class SMOTE(_Interpolator):
    """Appends rows between a randomly drawn row and one of its nearest neighbors in the same class.

    Neighbors are exact and Euclidean, so scale X first. It must hold finite numbers.

    Parameters
    ----------
    sampling_strategy : str, float, mapping or callable
        "auto", "minority", "not minority", "not majority" or "all" raises those classes to the size of the largest. A
        float raises every class to that fraction of it. A mapping, or a function of y that returns one, gives the row
        count of each class.
    random_state : int, random generator or None
        The seed.
    k_neighbors : int
        The number of neighbors. A class with too few rows uses all that it has.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on it.
    """

    def __init__(
        self,
        *,
        sampling_strategy: OversamplingStrategy = "auto",
        random_state: RandomState = None,
        k_neighbors: int = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state
        self.k_neighbors = k_neighbors
        self.n_jobs = n_jobs

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        return self._interpolate(X, y, "smote", (_check_neighbor_count(self.k_neighbors, "k_neighbors"), 1))


class BorderlineSMOTE(SMOTE):
    """`SMOTE` from the rows with at least half, but not all, of their `m_neighbors` neighbors in other classes."""

    def __init__(
        self,
        *,
        sampling_strategy: OversamplingStrategy = "auto",
        random_state: RandomState = None,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            sampling_strategy=sampling_strategy, random_state=random_state, k_neighbors=k_neighbors, n_jobs=n_jobs
        )
        self.m_neighbors = m_neighbors

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        k_neighbors = _check_neighbor_count(self.k_neighbors, "k_neighbors")
        m_neighbors = _check_neighbor_count(self.m_neighbors, "m_neighbors")
        return self._interpolate(X, y, "borderline", (k_neighbors, m_neighbors))


class ADASYN(_Interpolator):
    """`SMOTE` from each row in proportion to how many of its `n_neighbors` neighbors are in other classes.

    A class that has no such neighbor is sampled uniformly.
    """

    def __init__(
        self,
        *,
        sampling_strategy: OversamplingStrategy = "auto",
        random_state: RandomState = None,
        n_neighbors: int = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state
        self.n_neighbors = n_neighbors
        self.n_jobs = n_jobs

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        return self._interpolate(X, y, "adasyn", (_check_neighbor_count(self.n_neighbors, "n_neighbors"), 1))


class EditedNearestNeighbours(_Resampler):
    """Removes the rows that disagree with their nearest neighbors. `sample_indices_` lists the remaining rows.

    Parameters
    ----------
    sampling_strategy : str or list of labels
        The classes to clean: "auto" (which is "not minority"), "majority", "not majority", "all", or a list.
    n_neighbors : int
        The number of neighbors.
    kind_sel : {"all", "mode"}
        Whether all neighbors must be of the row's class, or only their most frequent class.
    n_jobs : int, optional
        The number of threads; by default one per core.
    """

    def __init__(
        self,
        *,
        sampling_strategy: str | Iterable[object] = "auto",
        n_neighbors: int = 3,
        kind_sel: Literal["all", "mode"] = "all",
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_neighbors = n_neighbors
        self.kind_sel = kind_sel
        self.n_jobs = n_jobs

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        if self.kind_sel not in ("all", "mode"):
            raise ValueError(f"`kind_sel` must be 'all' or 'mode', not {self.kind_sel!r}")
        x, strategy = _check_numbers(X), self.sampling_strategy
        labels, counts = _encode_classes(y, len(x))
        if isinstance(strategy, str):
            is_cleaned = _select_classes("not minority" if strategy == "auto" else strategy, counts)
        elif isinstance(strategy, Iterable) and not isinstance(strategy, Mapping):
            is_cleaned = np.isin(np.arange(len(counts)), [_find_class(labels, label) for label in strategy])
        else:
            raise ValueError(f"`sampling_strategy` must be a name or a list of classes, not {strategy!r}")
        is_removed = _native.mark_noisy_rows(
            x,
            labels.indices,
            is_cleaned.tolist(),
            neighbor_count=_check_neighbor_count(self.n_neighbors, "n_neighbors"),
            uses_mode=self.kind_sel == "mode",
            thread_count=resolve_thread_count(self.n_jobs),
        )
        self.n_features_in_ = x.shape[1]
        self.sample_indices_ = np.flatnonzero(~is_removed)
        return take_rows(X, self.sample_indices_), take_rows(y, self.sample_indices_)


class SMOTEENN(_Resampler):
    """`SMOTE` followed by `EditedNearestNeighbours` on all classes. `smote` and `enn` replace either step."""

    def __init__(
        self,
        *,
        sampling_strategy: OversamplingStrategy = "auto",
        random_state: RandomState = None,
        smote: SMOTE | None = None,
        enn: EditedNearestNeighbours | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state
        self.smote = smote
        self.enn = enn
        self.n_jobs = n_jobs

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        smote = SMOTE(sampling_strategy=self.sampling_strategy, random_state=self.random_state, n_jobs=self.n_jobs)
        enn = EditedNearestNeighbours(sampling_strategy="all", n_jobs=self.n_jobs)
        self.smote_: SMOTE = smote if self.smote is None else clone(self.smote)
        self.enn_: EditedNearestNeighbours = enn if self.enn is None else clone(self.enn)
        resampled = self.enn_.fit_resample(*self.smote_.fit_resample(X, y))
        self.n_features_in_ = self.enn_.n_features_in_
        return resampled
