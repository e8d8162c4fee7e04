"""The scikit-learn estimator."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._arguments import (
    RandomState,
    StrPath,
    check_integer,
    emit_warnings,
    encode_json,
    list_strings,
    resolve_seed,
    resolve_thread_count,
)
from ._features import Features, generate_column_names
from ._labels import EncodedLabels, encode_labels, parse_class_names

# Sums and products of larger weights could overflow float32.
MAX_SAMPLE_WEIGHT = 1e15


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that runs a recipe: preprocessing steps and a learner.

    X is a NumPy array, or a pandas, Polars or Arrow table whose columns are matched by name. It may have missing
    values and categorical columns. Values are converted to float32.

    Parameters
    ----------
    recipe : str or path
        A name from `list_recipes()`, the path of a recipe file, or a recipe as TOML text.
    task : {"multiclass", "binary", "two-stage", "attack-type"}
        All but "multiclass" distinguish benign classes from attacks. If y has more than two classes, "binary" predicts
        "benign" or "attack".
    settings : mapping, optional
        Changes to the recipe by dotted key, as in `{"learner.depth": 8}`. `set_params(learner__depth=8)` adds one.
    epochs : int, optional
        The maximum number of epochs of every network in the recipe.
    benign : label or list of labels, optional
        The benign classes. The default is 0, False, names such as "benign" and "normal", and those of a known data set.
    keep_duplicates : bool
        Whether to train on equal rows separately, instead of merging them into one weighted row.
    warm_start : bool
        Whether `fit` continues training the fitted network or boosted trees.
    random_state : int, random generator or None
        The seed of every random choice.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on it.

    Attributes
    ----------
    classes_ : ndarray
        The predicted classes in ascending order, which is the order of `predict_proba`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray
        Their names, unless the model was fitted on an array.
    feature_importances_ : ndarray
        The importance of each column, summing to 1. Set by `fit` if the learner has such a measure.
    threshold_ : float
        The attack probability above which a row is predicted as an attack. The task "multiclass" applies it only if
        the recipe sets `threshold`.
    """

    def __init__(
        self,
        recipe: StrPath = "boosted",
        *,
        task: Literal["multiclass", "binary", "two-stage", "attack-type"] = "multiclass",
        settings: Mapping[str, object] | None = None,
        epochs: int | None = None,
        benign: Iterable[object] | int | None = None,
        keep_duplicates: bool = False,
        warm_start: bool = False,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.recipe = recipe
        self.task = task
        self.settings = settings
        self.epochs = epochs
        self.benign = benign
        self.keep_duplicates = keep_duplicates
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. A name such as `learner__depth` sets the key `learner.depth` of `settings`."""
        nested = {name.replace("__", "."): params.pop(name) for name in list(params) if "__" in name}
        super().set_params(**params)
        if nested:
            self.settings = {**(self.settings or {}), **nested}
        return self

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits the recipe on all rows. Rows with a weight of zero are ignored."""
        if not isinstance(self.settings, Mapping | None):
            raise TypeError(f"`settings` must be a mapping such as {{'learner.depth': 8}}, not {self.settings!r}")
        features = Features(X)
        labels = encode_labels(y, features.row_count)
        weights = None if sample_weight is None else _check_weights(sample_weight, features.row_count)
        if weights is not None and not (is_selected := weights > 0).all():
            features.select_rows(is_selected)
            labels, weights = EncodedLabels(labels.classes, labels.indices[is_selected]), weights[is_selected]
        previous = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        if previous is None and (labels.indices == labels.indices[0]).all():
            raise ValueError(f"y has only one class, `{labels.classes[labels.indices[0]]}`; a classifier needs two")

        if previous is None:
            data = features.to_labelled_input(labels, list_strings(self.benign))
        else:
            data = features.to_labelled_input(labels, [], previous)
        if weights is not None:
            data.set_weights(weights)
        model, importance = _native.fit(
            data,
            recipe=os.fspath(self.recipe),
            settings=[(key, encode_json(value)) for key, value in (self.settings or {}).items()],
            epochs=None if self.epochs is None else check_integer(self.epochs, "epochs"),
            task=str(self.task),
            seed=resolve_seed(self.random_state),
            keep_duplicates=bool(self.keep_duplicates),
            warm_start=previous,
            thread_count=resolve_thread_count(self.n_jobs),
        )
        self._set_model(model, labels)
        if sum(importance) > 0:
            self.feature_importances_ = np.array(importance) / sum(importance)
        return self

    def _set_model(self, model: _native.Model, labels: EncodedLabels | None = None) -> None:
        """Sets the fitted attributes. The classes keep the dtype of `labels` if they are all among those."""
        indices = {name: index for index, name in enumerate(labels.list_names())} if labels else {}
        if labels and all(name in indices for name in model.class_names):
            self._model_classes = labels.classes[[indices[name] for name in model.class_names]]
        else:
            self._model_classes = parse_class_names(model.class_names)
        self._model = model
        self.classes_: NDArray[Any] = np.sort(self._model_classes)
        self.threshold_ = model.threshold
        self.n_features_in_ = len(model.column_names)
        for name in ("feature_names_in_", "feature_importances_"):
            self.__dict__.pop(name, None)
        if model.column_names != generate_column_names(self.n_features_in_):
            self.feature_names_in_ = np.array(model.column_names, dtype=object)

    def _get_model(self) -> _native.Model:
        check_is_fitted(self)
        return self._model

    def _run_model(self, X: Any, with_probabilities: bool) -> "_native.Predictions":
        model = self._get_model()
        data = Features(X).to_input(model.column_names)
        result = model.predict(data, with_probabilities, resolve_thread_count(self.n_jobs))
        emit_warnings(result["warnings"], stacklevel=4)
        return result

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns each row's class, as `flowwarden predict` does."""
        indices = self._run_model(X, with_probabilities=False)["classes"]
        return self._model_classes[indices]

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        """Returns each row's probability of each of `classes_`."""
        probabilities = self._run_model(X, with_probabilities=True)["probabilities"]
        return probabilities.reshape(-1, len(self.classes_)).take(np.argsort(self._model_classes), axis=1)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Returns the accuracy. The task "binary" merges the attack classes, and "attack-type" skips benign rows."""
        predicted, model = self.predict(X), self._model
        labels = encode_labels(y, len(predicted))
        expected, names = labels.classes[labels.indices], labels.list_names()
        if model.task == "binary":
            is_attack = ~np.isin(names, [*model.benign_labels, model.class_names[0]])
            expected = self._model_classes[is_attack.astype(np.intp)][labels.indices]
        elif model.task == "attack-type":
            is_attack = ~np.isin(names, model.benign_labels)[labels.indices]
            expected, predicted = expected[is_attack], predicted[is_attack]
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)[is_attack]
        return float(accuracy_score(expected, predicted, sample_weight=sample_weight))

    def save(self, path: StrPath) -> None:
        """Writes the model file, which the `flowwarden` program and `load_model` read."""
        self._get_model().save(os.path.expanduser(path))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _check_weights(sample_weight: ArrayLike, row_count: int) -> NDArray[np.float32]:
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape not in ((), (row_count,)):
        raise ValueError(f"`sample_weight` must have the shape ({row_count},), not {weights.shape}")
    if not ((weights >= 0) & (weights <= MAX_SAMPLE_WEIGHT)).all():
        raise ValueError(f"every `sample_weight` must be from 0 to {MAX_SAMPLE_WEIGHT:g}")
    if not weights.astype(np.float32).any():
        raise ValueError("`sample_weight` must have at least one weight that is not zero")
    return np.ascontiguousarray(np.broadcast_to(weights, row_count), np.float32)


def load_model(path: StrPath) -> Classifier:
    """Loads a file from `Classifier.save` or from the `flowwarden` program. Unlike unpickling, this runs no code.

    The classifier has the recipe, task, benign classes and seed of the file. Numeric class names become numbers.
    """
    path = os.path.expanduser(path)
    os.stat(path)
    model = _native.Model.load(path)
    classifier = Classifier(model.recipe, task=model.task, benign=model.benign_labels or None, random_state=model.seed)
    classifier._set_model(model)
    return classifier


def resolve_classifier(model: Classifier | StrPath) -> Classifier:
    """Returns a fitted classifier, which is loaded if `model` is a path."""
    if isinstance(model, str | os.PathLike):
        return load_model(model)
    if not isinstance(model, Classifier):
        raise TypeError(f"`model` must be a flowwarden.Classifier or a path, not {type(model).__name__}")
    check_is_fitted(model)
    return model


def list_recipes() -> dict[str, str]:
    """Returns the description of each built-in recipe by its name."""
    return dict(_native.list_recipes())
