"""Conversion between the caller's labels and class names."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

# The same limit as for a file.
MAX_CLASS_COUNT = 1000


class EncodedLabels(NamedTuple):
    """The distinct labels in ascending order, and each row's index among them."""

    classes: NDArray[Any]
    indices: NDArray[np.uint32]

    def list_names(self) -> list[str]:
        return [str(label) for label in self.classes]


def encode_labels(y: Any, row_count: int | None = None) -> EncodedLabels:
    """Validates and encodes `y`, which must have `row_count` entries if that is given."""
    if y is None:
        raise ValueError("fitting requires y to be passed, but the target y is None")
    labels = column_or_1d(np.asarray(y), warn=True)
    if row_count not in (None, len(labels)):
        raise ValueError(f"X has {row_count} rows, but y has {len(labels)} labels")
    indices, classes = pd.factorize(labels)
    if (indices < 0).any():
        raise ValueError(f"y has a missing label at index {indices.argmin()}")
    if classes.dtype == object and not all(isinstance(label, str) for label in classes):
        if any(isinstance(label, str) for label in classes):
            raise ValueError("y must not mix strings with other labels")
        classes = np.asarray(classes.tolist())
    if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == np.floor(classes))).all():
        raise ValueError("Unknown label type: continuous. y must hold classes, such as integers or strings")
    if len(classes) > MAX_CLASS_COUNT:
        raise ValueError(f"y has {len(classes)} classes, which is more than the limit of {MAX_CLASS_COUNT}")
    order = np.argsort(classes)
    return EncodedLabels(classes[order], np.argsort(order).astype(np.uint32)[indices])


def parse_class_names(names: list[str]) -> NDArray[Any]:
    """Returns `names` as booleans, integers or floats if all are spelled as Python prints those, or else as strings."""
    if set(names) <= {"False", "True"}:
        return np.array([name == "True" for name in names])
    for number_type in (int, float):
        try:
            numbers = [number_type(name) for name in names]
        except ValueError:
            continue
        if [str(number) for number in numbers] == names:
            return np.array(numbers)
    return np.array(names, dtype=object)
