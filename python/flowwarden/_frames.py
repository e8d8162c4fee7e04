"""Conversion between pandas and the other data frame libraries."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray


def _wrap_frame(data: Any) -> "nw.DataFrame[Any] | None":
    """Wraps a Polars or Arrow table, or any object that exports a table through Arrow's C stream interface."""
    wrapped = nw.from_native(data, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(data).__name__}; collect it first")
    if isinstance(wrapped, nw.DataFrame):
        return wrapped
    if hasattr(data, "__arrow_c_stream__") and not nw.dependencies.is_into_series(data):
        return nw.from_arrow(data, backend="pyarrow")
    return None


def _convert_series(series: "nw.Series[Any]") -> Any:
    if series.dtype.is_numeric():
        return series.to_numpy() if series.dtype != nw.Decimal else series.cast(nw.Float64).to_numpy()
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    return pd.Categorical(series.cast(nw.String).to_numpy()) if is_text else series.to_numpy()


def convert_to_pandas(data: object) -> pd.DataFrame | None:
    """Returns any supported data frame as a pandas one, and None for other objects. Polars needs no PyArrow for it."""
    if isinstance(data, pd.DataFrame):
        return data
    frame = None if isinstance(data, np.ndarray) else _wrap_frame(data)
    if frame is None:
        return None
    return pd.DataFrame({name: _convert_series(frame.get_column(name)) for name in frame.columns}, copy=False)


def wrap_like(values: NDArray[Any], original: Any) -> Any:
    """Returns the rows `values` in the container type and with the column names of `original`."""
    if isinstance(original, pd.DataFrame):
        result = pd.DataFrame(values, columns=original.columns, copy=False)
        result.attrs = original.attrs
        return result
    frame = None if isinstance(original, np.ndarray) else _wrap_frame(original)
    if frame is None:
        return values
    return nw.from_numpy(values, schema=frame.columns, backend=frame.implementation).to_native()


def take_rows(data: Any, indices: NDArray[Any]) -> Any:
    """Returns rows of a data frame or a series in its own type, and of anything else as an array."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.take(indices).reset_index(drop=True)
    if nw.dependencies.is_into_series(data):
        return nw.from_native(data, series_only=True)[indices].to_native()
    frame = None if isinstance(data, np.ndarray) else _wrap_frame(data)
    return np.asarray(data).take(indices, axis=0) if frame is None else frame[indices].to_native()
