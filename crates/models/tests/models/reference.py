"""Writes reference.json: the results of scikit-learn, imbalanced-learn, SciPy, statsmodels, XGBoost and shap.

Run it from this directory: python reference.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shap
import xgboost
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE
from imblearn.under_sampling import EditedNearestNeighbours
from scipy import stats
from sklearn import feature_selection, metrics, preprocessing
from sklearn.calibration import calibration_curve
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, IsolationForest, RandomForestClassifier, StackingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor, NearestNeighbors
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

COMPARED_ROWS = 12  # The number of rows of a matrix that the tests compare.


def make_table() -> tuple[Any, Any]:
    """Three overlapping classes. The last column is nearly a sum of two others, and the one before it is skewed."""
    rng = np.random.default_rng(7)
    y = rng.permutation(np.repeat([0, 1, 2], [130, 60, 30]))
    x = rng.normal(size=(len(y), 7)) + np.outer(y, [1.1, 0, 0.5, 0, 0.25, 0.3, 0]) + 5
    x[:, 1] += 1.6 * (y == 1)
    x[:, 5] = np.exp(x[:, 5] - 4.5)
    x[:, 6] = x[:, 0] + 0.5 * x[:, 3] + 0.1 * x[:, 6]
    return x.round(3).astype(np.float32).astype(float), y


def rank_columns(scores: Any) -> Any:
    return np.argsort(-np.asarray(scores), kind="stable")


def filter_by_vif(x: Any, limit: float) -> list[int]:
    kept = list(range(x.shape[1]))
    while True:
        others = [x[:, [other for other in kept if other != column]] for column in kept]
        fits = [LinearRegression().fit(o, x[:, c]).score(o, x[:, c]) for o, c in zip(others, kept, strict=True)]
        if 1 / (1 - max(fits)) <= limit:
            return kept
        kept.pop(int(np.argmax(fits)))


def find_outliers(x: Any, y: Any, is_outlier: Any) -> Any:
    marked = np.zeros(len(y), bool)
    for label in range(3):
        marked[y == label] = is_outlier(x[y == label]).any(axis=1)
    return np.flatnonzero(marked)


def is_outside_iqr_fences(x: Any) -> Any:
    low, high = np.percentile(x, [25, 75], axis=0)
    return (x < low - 1.5 * (high - low)) | (x > high + 1.5 * (high - low))


def summarize_oversampling(sampler: Any, x: Any, y: Any) -> Any:
    """The number of synthetic rows of each class, and their mean over many seeds."""
    runs = [[part[len(y) :] for part in sampler(random_state=seed).fit_resample(x, y)] for seed in range(200)]
    new_x, new_y = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    return {"added": np.bincount(runs[0][1], minlength=3), "means": [new_x[new_y == c].mean(axis=0) for c in (1, 2)]}


def find_unambiguous_rows(model: Any, x: Any) -> Any:
    """The rows that take the same branch at every split, for any threshold between its adjacent training values."""
    is_unambiguous = np.ones(len(x), bool)
    stack = [(json.loads(tree), np.ones(len(x), bool)) for tree in model.get_booster().get_dump(dump_format="json")]
    while stack:
        node, reaches_node = stack.pop()
        if "split" in node:
            column = x[:, int(node["split"][1:])]
            left = column < node["split_condition"]
            is_unambiguous &= (column <= column[reaches_node & left].max()) | (
                column >= column[reaches_node & ~left].min()
            )
            stack += zip(node["children"], [reaches_node & left, reaches_node & ~left], strict=True)
    return np.flatnonzero(is_unambiguous)[:COMPARED_ROWS]


def run_steps(x: Any, y: Any) -> dict[str, Any]:
    with_missing = x.copy()
    with_missing[::5, 1] = np.nan
    standard = preprocessing.scale(x)
    pca = PCA(0.95, svd_solver="full").fit(x)
    lasso = sum(np.abs(Lasso(alpha=0.01, tol=1e-10, max_iter=10**5).fit(standard, y == c).coef_) for c in range(3))
    pearson = [max(abs(stats.pearsonr(column, y == c)[0]) for c in range(3)) for column in x.T]
    enn = EditedNearestNeighbours()
    enn.fit_resample(x, y)
    foreign_counts = (y[NearestNeighbors(n_neighbors=10).fit(x).kneighbors(return_distance=False)] != y[:, None]).sum(
        axis=1
    )
    transforms = {
        "type = 'min-max'": preprocessing.minmax_scale(x),
        "type = 'standard'": standard,
        "type = 'robust'": preprocessing.robust_scale(x),
        "type = 'log'": np.log1p(x),
        "type = 'sqrt'": np.sqrt(x),
        "type = 'box-cox'": np.column_stack([stats.boxcox(column)[0] for column in x.T]),
        "type = 'winsorise'": stats.mstats.winsorize(x, (0.05, 0.05), axis=0).data,
        "type = 'pca'": pca.transform(x),
    }
    return {
        "transforms": {step: values[:COMPARED_ROWS] for step, values in transforms.items()},
        "imputed": {
            strategy: SimpleImputer(strategy=strategy).fit(with_missing).statistics_[1]
            for strategy in ["mean", "median"]
        },
        "rankings": {
            "by = 'anova'": rank_columns(feature_selection.f_classif(x, y)[0]),
            "by = 'chi2'": rank_columns(feature_selection.chi2(x, y)[0]),
            "by = 'pearson'": rank_columns(pearson),
            "by = 'lasso', alpha = 0.01": rank_columns(lasso),
            "by = 'pca'": rank_columns(pca.explained_variance_ratio_ @ np.abs(pca.components_)),
        },
        "forest_ranking": rank_columns(RandomForestClassifier(2000, random_state=0).fit(x, y).feature_importances_),
        "correlation": np.corrcoef(x.T),
        "vif": {str(limit): filter_by_vif(x, limit) for limit in (10.0, 1.12)},
        "removed": {
            "type = 'z-score', limit = 2.5": find_outliers(x, y, lambda rows: np.abs(stats.zscore(rows)) > 2.5),
            "type = 'iqr'": find_outliers(x, y, is_outside_iqr_fences),
            "type = 'lof'": np.flatnonzero(LocalOutlierFactor(20).fit_predict(x) < 0),
            "type = 'enn'": np.setdiff1d(np.arange(len(y)), enn.sample_indices_),
        },
        "isolated": np.flatnonzero(
            IsolationForest(n_estimators=3000, contamination=0.1, random_state=0).fit_predict(x) < 0
        ),
        "in_danger": np.flatnonzero((foreign_counts >= 5) & (foreign_counts < 10)),
        "neighbors_in_class": {
            str(c): np.flatnonzero(y == c)[
                NearestNeighbors(n_neighbors=5).fit(x[y == c]).kneighbors(return_distance=False)
            ]
            for c in (1, 2)
        },
        "oversampled": {
            "smote": summarize_oversampling(SMOTE, x, y),
            "borderline-smote": summarize_oversampling(BorderlineSMOTE, x, y),
            "adasyn": summarize_oversampling(ADASYN, x, y),
        },
        "class_weights": compute_sample_weight("balanced", y)[:COMPARED_ROWS],
    }


def fit_stacking(x: Any, y: Any) -> Any:
    """Uses flowwarden's folds, which take the rows of each class in turn."""
    ranks = np.array([(y[: row + 1] == label).sum() for row, label in enumerate(y)])
    members = [("bayes", GaussianNB()), ("knn", KNeighborsClassifier())]
    final = LogisticRegression(tol=1e-10, max_iter=10**4)
    return StackingClassifier(members, final, cv=PredefinedSplit((ranks + y) % 5)).fit(x, y)


def run_learners(x: Any, y: Any) -> dict[str, Any]:
    """Trees are compared on training rows, since a threshold may lie anywhere between two of them."""
    shifted, is_attack = x[:COMPARED_ROWS] + 0.2, (y > 0).astype(int)
    settings = {"n_estimators": 8, "max_depth": 3, "tree_method": "exact", "min_child_weight": 4}
    binary = xgboost.XGBClassifier(base_score=is_attack.mean(), **settings).fit(x, is_attack)
    tree = DecisionTreeClassifier(max_depth=3, min_samples_leaf=8).fit(x, is_attack)
    explained = find_unambiguous_rows(binary, x)
    logistic = LogisticRegression(tol=1e-10, max_iter=10**4)
    return {
        "logistic": logistic.fit(x, y).predict_proba(shifted),
        "logistic_binary": logistic.fit(x, is_attack).predict_proba(shifted),
        "knn": KNeighborsClassifier().fit(x, y).predict_proba(shifted),
        "knn_distance": KNeighborsClassifier(weights="distance").fit(x, y).predict_proba(shifted),
        "tree": tree.predict_proba(x[:COMPARED_ROWS]),
        "boosted_binary": binary.predict_proba(x[:COMPARED_ROWS]),
        "boosted": xgboost.XGBClassifier(base_score=0.5, **settings).fit(x, y).predict_proba(x[:COMPARED_ROWS]),
        "naive_bayes": GaussianNB(var_smoothing=0.01).fit(x, y).predict_proba(shifted),
        "extra_trees": ExtraTreesClassifier(20_000, random_state=0).fit(x, y).predict_proba(x[:COMPARED_ROWS] + 0.5),
        "stacking": fit_stacking(x, y).predict_proba(shifted),
        "stacking_binary": fit_stacking(x, is_attack).predict_proba(shifted),
        # With more than two classes, a positive value of scikit-learn predicts the lower class of the pair.
        "svm_decisions": {
            f"kernel = '{kernel}', cost = {cost}": -SVC(kernel=kernel, C=cost, tol=1e-6, decision_function_shape="ovo")
            .fit(x, y)
            .decision_function(x[:COMPARED_ROWS])
            .T
            for kernel, cost in [("rbf", 5.0), ("linear", 0.5)]
        },
        "shap_rows": explained,
        "shap_boosted": shap.TreeExplainer(binary).shap_values(x[explained]),
        "shap_tree": shap.TreeExplainer(tree).shap_values(x[explained])[:, :, 1],
    }


def compute_metrics(x: Any, y: Any) -> dict[str, Any]:
    """The metrics of a simple threshold rule, whose scores have many ties."""
    scores, predicted = (x[:, 0] / 10).round(1), np.clip((x[:, 0] - 5).round(), 0, 2).astype(int)
    rates, recalls, thresholds = metrics.roc_curve(y > 0, scores, drop_intermediate=False)
    interval = stats.binomtest(int((predicted == y).sum()), len(y)).proportion_ci(method="wilson")
    return {
        "scores": scores,
        "predicted": predicted,
        "confusion": metrics.confusion_matrix(y, predicted),
        "accuracy": [metrics.accuracy_score(y, predicted), interval.low, interval.high],
        "by_class": np.transpose(metrics.precision_recall_fscore_support(y, predicted)[:3]),
        "macro": metrics.precision_recall_fscore_support(y, predicted, average="macro")[:3],
        "weighted": metrics.precision_recall_fscore_support(y, predicted, average="weighted")[:3],
        "areas": [metrics.roc_auc_score(y > 0, scores), metrics.average_precision_score(y > 0, scores)],
        "mcc": metrics.matthews_corrcoef(y, predicted),
        "brier_score": metrics.brier_score_loss(y > 0, x[:, 1] / 10.01),
        "reliability": np.transpose(calibration_curve(y > 0, x[:, 1] / 10.01, n_bins=10)),
        "min_detected_scores": [thresholds[np.argmax(recalls - rates)], thresholds[rates <= 0.1][-1]],
    }


def run_significance_tests(x: Any) -> dict[str, Any]:
    """Friedman's test gets 20 blocks of 4 rounded columns, which have ties."""
    blocks = x[:20, :4].round()
    mean_ranks = stats.rankdata(-blocks, axis=1).mean(axis=0)
    z_scores = np.abs(mean_ranks[1:] - mean_ranks[0]) / np.sqrt(4 * 5 / (6 * 20))
    return {
        "t_test": [2 * stats.t.sf(abs(t), freedom) for t, freedom in [(2.5, 4), (-0.3, 1), (1.9, 60)]],
        "mcnemar": [mcnemar([[0, a], [b, 0]]).pvalue for a, b in [(3, 12), (7, 7), (5100, 4900), (0, 0)]],
        "holm": multipletests([0.04, 0.001, 0.6, 0.03, 0.7], method="holm")[1],
        "friedman_blocks": blocks,
        "friedman": [
            *stats.friedmanchisquare(*blocks.T),
            *mean_ranks,
            *multipletests(2 * stats.norm.sf(z_scores), method="holm")[1],
        ],
    }


def to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_json(inner) for key, inner in value.items()}
    array = np.asarray(value)
    return (array.astype(float).round(6) if array.dtype.kind == "f" else array).tolist()


def main() -> None:
    x, y = make_table()
    results = run_steps(x, y) | run_learners(x, y) | compute_metrics(x, y) | run_significance_tests(x)
    parts = to_json({"x": x, "y": y, **results})
    lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in parts.items()]
    Path("reference.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
