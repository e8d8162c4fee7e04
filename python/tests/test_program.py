"""The package against the `flowwarden` program: the same model files, tables and results."""

import json
from pathlib import Path

import flowwarden
import numpy as np
import pandas as pd
import polars as pl
import pytest
from flowwarden import Classifier
from numpy.testing import assert_allclose, assert_array_equal

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "tests/fixtures/version-1"


def assert_same_predictions(model, X, printed):
    assert_array_equal(model.predict(X), printed["prediction"])
    assert_allclose(model.predict_proba(X), printed[[f"p_{name}" for name in model.classes_]], atol=1e-4)


def test_version_and_recipes_equal_the_program(run_program):
    assert run_program("--version").split() == ["flowwarden", flowwarden.__version__]
    assert flowwarden.list_recipes()["boosted"] in run_program("recipes", "boosted")


@pytest.mark.parametrize(("recipe", "task"), [("boosted", "multiclass"), ("forest", "two-stage"), ("mlp", "binary")])
def test_fit_trains_the_same_model_as_the_program(recipe, task, X, y, flows_file, run_program, read_program_csv):
    trained, fitted = flows_file.with_name("trained.model"), flows_file.with_name("fitted.model")
    options = ["--recipe", recipe, "--task", task, "--seed", 4, "--epochs", 3]
    run_program("train", flows_file, "--test", flows_file, "-o", trained, *options)
    model = Classifier(recipe, task=task, random_state=4, epochs=3).fit(X, y)
    model.save(fitted)
    for path in (trained, fitted):
        printed = read_program_csv("predict", path, flows_file, "--probabilities")
        assert_same_predictions(model, X, printed)
        assert_same_predictions(flowwarden.load_model(path), X, printed)


def test_a_frame_is_read_in_the_types_of_the_model(flows, tmp_path, run_program, read_program_csv):
    flows.to_csv(tmp_path / "a.csv", index=False)
    run_program("train", tmp_path / "a.csv", "--categorical", "packets", "-o", tmp_path / "a.model")
    printed = read_program_csv("predict", tmp_path / "a.model", tmp_path / "a.csv", "--probabilities")
    assert_same_predictions(flowwarden.load_model(tmp_path / "a.model"), pd.read_csv(tmp_path / "a.csv"), printed)


@pytest.mark.parametrize("name", ["trees", "network", "int8"])
def test_models_of_the_first_release_predict_as_they_did(name):
    model = flowwarden.load_model(FIXTURE_DIRECTORY / f"{name}.model")
    rows = flowwarden.read_table(FIXTURE_DIRECTORY / "rows.log", portable=True)
    assert_same_predictions(model, rows, pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv"))


def test_read_table_equals_pandas_without_the_identifiers(flows, tmp_path):
    flows.assign(src_ip="10.0.0.1").rename(columns={"label": "kind"}).to_csv(tmp_path / "a.csv.gz", index=False)
    table = flowwarden.read_table(tmp_path / "a.csv.gz", label="kind")
    assert list(table.columns) == list(flows.columns)
    assert table.attrs["flowwarden"]["excluded_columns"] == ["src_ip"]
    assert_array_equal(table[["packets", "Mean Gap"]], flows[["packets", "Mean Gap"]].astype(np.float32))
    assert_array_equal(table[["service", "label"]], flows[["service", "label"]].fillna("-"))
    assert "label" not in flowwarden.read_table(tmp_path / "a.csv.gz")


def test_benign_classes_pass_from_read_table_to_fit(flows_file):
    table = flowwarden.read_table(flows_file, benign=["normal", "scan"])
    labels = table.pop("label")
    assert (
        np.mean((Classifier(task="binary").fit(table, labels).predict(table) == "attack") == (labels == "Flood")) > 0.9
    )


def test_read_table_reports_bad_rows_and_caps(flows_file):
    lines = flows_file.read_text().splitlines()
    flows_file.write_text("\n".join([*lines[:3], "many,1,ssh,True,scan", *lines[3:]]))
    with pytest.raises(ValueError, match=r"line 4: column `packets`: `many` is not a number\n.*skip_bad_rows=True"):
        flowwarden.read_table(flows_file)
    with pytest.warns(flowwarden.InputWarning) as warnings:
        table = flowwarden.read_table(flows_file, skip_bad_rows=True, cap=50)
    assert list(table["label"].value_counts()) == [50, 50, 50] and 2 not in table.index
    messages = " ".join(str(warning.message) for warning in warnings)
    assert "line 4" in messages and "downsampled to 50 rows" in messages
    with pytest.raises(FileNotFoundError, match=r"missing\.csv"):
        flowwarden.read_table(flows_file.with_name("missing.csv"))
    with pytest.raises(TypeError, match="unexpected keyword argument `lable`"):
        flowwarden.read_table(flows_file, lable="kind")


def test_inspect_equals_pandas_for_files_and_frames(flows, tmp_path):
    flows = pd.concat([flows, flows[:20]]).assign(ttl=lambda frame: np.where(frame["label"] == "normal", 64, 255))
    flows.to_csv(tmp_path / "a.csv", index=False)
    for audit in (
        flowwarden.inspect(tmp_path / "a.csv"),
        flowwarden.inspect(pl.from_pandas(flows)),
        flowwarden.inspect(flows.drop(columns="label"), flows["label"]),
    ):
        assert (audit.row_count, audit.duplicate_count, audit.leaks) == (620, flows.duplicated().sum(), ["ttl"])
        assert audit.classes["rows"].to_dict() == flows["label"].value_counts().to_dict()
        assert list(audit.classes.index[audit.classes["benign"]]) == ["normal"]
        assert audit.columns.loc["Mean Gap", "missing"] == flows["Mean Gap"].isna().sum()
        assert audit.columns.loc["packets", "mean"] == pytest.approx(flows["packets"].mean())
    assert flowwarden.inspect(pd.DataFrame({"duration": [1, -1]})).invalid_rows["first_row"].tolist() == [2]


def test_explain_equals_the_program_and_sums_to_the_log_odds(X, y, flows_file, read_program_csv):
    model, path = Classifier(task="binary").fit(X, y), flows_file.with_name("a.model")
    model.save(path)
    explanation = flowwarden.explain(model, X.set_axis(X.index + 1000))
    assert explanation.unit == "log-odds" and explanation.contributions.index[0] == 1000
    log_odds = explanation.base_values + explanation.contributions.sum(axis=1)
    assert_allclose(1 / (1 + np.exp(-log_odds)), model.predict_proba(X)[:, 0], atol=1e-4)
    assert_array_equal(explanation.predictions, model.predict(X))
    printed = read_program_csv("explain", path, flows_file, "--format", "csv")
    assert_allclose(explanation.contributions, printed[X.columns], atol=1e-3)
    assert_array_equal(flowwarden.explain(path, flows_file).contributions, explanation.contributions)


@pytest.mark.parametrize("method", ["shap", "lime", "lrp"])
def test_each_method_finds_the_informative_column_of_a_network(method):
    X = np.random.default_rng(0).normal(size=(2000, 4))
    model = Classifier("mlp", epochs=10).fit(X, X[:, 2] > 0)
    explanation = flowwarden.explain(model, X, method=method, target=True, max_rows=20, samples=500, background=X)
    assert explanation.importance.index[0] == "x2" and len(explanation.outputs) == 20
    assert np.corrcoef(explanation.contributions["x2"], X[explanation.outputs.index, 2])[0, 1] > 0.7


def test_explain_rejects_bad_parameters(X, y):
    model = Classifier("tree").fit(X, y)
    for options, message in [({"method": "anchor"}, "`method` must be"), ({"target": "worm"}, "worm")]:
        with pytest.raises(ValueError, match=message):
            flowwarden.explain(model, X, **options)
    with pytest.raises(ValueError, match="not fitted"):
        flowwarden.explain(Classifier(), X)


def assert_same_incidents(incidents, eve_lines):
    alerts = {alert["flow_id"]: alert for alert in map(json.loads, eve_lines.splitlines())}
    expected = {(key, alert["alert"]["metadata"]["kind"][0], alert["src_ip"]) for key, alert in alerts.items()}
    assert set(incidents[["id", "kind", "src_ip"]].itertuples(index=False)) == expected
    assert list(incidents["first_seen"]) == [pd.Timestamp(alerts[key]["flow"]["start"]) for key in incidents["id"]]
    assert "scan" in set(incidents["kind"])


def test_detect_equals_the_program(captures, run_program):
    incidents = flowwarden.detect(captures[0])
    assert_same_incidents(incidents, run_program("detect", captures[0], "--format", "eve"))
    nothing = flowwarden.detect(captures[0], allow=[{"kind": kind} for kind in incidents["kind"]])
    assert nothing.empty and nothing.dtypes.equals(incidents.dtypes)


@pytest.mark.filterwarnings("ignore::flowwarden.InputWarning")
def test_a_model_of_traffic_runs_in_the_program(captures, tmp_path, run_program, read_program_csv):
    table, path = flowwarden.read_table(captures[:2]), tmp_path / "a.model"
    model = Classifier(task="two-stage", settings={"learner.rounds": 30}).fit(
        table.drop(columns="label"), table["label"]
    )
    model.save(path)
    eve_lines = run_program("detect", captures[2], "--model", path, "--format", "eve")
    assert_same_incidents(flowwarden.detect(captures[2], model), eve_lines)
    printed = read_program_csv("predict", path, captures[2], "--probabilities")
    assert_same_predictions(model, flowwarden.read_table(captures[2]), printed)

    # Polars has no `attrs`, so the features are recognized by their names.
    model.fit(pl.from_pandas(table).drop("label"), table["label"]).save(path)
    assert read_program_csv("predict", path, captures[2], "--probabilities").equals(printed)


def test_detect_rejects_bad_input(captures, X, y, tmp_path):
    (tmp_path / "notes.txt").write_text("not a capture\n")
    for arguments, options, error, message in [
        ([tmp_path / "missing.pcap"], {}, FileNotFoundError, "missing.pcap"),
        ([tmp_path / "notes.txt"], {}, ValueError, "neither a capture"),
        ([[]], {}, ValueError, "`paths` is empty"),
        ([X], {}, TypeError, "`paths` must be a path"),
        ([captures[0], Classifier().fit(X, y)], {}, ValueError, "Mean Gap"),
        ([captures[0]], {"allow": [{"host": "a"}]}, ValueError, "unknown field `host`"),
        ([captures[0]], {"allow": [{}]}, ValueError, "at least one of"),
        ([captures[0]], {"local_networks": "10.0.0.0/33"}, ValueError, "not an address or a network"),
    ]:
        with pytest.raises(error, match=message):
            flowwarden.detect(*arguments, **options)
