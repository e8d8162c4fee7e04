"""Attributing a model's outputs to its input columns."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from . import _native
from ._arguments import StrPath, check_integer, emit_warnings, is_paths, resolve_seed, resolve_thread_count
from ._classifier import Classifier, resolve_classifier
from ._features import Features
from ._reading import build_file_input


@dataclass(frozen=True, eq=False)
class Explanation:
    """The result of `explain`. Rows have the index of a pandas input, and otherwise their position in the input."""

    method: str
    """The method, and whether it is exact."""
    target: str
    """The model output that is explained."""
    unit: Literal["log-odds", "probability"]
    """The unit of `contributions`, `base_values` and `outputs`."""
    contributions: pd.DataFrame = field(repr=False)
    """The contribution of each column to each row's output."""
    base_values: "pd.Series[float]" = field(repr=False)
    """Each row's expected output when no column is known."""
    outputs: "pd.Series[float]" = field(repr=False)
    """Each row's output: its base value plus its contributions, which LIME only approximates."""
    predictions: "pd.Series[Any]" = field(repr=False)
    """Each row's predicted class."""
    importance: "pd.Series[float]" = field(repr=False)
    """The mean absolute contribution of each column, in descending order."""


def _build_input(data: Any, model: _native.Model) -> _native.Input:
    return build_file_input(data, {}) if is_paths(data) else Features(data).to_input(model.column_names)


def explain(
    model: Classifier | StrPath,
    data: Any,
    *,
    method: Literal["shap", "lime", "lrp"] = "shap",
    target: object = None,
    max_rows: int | None = None,
    samples: int = 5000,
    background: Any = None,
    random_state: int | None = None,
) -> Explanation:
    """Attributes the outputs of `model` on the rows of `data` to its input columns.

    Parameters
    ----------
    model : Classifier or path
        A fitted classifier or a model file.
    data : array, data frame, path or list of paths
        The rows to explain.
    method : {"shap", "lime", "lrp"}
        SHAP is exact for trees and sampled for other learners. LRP needs a network.
    target : label, optional
        The class whose output is explained. The default is the attack probability, or each row's most probable class
        if the model lacks benign or attack classes.
    max_rows : int, optional
        Explains only a random sample of this many rows.
    samples : int
        The approximate number of model evaluations per row, for a sampling method.
    background : array, data frame or path, optional
        The reference rows. The default is the summary of the training rows that the model stores.
    random_state : int, optional
        The seed of every random choice. The default is the model's.
    """
    classifier = resolve_classifier(model)
    native_model = classifier._get_model()
    result = native_model.explain(
        _build_input(data, native_model),
        method=method,
        target=None if target is None else str(target),
        max_rows=None if max_rows is None else check_integer(max_rows, "max_rows"),
        samples=check_integer(samples, "samples"),
        background=None if background is None else _build_input(background, native_model),
        seed=None if random_state is None else resolve_seed(random_state),
        thread_count=resolve_thread_count(classifier.n_jobs),
    )
    emit_warnings(result["warnings"])
    positions, columns = result["positions"].astype(np.int64), pd.Index(native_model.column_names)
    index = data.index.take(positions) if isinstance(data, pd.DataFrame) else pd.Index(positions)
    return Explanation(
        method=result["method"],
        target=result["target"],
        unit=result["unit"],
        contributions=pd.DataFrame(result["contributions"].reshape(len(index), -1), index, columns),
        base_values=pd.Series(result["base_values"], index),
        outputs=pd.Series(result["outputs"], index),
        predictions=pd.Series(classifier._model_classes[result["predictions"]], index),
        importance=pd.Series(result["importance"], columns).sort_values(ascending=False, kind="stable"),
    )
