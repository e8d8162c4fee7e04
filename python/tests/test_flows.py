"""`read_flows`, against the program's CSV output."""

import json

import flowwarden
import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::flowwarden.InputWarning")


@pytest.mark.parametrize(
    "feature_set",
    ["conn-log", "native", "netflow-v2", "netflow-v3", "cicflowmeter", "cicflowmeter-2017", "packet-sequence"],
)
def test_rows_equal_the_program(feature_set, captures, read_program_csv):
    labels = captures[0].with_suffix(".labels.csv")
    flows = flowwarden.read_flows(captures[0], feature_set=feature_set, labels=labels)
    options = ["--feature-set", feature_set, "--labels", labels, "--format", "csv"]
    text_columns = dict.fromkeys(flows.select_dtypes(exclude=["number", "bool"]), "str")
    printed = read_program_csv(
        "flows", captures[0], *options, dtype=text_columns, true_values=["T"], false_values=["F"]
    )
    assert len(flows) > 100 and flows.filter(regex="^[Ll]abel$").squeeze().nunique() > 1
    pd.testing.assert_frame_equal(flows, printed, check_dtype=False)


@pytest.mark.parametrize("feature_set", ["netflow-v2", "netflow-v3", "cicflowmeter"])
def test_without_identifiers_the_columns_are_those_that_training_reads(feature_set, captures, tmp_path):
    labels = captures[0].with_suffix(".labels.csv")
    flowwarden.read_flows(captures[0], feature_set, labels=labels).to_csv(tmp_path / "a.csv", index=False)
    flows = flowwarden.read_flows(captures[0], feature_set, labels=labels, identifiers=False)
    table = flowwarden.read_table(tmp_path / "a.csv")
    assert list(flows.columns) == list(table.columns)
    assert list(flows["label"]) == list(table["label"])
    assert list(flowwarden.read_flows(captures[0], feature_set, identifiers=False).columns) == list(table.columns[:-1])


def test_a_model_of_native_features_predicts_alike_in_the_program(captures, tmp_path, read_program_csv):
    X = flowwarden.read_flows(captures[0], "native", labels=captures[0].with_suffix(".labels.csv"), identifiers=False)
    y = X.pop("label")
    model = flowwarden.Classifier(settings={"learner.rounds": 20}).fit(X, y)
    model.save(tmp_path / "a.model")
    printed = read_program_csv("predict", tmp_path / "a.model", captures[1], "--probabilities")
    probabilities = model.predict_proba(flowwarden.read_flows(captures[1], "native"))
    np.testing.assert_allclose(probabilities, printed[[f"p_{name}" for name in model.classes_]], atol=1e-4)


def test_a_capture_without_packets_gives_the_columns(captures, tmp_path):
    pcap_header_size = 24
    (tmp_path / "a.pcap").write_bytes(captures[0].read_bytes()[:pcap_header_size])
    flows = flowwarden.read_flows(tmp_path / "a.pcap", "netflow-v2")
    assert flows.empty and "IN_BYTES" in flows


def test_bad_input_raises_or_warns(captures, tmp_path):
    with pytest.raises(ValueError, match="a feature set is one of"):
        flowwarden.read_flows(captures[0], "argus")
    with pytest.raises(FileNotFoundError, match=r"missing\.csv"):
        flowwarden.read_flows(captures[0], labels=tmp_path / "missing.csv")
    (tmp_path / "notes.txt").write_text("not a capture\n")
    with pytest.raises(ValueError, match="neither a capture"):
        flowwarden.read_flows(tmp_path / "notes.txt")
    (tmp_path / "truncated.pcap").write_bytes(captures[0].read_bytes()[:200_001])
    with pytest.warns(flowwarden.InputWarning, match=r"truncated\.pcap"):
        assert not flowwarden.read_flows(tmp_path / "truncated.pcap").empty


@pytest.mark.parametrize("feature_set", ["netflow-v2", "cicflowmeter"])
def test_a_model_of_a_standard_feature_set_detects_from_packets(feature_set, captures, tmp_path, run_program):
    labels = captures[0].with_suffix(".labels.csv")
    X = flowwarden.read_flows(captures[0], feature_set, labels=labels, identifiers=False)
    y = X.pop("label")
    assert list(flowwarden.read_table(captures[0], feature_set=feature_set)["label"]) == list(y)
    model = flowwarden.Classifier(task="two-stage", settings={"learner.rounds": 20}).fit(X, y)
    model.save(tmp_path / "a.model")
    eve_lines = run_program("detect", captures[0], "--model", tmp_path / "a.model", "--format", "eve").splitlines()
    incidents = flowwarden.detect(captures[0], model)
    assert "scan" in set(incidents["kind"])
    assert set(incidents["id"]) == {json.loads(line)["flow_id"] for line in eve_lines}
