"""Auditing the quality of a data set."""

import json
from dataclasses import dataclass, field
from typing import Any, Unpack

import pandas as pd
from numpy.typing import ArrayLike

from . import _native
from ._arguments import emit_warnings, is_paths, list_strings
from ._features import Features
from ._frames import convert_to_pandas
from ._labels import encode_labels
from ._reading import LABEL_COLUMN, FileOptions, build_file_input

QUARTILE_NAMES = ["min", "25%", "50%", "75%", "max"]


@dataclass(frozen=True, eq=False)
class Audit:
    """The result of `inspect`."""

    data_set: str | None
    """The name of the known data set, if it is one."""
    row_count: int
    duplicate_count: int
    """The number of rows that equal an earlier row in every feature and the label."""
    conflicting_row_count: int
    """The number of rows whose features also occur with another label."""
    accuracy_ceiling: float
    """The upper bound that those conflicts put on any model's accuracy."""
    leaks: list[str]
    """The columns that predict the label almost perfectly by themselves."""
    classes: pd.DataFrame = field(repr=False)
    """For each class: `benign`, `rows` and `distinct_rows`."""
    columns: pd.DataFrame = field(repr=False)
    """For each column: its statistics, and the held-out mean recall of a classifier that uses only that column."""
    conflicts: pd.DataFrame = field(repr=False)
    """Each set of `classes` that share feature vectors, with the number of `rows`."""
    invalid_rows: pd.DataFrame = field(repr=False)
    """Each violated validity rule: the `problem`, the number of `rows`, and the 1-based `first_row`."""


def _build_memory_input(data: Any, y: ArrayLike | None, options: FileOptions) -> _native.Input:
    if unsupported := sorted(options.keys() - {"label", "benign"}):
        raise TypeError(f"the parameter `{unsupported[0]}` does not apply to data in memory")
    frame, label = convert_to_pandas(data), options.get("label")
    if y is None and frame is not None and (label or LABEL_COLUMN) in frame.columns:
        frame, y = frame.drop(columns=label or LABEL_COLUMN), frame[label or LABEL_COLUMN]
    elif label is not None:
        raise ValueError(f"`label` must name a column of `data` and cannot be combined with y, but it is {label!r}")
    features = Features(data if frame is None else frame)
    if y is None:
        return features.to_input()
    return features.to_labelled_input(encode_labels(y, features.row_count), list_strings(options.get("benign")))


def _flatten_profile(profile: dict[str, Any]) -> dict[str, Any]:
    numbers = profile["numbers"] or {}
    return {
        **{key: profile[key] for key in ("name", "feature", "distinct", "missing", "infinite")},
        **dict(zip(QUARTILE_NAMES, numbers.get("quartiles", [None] * len(QUARTILE_NAMES)), strict=True)),
        "mean": numbers.get("mean"),
        "std": numbers.get("deviation"),
        "skewness": numbers.get("skewness"),
        "mode": profile["commonest"],
        **{key: profile[key] for key in ("attack_score", "class_score", "leaks")},
    }


def inspect(data: Any, y: ArrayLike | None = None, **options: Unpack[FileOptions]) -> Audit:
    """Profiles the columns of `data`, and finds duplicates, conflicting labels, invalid rows and leaking columns.

    `data` is a path or a list of paths, with the options of `read_table`; or it is an array or a data frame, whose
    labels are `y` or the column that `label` names ("label" by default). Labels are optional.
    """
    if is_paths(data) and y is not None:
        raise TypeError("y does not apply to files; name their label column with `label`")
    source = build_file_input(data, options) if is_paths(data) else _build_memory_input(data, y, options)
    text, warnings = _native.inspect(source)
    emit_warnings(warnings)
    report = json.loads(text)
    audit = report["audit"]
    classes = pd.DataFrame(report["classes"]).join(pd.DataFrame(audit["class_rows"], columns=["rows", "distinct_rows"]))
    return Audit(
        data_set=report["data_set"],
        row_count=audit["rows"],
        duplicate_count=audit["duplicates"],
        conflicting_row_count=audit["conflicting_rows"],
        accuracy_ceiling=audit["accuracy_ceiling"],
        leaks=[profile["name"] for profile in audit["columns"] if profile["leaks"]],
        classes=classes.set_index("name"),
        columns=pd.DataFrame([_flatten_profile(profile) for profile in audit["columns"]]).set_index("name"),
        conflicts=pd.DataFrame(audit["conflicts"], columns=["classes", "rows"]),
        invalid_rows=pd.DataFrame(audit["invalid"], columns=["problem", "rows", "first_row"]),
    )
