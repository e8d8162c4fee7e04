"""Finding incidents in captures and logs."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from . import _native
from ._arguments import Paths, StrPath, emit_warnings, encode_json, list_paths, list_strings
from ._classifier import Classifier, resolve_classifier

COLUMN_TYPES = {
    "id": "int64",
    "kind": "str",
    "severity": "int64",
    "confidence": "float64",
    "first_seen": "datetime64[us, UTC]",
    "last_seen": "datetime64[us, UTC]",
    "party": "str",
    "party_role": "str",
    "src_ip": "str",
    "src_port": "int64",
    "src_name": "object",
    "dest_ip": "str",
    "dest_port": "int64",
    "dest_name": "object",
    "ip_proto": "int64",
    "flows": "int64",
    "packets": "int64",
    "bytes": "int64",
    "summary": "str",
    "reasons": "object",
    "evidence": "object",
}


def _flatten_incident(incident: dict[str, Any]) -> dict[str, Any]:
    row = {
        **incident,
        "first_seen": pd.Timestamp(incident["first_seen"], unit="us", tz="UTC"),
        "last_seen": pd.Timestamp(incident["last_seen"], unit="us", tz="UTC"),
        "party": incident["party"].get("addr", incident["dst"]["addr"]),
        "party_role": incident["party"]["role"],
        "ip_proto": incident["protocol"],
        "packets": sum(incident["packets"]),
        "bytes": sum(incident["bytes"]),
        "reasons": [reason["text"] for reason in incident["reasons"]],
    }
    for prefix, endpoint in (("src", incident["src"]), ("dest", incident["dst"])):
        row |= {f"{prefix}_ip": endpoint["addr"], f"{prefix}_port": endpoint["port"]}
        row[f"{prefix}_name"] = endpoint["name"]
    return row


def detect(
    paths: Paths,
    model: Classifier | StrPath | None = None,
    *,
    baseline: StrPath | None = None,
    indicators: Paths = (),
    allow: Iterable[Mapping[str, object]] = (),
    local_networks: Iterable[object] | None = None,
) -> pd.DataFrame:
    """Finds the incidents in captures, logs or directories of them. It stores, sends and blocks nothing.

    Returns one row per incident, in the order of their first flows.

    Parameters
    ----------
    model : Classifier or path, optional
        The model to run instead of the built-in one.
    baseline : path, optional
        A file from `flowwarden baseline`. Deviations from it are reported too.
    indicators : path or list of paths
        Files of addresses, networks and domains. Traffic with them is reported.
    allow : list of mappings
        Rules that suppress findings, as in `{"device": "192.168.1.20", "kind": "scan"}`.
    local_networks : list of str, optional
        The protected networks, in CIDR notation. The default is the private addresses.
    """
    text, warnings = _native.detect(
        list_paths(paths),
        model=None if model is None else resolve_classifier(model)._get_model(),
        baseline=None if baseline is None else list_paths([baseline], "baseline")[0],
        indicators=list_paths(indicators, "indicators", allow_empty=True),
        allow=encode_json([dict(rule) for rule in ([allow] if isinstance(allow, Mapping) else allow)]),
        local_networks=list_strings(local_networks),
    )
    emit_warnings(warnings)
    rows = [_flatten_incident(incident) for incident in json.loads(text)]
    return pd.DataFrame(rows, columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)
