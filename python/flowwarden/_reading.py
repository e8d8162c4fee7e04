"""Reading files as data frames."""

from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import _native
from ._arguments import Paths, StrPath, check_integer, emit_warnings, list_paths, list_strings
from ._features import ATTRS_KEY

LABEL_COLUMN = "label"


class FileOptions(TypedDict, total=False):
    """How files are read. `read_table` describes each key."""

    label: str | None
    labels: StrPath | None
    benign: Iterable[object] | int | None
    local_networks: Iterable[object] | None
    cap: int | None
    skip_bad_rows: bool
    ignore: Iterable[str] | None
    keep: Iterable[str] | None
    categorical: Iterable[str] | None
    portable: bool
    families: bool
    feature_set: str | None


def build_file_input(paths: Paths, options: FileOptions) -> _native.Input:
    if unknown := sorted(options.keys() - FileOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument `{unknown[0]}`")
    cap, rules = options.get("cap"), options.get("labels")
    return _native.Input.from_files(
        list_paths(paths),
        label=options.get("label"),
        labels=None if rules is None else list_paths([rules], "labels")[0],
        benign=list_strings(options.get("benign")),
        local_networks=list_strings(options.get("local_networks")),
        cap=None if cap is None else check_integer(cap, "cap"),
        skip_bad_rows=options.get("skip_bad_rows", False),
        ignore=list_strings(options.get("ignore")),
        keep=list_strings(options.get("keep")),
        categorical=list_strings(options.get("categorical")),
        portable=options.get("portable", False),
        families=options.get("families", False),
        feature_set=options.get("feature_set"),
    )


def read_table(paths: Paths, **options: Unpack[FileOptions]) -> pd.DataFrame:
    """Reads the rows that `flowwarden train` would learn from: tables, captures, logs or directories of them.

    Returns the features as float32 or categorical columns, and the column `label` if there are labels. Identifiers and
    columns that restate the label are excluded, and listed in `attrs["flowwarden"]["excluded_columns"]`. The index is
    each row's position in the input.

    Parameters
    ----------
    label : str
        The label column of a table. The default is that of a known data set, or "label".
    labels : path
        A CSV file of rules that label captures and logs. The default is NAME.labels.csv beside each.
    benign : list of str
        The benign classes, instead of the default ones.
    local_networks : list of str
        The protected networks of captures and logs, in CIDR notation.
    cap : int
        The maximum row count of a class. By default, classes are capped only if the table is too large to train on.
    skip_bad_rows : bool
        Whether a row that cannot be parsed is skipped with a warning, instead of raising.
    ignore, keep, categorical : list of str
        Columns to exclude; to keep although they look like identifiers; to treat as categorical although numeric.
    portable : bool
        Whether to keep only the columns that the flow meter computes too, under its names.
    families : bool
        Whether to merge the classes of a known data set into its attack families.
    feature_set : str
        The feature set that is computed from captures, or that a table holds. The default for captures is "native".
    """
    table = _native.read_table(build_file_input(paths, options))
    emit_warnings(table["warnings"])
    columns: dict[str, Any] = {}
    for name, values, levels in table["columns"]:
        if levels is None:
            columns[name] = values
        else:
            columns[name] = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(np.int32), pd.Index(levels))
    if table["class_names"]:
        if LABEL_COLUMN in columns:
            raise ValueError(f"a feature is called `{LABEL_COLUMN}`, like the labels; remove it from `keep`")
        codes = table["labels"].astype(np.int32)
        columns[LABEL_COLUMN] = pd.Categorical.from_codes(codes, pd.Index(table["class_names"]))
    frame = pd.DataFrame(columns, index=pd.Index(table["positions"].astype(np.int64)))
    frame.attrs[ATTRS_KEY] = {
        "origin": table["origin"],
        "benign": table["benign"],
        "excluded_columns": table["excluded_columns"],
    }
    return frame


def _decode_strings(indices: NDArray[Any], strings: list[str]) -> "pd.Index[Any]":
    """Looks up each index in `strings`. -1 is a missing value."""
    return pd.Index([*strings, np.nan]).take(indices)


def read_flows(
    paths: Paths,
    feature_set: str = "conn-log",
    *,
    labels: StrPath | None = None,
    local_networks: Iterable[object] | None = None,
    identifiers: bool = True,
) -> pd.DataFrame:
    """Reads captures, logs or directories of them as the rows that `flowwarden flows --feature-set` prints.

    Columns have the types that `pandas.read_csv` would give them, so an integer column with missing values is float64.

    Parameters
    ----------
    feature_set : str
        "conn-log" (Zeek's columns and the protocol facts), "native" (the detector's features), "netflow-v2",
        "netflow-v3", "cicflowmeter", "cicflowmeter-2018", "cicflowmeter-2017" or "packet-sequence".
    labels : path, optional
        A CSV file of rules, from which each row gets the feature set's label columns.
    local_networks : list of str, optional
        The protected networks, in CIDR notation. The default is the private addresses.
    identifiers : bool
        Whether to include the columns that a model must not learn from: addresses, source ports, times, ids and
        `source_file`. If False, the result is like that of `read_table`: the features, and any classes in `label`.
    """
    columns, warnings = _native.read_flows(
        list_paths(paths),
        feature_set=feature_set,
        labels=None if labels is None else list_paths([labels], "labels")[0],
        local_networks=list_strings(local_networks),
    )
    emit_warnings(warnings)
    features: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, values, strings, is_feature in columns:
        column = values if strings is None else _decode_strings(values, strings)
        (features if identifiers or is_feature else others)[name] = column
    # Without rules, CICFlowMeter's `Label` holds a placeholder.
    class_columns = [LABEL_COLUMN] if labels is None else ["Attack", "Label", LABEL_COLUMN]
    if class_column := next((name for name in class_columns if name in others), None):
        features[LABEL_COLUMN] = others[class_column]
    frame = pd.DataFrame(features)
    if feature_set != "native":
        frame.attrs[ATTRS_KEY] = {"feature_set": feature_set}
    return frame
