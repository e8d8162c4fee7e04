"""The resamplers, against imbalanced-learn and scikit-learn's neighbor search."""

from collections import Counter

import flowwarden
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn import over_sampling, under_sampling
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

NAMES = ["SMOTE", "BorderlineSMOTE", "ADASYN", "RandomOverSampler", "EditedNearestNeighbours", "SMOTEENN"]
X, y = make_classification(500, 6, n_informative=4, n_classes=3, weights=[0.1, 0.7, 0.2], random_state=0)


def find_segments(x, synthetic, k):
    """For each synthetic row, the row of `x` and the one of its `k` neighbors between which it lies."""
    starts = np.arange(len(x)).repeat(k)
    ends = NearestNeighbors(n_neighbors=k).fit(x).kneighbors(return_distance=False).ravel()
    directions, offsets = x[ends] - x[starts], synthetic[:, None] - x[starts]
    fractions = ((offsets * directions).sum(axis=2) / (directions**2).sum(axis=1)).clip(0, 1)
    distances = np.linalg.norm(offsets - fractions[..., None] * directions, axis=2)
    assert distances.min(axis=1).max() < 1e-9
    return [frozenset([starts[index], ends[index]]) for index in distances.argmin(axis=1)]


@pytest.mark.parametrize("name", ["SMOTE", "BorderlineSMOTE", "ADASYN", "RandomOverSampler"])
@pytest.mark.parametrize("strategy", ["auto", "minority", "not minority", "all", {0: 150, 2: 300}])
def test_class_sizes_equal_imbalanced_learn(name, strategy):
    resampled, labels = getattr(flowwarden, name)(sampling_strategy=strategy).fit_resample(X, y)
    assert Counter(labels) == Counter(getattr(over_sampling, name)(sampling_strategy=strategy).fit_resample(X, y)[1])
    assert_array_equal(resampled[: len(X)], X)


def test_a_ratio_equals_imbalanced_learn():
    own, reference = flowwarden.SMOTE(sampling_strategy=0.5), over_sampling.SMOTE(sampling_strategy=0.5)
    assert_array_equal(own.fit_resample(X, y == 0)[1], reference.fit_resample(X, y == 0)[1])
    assert own.sampling_strategy_ == reference.sampling_strategy_


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SMOTE", {"k_neighbors": 3}),
        ("BorderlineSMOTE", {"k_neighbors": 3, "m_neighbors": 7}),
        ("ADASYN", {"n_neighbors": 3}),
    ],
)
def test_synthetic_rows_cover_the_same_segments_as_imbalanced_learn(name, parameters):
    def collect_segments(module):
        sampler = getattr(module, name)(sampling_strategy={0: 350}, **parameters)
        runs = [sampler.set_params(random_state=seed).fit_resample(X, y)[0][len(X) :] for seed in range(15)]
        return set(find_segments(X[y == 0], np.concatenate(runs), 3))

    assert collect_segments(flowwarden) == collect_segments(over_sampling)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"kind_sel": "mode", "n_neighbors": 4}, {"sampling_strategy": "all"}, {"sampling_strategy": [2]}],
)
def test_edited_nearest_neighbors_keeps_the_rows_of_imbalanced_learn(parameters):
    own, reference = (module.EditedNearestNeighbours(**parameters) for module in (flowwarden, under_sampling))
    resampled, labels = own.fit_resample(X, y)
    reference.fit_resample(X, y)
    kept = np.sort(reference.sample_indices_)
    assert len(kept) < len(X)
    assert_array_equal(own.sample_indices_, kept)
    assert_array_equal(resampled, X[kept])
    assert_array_equal(labels, y[kept])


def test_smoteenn_cleans_all_classes_after_smote():
    oversampled = flowwarden.SMOTE(random_state=1).fit_resample(X, y)
    reference = under_sampling.EditedNearestNeighbours(sampling_strategy="all").fit(*oversampled)
    reference.fit_resample(*oversampled)
    expected = oversampled[0][np.sort(reference.sample_indices_)]
    assert_array_equal(flowwarden.SMOTEENN(random_state=1).fit_resample(X, y)[0], expected)


@pytest.mark.parametrize("name", NAMES)
def test_containers_keep_their_type(name):
    sampler = getattr(flowwarden, name)()
    sampler.set_params(**{key: 0 for key in sampler.get_params() if key == "random_state"})
    frame, labels = pd.DataFrame(X, columns=list("abcdef")), pd.Series(y.astype(str), name="label")
    expected_X, expected_y = sampler.fit_resample(X, labels.to_numpy())
    for features, target in [
        (frame, labels.astype("category")),
        (pl.from_pandas(frame), pl.from_pandas(labels)),
        (pa.Table.from_pandas(frame), pa.chunked_array([labels.tolist()])),
    ]:
        new_features, new_target = sampler.fit_resample(features, target)
        assert (type(new_features), type(new_target)) == (type(features), type(target))
        assert_array_equal(np.column_stack([new_features[name] for name in "abcdef"]), expected_X)
        assert_array_equal(np.asarray(new_target), expected_y)
    assert sampler.fit_resample(X.astype(np.float32), y)[0].dtype == np.float32


def test_random_oversampling_copies_rows_of_any_type(flows):
    sampler = flowwarden.RandomOverSampler()
    resampled, labels = sampler.fit_resample(flows, flows["label"])
    pd.testing.assert_frame_equal(resampled, flows.iloc[sampler.sample_indices_].reset_index(drop=True))
    assert labels.equals(resampled["label"]) and labels.value_counts().nunique() == 1


def test_only_the_seed_decides_the_result():
    def resample(**parameters):
        return flowwarden.SMOTE(**parameters).fit_resample(X, y)[0]

    assert_array_equal(resample(random_state=1, n_jobs=1), resample(random_state=1, n_jobs=3))
    assert not np.array_equal(resample(random_state=1), resample(random_state=2))


def test_resamplers_work_in_the_pipeline_of_imbalanced_learn():
    def measure_recall(*steps):
        pipeline = make_pipeline(*steps, flowwarden.Classifier("learner = { type = 'logistic' }"))
        return cross_val_score(pipeline, X, y == 0, scoring="recall", cv=3).mean()

    assert measure_recall(flowwarden.SMOTE(random_state=0)) > measure_recall() + 0.2


@pytest.mark.parametrize("name", ["SMOTE", "ADASYN"])
def test_a_class_of_one_row_is_copied_and_huge_values_are_accepted(name):
    resampled, _ = getattr(flowwarden, name)().fit_resample([[1e300], [1.0], [2.0], [-1e300]], [1, 0, 0, 0])
    assert_array_equal(resampled[4:], [[1e300], [1e300]])


@pytest.mark.parametrize(
    ("sampler", "features", "labels", "message"),
    [
        (flowwarden.SMOTE(), np.where(X > 3, np.nan, X), y, "contains NaN"),
        (flowwarden.SMOTE(), pd.DataFrame({"proto": ["tcp", "udp"]}), [0, 1], "`proto` is not numeric"),
        (flowwarden.SMOTE(), X, np.zeros(len(X)), "only one class"),
        (flowwarden.SMOTE(), X, y[1:], "500 rows, but y has 499"),
        (flowwarden.SMOTE(k_neighbors=0), X, y, "`k_neighbors` must be from 1"),
        (flowwarden.SMOTE(sampling_strategy="most"), X, y, "`sampling_strategy` must be"),
        (flowwarden.SMOTE(sampling_strategy=1.5), X, y, "`sampling_strategy` must be"),
        (flowwarden.SMOTE(sampling_strategy={7: 900}), X, y, "class 7, which is not in y"),
        (flowwarden.SMOTE(sampling_strategy={1: 3}), X, y, r"`sampling_strategy\[1\]` must be from 3\d\d"),
        (flowwarden.EditedNearestNeighbours(kind_sel="any"), X, y, "`kind_sel` must be"),
    ],
)
def test_bad_input_raises(sampler, features, labels, message):
    with pytest.raises(ValueError, match=message):
        sampler.fit_resample(features, labels)
