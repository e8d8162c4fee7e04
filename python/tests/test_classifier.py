import pickle

import flowwarden
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from flowwarden import Classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks


@parametrize_with_checks([Classifier()])
def test_passes_the_estimator_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_logistic_regression_in_a_pipeline_equals_scikit_learn():
    X, y = load_wine(return_X_y=True)
    own = make_pipeline(StandardScaler(), Classifier("learner = { type = 'logistic' }")).fit(X, y)
    reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(X, y)
    assert_allclose(own.predict_proba(X), reference.predict_proba(X), atol=5e-3)


def test_grid_search_tunes_settings_by_nested_name():
    X = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    pipeline = make_pipeline(StandardScaler(), Classifier(settings={"learner.rounds": 30}))
    search = GridSearchCV(pipeline, {"classifier__learner__depth": np.array([1, 4])}, cv=3).fit(X, y)
    stumps, trees = search.cv_results_["mean_test_score"]
    assert stumps < 0.65 and trees > 0.9
    assert search.best_estimator_[-1].settings == {"learner.rounds": 30, "learner.depth": 4}


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda X: pl.from_pandas(X).with_columns(pl.col("service").cast(pl.Categorical)),
        lambda X: pa.Table.from_pandas(X.astype({"service": "category"})),
        lambda X: X.astype({"service": "category"}),
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
    ],
)
def test_every_table_type_gives_the_same_model(X, y, convert):
    reference = Classifier().fit(X, y)
    assert_array_equal(Classifier().fit(convert(X), y).predict_proba(convert(X)), reference.predict_proba(X))
    assert_array_equal(reference.predict_proba(convert(X)), reference.predict_proba(X))


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, lambda X: X.astype(np.float32), lambda X: X.astype(">f8"), lambda X: X.repeat(2, 1)[:, ::2]],
)
def test_every_array_layout_gives_the_same_model(convert):
    X, y = make_classification(300, random_state=0)
    assert_array_equal(Classifier().fit(convert(X), y).predict_proba(X), Classifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("convert", [pl.Series, pa.array, lambda y: pa.chunked_array([y]), pd.Categorical])
def test_labels_may_be_any_series(X, y, convert):
    assert_array_equal(Classifier().fit(X, convert(y.tolist())).predict(X), Classifier().fit(X, y).predict(X))


def test_columns_and_categories_are_matched_by_name(X, y):
    model = Classifier().fit(X, y)
    other = X.iloc[:, ::-1].rename(columns={"Mean Gap": "mean_gap"}).assign(unused=1)
    other["service"] = pd.Categorical(other["service"], categories=["dns", "ssh", "http"])
    other["is_answered"] = other["is_answered"].astype(int)
    assert_array_equal(model.predict_proba(other), model.predict_proba(X))
    assert list(model.feature_names_in_) == list(X.columns)
    with pytest.raises(ValueError, match="no column `packets`"):
        model.predict(X.drop(columns="packets"))
    with pytest.raises(ValueError, match="column `packets`: `many` is not a number"):
        model.predict(X.assign(packets="many"))


def test_results_do_not_depend_on_batches_or_threads():
    X, y = make_classification(300, random_state=0)
    expected = np.tile(Classifier(n_jobs=3).fit(X, y).predict_proba(X), (70, 1))
    assert_array_equal(Classifier(n_jobs=1).fit(X, y).predict_proba(np.tile(X, (70, 1))), expected)


def test_probabilities_are_in_the_order_of_classes(X, y):
    model = Classifier().fit(X, y)
    assert list(model.classes_) == ["Flood", "normal", "scan"]
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


def test_classes_that_differ_only_in_case_stay_distinct():
    X, y = np.arange(90.0).reshape(-1, 1), np.repeat(["a", "A", "b"], 30)
    assert_array_equal(Classifier().fit(X, y).predict(X), y)


def test_tasks_predict_and_score_their_own_classes(X, y):
    is_attack = (y != "normal").to_numpy()
    binary = Classifier(task="binary", keep_duplicates=True).fit(X, y)
    assert list(binary.classes_) == ["attack", "benign"]
    assert binary.score(X, y) == np.mean((binary.predict(X) == "attack") == is_attack) > 0.9
    assert_array_equal(clone(binary).fit(X, is_attack).predict(X), binary.predict(X) == "attack")

    attack_type = Classifier(task="attack-type").fit(X, y)
    assert list(attack_type.classes_) == ["Flood", "scan"]
    assert attack_type.score(X, y) == np.mean((attack_type.predict(X) == y)[is_attack]) > 0.9
    assert list(Classifier(task="attack-type", benign="scan").fit(X, y).classes_) == ["Flood", "normal"]


def test_a_threshold_decides_between_benign_and_attack(X, y):
    model = Classifier(task="binary", settings={"threshold": 0.875}).fit(X, y != "normal")
    assert model.threshold_ == 0.875
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > 0.875)


def test_warm_start_adds_boosting_rounds(X, y):
    settings = {"learner.column_share": 1.0, "learner.trim": 0.0}
    model = Classifier(settings={**settings, "learner.rounds": 5}, warm_start=True).fit(X, y).fit(X, y)
    reference = Classifier(settings={**settings, "learner.rounds": 10}).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-4)


def test_importance_finds_the_informative_column():
    X = np.random.default_rng(0).normal(size=(300, 4))
    importance = Classifier("forest").fit(X, X[:, 2] > 0).feature_importances_
    assert importance[2] > 0.8 and importance.sum() == pytest.approx(1)


@pytest.mark.parametrize("labels", [["no", "yes"], [-1, 1], [False, True], [2.0, 10.0]])
def test_saving_and_pickling_keep_labels_and_parameters(X, y, labels, tmp_path):
    y = np.array(labels)[(y != "normal").to_numpy(int)]
    model = Classifier(task="binary", benign=labels[0], settings={"learner.rounds": 9}, random_state=5).fit(X, y)
    model.save(tmp_path / "a.model")
    loaded = flowwarden.load_model(tmp_path / "a.model")
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(X, y)):
        assert [repr(label) for label in copy.classes_.tolist()] == [repr(label) for label in labels]
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"recipe": "boosting"}, ValueError, "no recipe or file `boosting`"),
        ({"task": "regression"}, ValueError, "a task is one of"),
        ({"settings": {"learner.depth": 0}}, ValueError, "`depth` must be from 1"),
        ({"settings": {"learner.dept": 3}}, ValueError, "unknown field `dept`"),
        ({"settings": {"learner.depth": None}}, ValueError, "`learner.depth` cannot have the value null"),
        ({"settings": "learner.depth=3"}, TypeError, "`settings` must be a mapping"),
        ({"benign": ["idle"]}, ValueError, "no row is of the class `idle`"),
        ({"random_state": -1}, ValueError, "`random_state` must be from 0"),
        ({"n_jobs": 0}, ValueError, "`n_jobs` must not be 0"),
        ({"epochs": 1.5}, TypeError, "`epochs` must be an integer"),
    ],
)
def test_bad_parameters_raise(X, y, parameters, error, message):
    with pytest.raises(error, match=message):
        Classifier(**parameters).fit(X, y)


def test_bad_data_raises(X, y, tmp_path):
    model = Classifier()
    with pytest.raises(ValueError, match="missing label at index 3"):
        model.fit(X, y.mask(y.index == 3))
    with pytest.raises(ValueError, match="600 rows, but y has 5 labels"):
        model.fit(X, y[:5])
    with pytest.raises(ValueError, match="several columns called `packets`"):
        model.fit(X[["packets", "packets"]], y)
    with pytest.raises(TypeError, match="column `start` has dtype datetime64"):
        model.fit(X.assign(start=pd.Timestamp("2027-01-01")), y)
    with pytest.raises(TypeError, match="column `sizes` has nested values"):
        model.fit(pl.from_pandas(X).with_columns(sizes=[40, 60]), y)
    with pytest.raises(TypeError, match="collect it first"):
        model.fit(pl.from_pandas(X).lazy(), y)
    with pytest.raises(ValueError, match="`sample_weight` must be from 0"):
        model.fit(X, y, sample_weight=np.full(len(y), -1))
    with pytest.raises(ValueError, match="the parameter `benign`"):
        Classifier(task="binary").fit(X, y.replace("normal", "idle"))
    with pytest.raises(FileNotFoundError, match="cannot write"):
        model.fit(X, y).save(tmp_path / "missing" / "a.model")
    with pytest.raises(FileNotFoundError):
        flowwarden.load_model(tmp_path / "a.model")
    model.save(tmp_path / "a.model")
    (tmp_path / "a.model").write_bytes((tmp_path / "a.model").read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged or truncated"):
        flowwarden.load_model(tmp_path / "a.model")
