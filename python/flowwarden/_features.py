"""Conversion of arrays and data frames to the extension module's tables."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

from . import _native
from ._frames import convert_to_pandas
from ._labels import EncodedLabels

# The key in `DataFrame.attrs` under which the readers record a table's origin and benign classes.
ATTRS_KEY = "flowwarden"

Column = tuple[str, NDArray[np.float32], list[str] | None]


def generate_column_names(count: int) -> list[str]:
    """The names under which a model stores the columns of an array."""
    return [f"x{index}" for index in range(count)]


def _convert_column(name: str, series: "pd.Series[Any]") -> Column:
    """Numbers stay numeric. Strings, booleans and categories become levels, as they do in a CSV file."""
    kind = series.dtype.kind
    if kind in "Mc":
        raise TypeError(f"column `{name}` has dtype {series.dtype}; drop it, or convert it to real numbers")
    if kind == "m":
        series = series.dt.total_seconds()
    if kind in "iufm" or (series.dtype == object and pd.api.types.infer_dtype(series) != "boolean"):
        try:
            with np.errstate(over="ignore"):
                return name, np.ascontiguousarray(series.to_numpy(np.float32, na_value=np.nan)), None
        except ValueError:
            pass
        except TypeError as error:
            raise TypeError(f"column `{name}`: {error}") from None
    try:
        indices, levels = pd.factorize(series)
    except TypeError:
        raise TypeError(f"column `{name}` has nested values; it must hold numbers, strings or booleans") from None
    values = indices.astype(np.float32)
    values[indices < 0] = np.nan
    return name, values, [str(level) for level in levels]


class Features:
    """A validated array or data frame."""

    def __init__(self, X: Any) -> None:
        frame = convert_to_pandas(X)
        self.data: pd.DataFrame | NDArray[Any] = self._check_array(X) if frame is None else frame
        self.row_count, self.column_count = self.data.shape
        if 0 in self.data.shape:
            raise ValueError(f"X must have at least one row and one column, but its shape is {self.data.shape}")
        self.attrs: dict[str, Any] = {} if frame is None else frame.attrs.get(ATTRS_KEY, {})
        self.names: list[str] | None = None
        if frame is not None and any(isinstance(name, str) for name in frame.columns):
            self.names = [str(name) for name in frame.columns]
            if repeated := [name for name, count in collections.Counter(self.names).items() if count > 1]:
                raise ValueError(f"X has several columns called `{repeated[0]}`")

    @staticmethod
    def _check_array(X: Any) -> pd.DataFrame | NDArray[Any]:
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(np.float64), np.nan)
        array: NDArray[Any] = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        if array.dtype.kind in "OUT":
            # In a list that mixes strings and numbers, `array` has made strings of the numbers.
            return pd.DataFrame(np.asarray(X, dtype=object), dtype=object)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"X has dtype {array.dtype}, but must hold numbers or strings")
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)

    def select_rows(self, is_selected: NDArray[np.bool_]) -> None:
        self.data = self.data[is_selected]
        self.row_count = len(self.data)

    def to_input(self, model_columns: Sequence[str] | None = None) -> _native.Input:
        """Builds a table. Columns are matched to `model_columns` by position unless both sides have names."""
        names = self.names or generate_column_names(self.column_count)
        if model_columns is not None and self._is_positional(model_columns):
            if self.column_count != len(model_columns):
                raise ValueError(
                    f"X has {self.column_count} features, but Classifier is expecting {len(model_columns)} features "
                    "as input"
                )
            names = list(model_columns)
        if isinstance(self.data, pd.DataFrame):
            columns = zip(names, self.data.items(), strict=True)
            return _native.Input.from_columns([_convert_column(name, series) for name, (_, series) in columns])
        if self.data.flags.f_contiguous and self.data.flags.aligned:
            with np.errstate(over="ignore"):
                arrays = zip(names, self.data.T.astype(np.float32, copy=False), strict=True)
            return _native.Input.from_columns([(name, values, None) for name, values in arrays])
        return _native.Input.from_array(np.require(self.data, requirements=["C", "A"]), names)

    def _is_positional(self, model_columns: Sequence[str]) -> bool:
        if self.names is None:
            return True
        is_array_model = model_columns == generate_column_names(len(model_columns))
        return is_array_model and not set(model_columns) <= set(self.names)

    def to_labelled_input(
        self, labels: EncodedLabels, benign: list[str], warm_start: _native.Model | None = None
    ) -> _native.Input:
        """Builds a table with its origin and labels. If `benign` is empty, the default classes are benign."""
        data = self.to_input(warm_start.column_names if warm_start else None)
        data.set_origin(self.attrs.get("origin"), self.attrs.get("feature_set"))
        extra_benign = [*self.attrs.get("benign", []), *(str(label) for label in labels.classes if label == 0)]
        extra_benign += warm_start.benign_labels if warm_start else []
        data.set_labels(labels.list_names(), labels.indices, benign, extra_benign)
        return data
