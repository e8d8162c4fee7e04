"""Measures the workbench against scikit-learn, imbalanced-learn, XGBoost, LightGBM, pandas and Polars.

    python bench/workbench.py accuracy --data DIR
    python bench/workbench.py speed --data DIR --threads 1 [--only boosted --only csv]
    python bench/workbench.py memory --data DIR

DIR holds `tables/` with the files named in TABLES. Build first with `cargo build --release`.
"""

import argparse
import gzip
import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import ADASYN, SMOTE
from imblearn.under_sampling import EditedNearestNeighbours
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_limits
from timing import BINARY, make_timer, median_seconds
from xgboost import XGBClassifier, XGBRFClassifier

# Each table's file and label column. The KDD files have no header, and their label is column 41.
TABLES: dict[str, tuple[str, str | int]] = {
    "RT-IoT2022": ("rt-iot2022/RT_IOT2022.csv.gz", "Attack_type"),
    "NF-BoT-IoT-v2": ("nf-bot-iot-v2/botiot_reduced.csv.gz", "Attack"),
    "Edge-IIoTset": ("edge-iiotset/edge_iiotset_1000.csv.gz", "Attack_type"),
    "UNSW-NB15": ("unsw-nb15/UNSW_NB15_testing-set.csv.gz", "attack_cat"),
    "CICIDS2017": ("cicids2017/cicids2017-combined.csv.gz", "Label"),
    "KDD Cup 99": ("kddcup99/kddcup.data_10_percent.gz", 41),
    "NSL-KDD": ("nsl-kdd/KDDTrain+.txt.gz", 41),
    "NF-ToN-IoT-v2": ("nf-ton-iot-v2/NF-ToN-IoT-v2_sample.csv.gz", "Attack"),
    "NF-UNSW-NB15-v2": ("nf-unsw-nb15-v2/NF-UNSW-NB15-v2_sample.csv.gz", "Attack"),
    "ToN-IoT": ("ton-iot/train_test_network.csv.gz", "type"),
}
STUMP = "learner = { type = 'tree', depth = 1 }"
Timing = tuple[str, Callable[[], float], dict[str, Callable[[], object]]]


class Bench:
    def __init__(self, arguments: argparse.Namespace, temp_directory: Path) -> None:
        self.binary: Path = arguments.binary
        self.tables: Path = arguments.data / "tables"
        self.threads: int = arguments.threads
        self.temp_directory = temp_directory
        self.split = temp_directory / "split.csv"

    def train(self, path: Path, *options: object, recipe: str | None = None) -> Any:
        command = [self.binary, "train", path, "-o", self.temp_directory / "model", "--format", "json", *options]
        if recipe:
            (self.temp_directory / "recipe.toml").write_text(recipe)
            command += ["--recipe", self.temp_directory / "recipe.toml"]
        command += ["--threads", self.threads]
        return json.loads(subprocess.run([str(part) for part in command], check=True, capture_output=True).stdout)

    def load_split(self, x: Any, labels: Any) -> tuple[Any, Any]:
        """The distinct training and test rows of the saved split."""
        split = pd.read_csv(self.split)
        split = split[~pd.DataFrame(x).assign(label=labels).duplicated().to_numpy()[split.row]]
        return split.row[split.part == "train"].to_numpy(), split.row[split.part == "test"].to_numpy()

    def load_frame(self, name: str, features: list[str]) -> tuple[Any, Any]:
        """The features that flowwarden used, and the labels."""
        file, label = TABLES[name]
        frame = pd.read_csv(self.tables / file, header=None if label == 41 else 0, low_memory=False)
        if label == 41:
            return frame.iloc[:, :41].set_axis(features, axis=1), frame[41]
        frame = frame.rename(columns=str.strip)
        return frame[features], frame[label]


def to_numeric(frame: Any) -> Any:
    """Encodes categories as ordinal codes, and clips values to a range of f32 that the peers accept."""
    columns = [c if pd.api.types.is_numeric_dtype(c) else c.astype("category").cat.codes for _, c in frame.items()]
    return np.column_stack(columns).astype(np.float64).clip(-1e30, 1e30).astype(np.float32)


def benchmark_accuracy(bench: Bench, only: list[str], with_peers: bool) -> None:
    print("| Table | flowwarden | Forest | XGBoost | LightGBM |\n|---|--:|--:|--:|--:|")
    for name in only or TABLES:
        scores: list[list[float]] = []
        for seed in range(3):
            options = ["--task", "multiclass", "--min-class-rows", 10, "--seed", seed, "--save-split", bench.split]
            result = bench.train(bench.tables / TABLES[name][0], *options)
            scores.append([(result["test"].get("distinct") or result["test"])["macro_f1"]])
            if not with_peers:
                continue
            frame, labels = bench.load_frame(name, result["features"])
            x = to_numeric(frame)
            train, test = bench.load_split(x, labels)
            y = pd.Index(labels[train].unique()).get_indexer(labels)
            shared: dict[str, Any] = {"random_state": seed, "n_jobs": bench.threads}
            # Without a penalty, LightGBM diverges on tiny classes.
            for peer in [
                RandomForestClassifier(**shared),
                XGBClassifier(**shared),
                LGBMClassifier(reg_lambda=1.0, verbose=-1, **shared),
            ]:
                predicted = peer.fit(x[train], y[train]).predict(x[test])
                scores[-1].append(f1_score(y[test], predicted, labels=np.unique(y[test]), average="macro"))
        print(f"| {name} | " + " | ".join(f"{mean:.4f}" for mean in np.mean(scores, axis=0)) + " |", flush=True)


def list_timings(bench: Bench, name: str) -> Iterator[Timing]:
    """Yields each job's name, flowwarden's timer and the peers' calls. All get the same rows and settings."""
    path, jobs = bench.tables / TABLES[name][0], {"n_jobs": bench.threads}
    first = bench.train(path, "--min-class-rows", 10, "--save-split", bench.split, recipe=STUMP)
    frame, labels = bench.load_frame(name, first["features"])
    x = to_numeric(frame)
    train, test = bench.load_split(x, labels)
    # flowwarden is timed on the same distinct rows.
    parts = pd.read_csv(bench.split)
    parts[parts.row.isin([*train, *test])].to_csv(bench.split, index=False)
    x_train, x_test = x[train], x[test]
    benign = [c["name"] for c in first["test"]["classes"] if c["benign"]]
    binary_labels = (~labels.isin(benign)).to_numpy().astype(int)[train]
    classes = labels[train].astype("category").cat.codes.to_numpy()

    def make_own_timer(recipe: str, task: str, *phases: str) -> Callable[[], float]:
        def run() -> float:
            seconds = bench.train(path, "--task", task, "--load-split", bench.split, recipe=recipe)["seconds"]
            return float(sum(seconds[phase] for phase in phases))

        return run

    def list_tree_timings(task: str, y: Any) -> Iterator[Timing]:
        boosted, forest = "learner = { type = 'boosted' }", "learner = { type = 'forest' }"
        settings: dict[str, Any] = {
            "max_depth": 6,
            "learning_rate": 0.3,
            "reg_lambda": 1.0,
            "min_child_weight": 1.0,
            **jobs,
        }
        xgboost = XGBClassifier(**settings)
        lightgbm = LGBMClassifier(num_leaves=64, min_child_samples=1, verbose=-1, **settings)
        fits = {"XGBoost": lambda: xgboost.fit(x_train, y), "LightGBM": lambda: lightgbm.fit(x_train, y)}
        yield f"boosted, {task}", make_own_timer(boosted, task, "fit"), {**fits}
        if not xgboost.__sklearn_is_fitted__():
            xgboost.fit(x_train, y)
        booster = xgboost.get_booster()
        yield (
            f"predict, {task}",
            make_own_timer(boosted, task, "predict"),
            {"XGBoost": lambda: booster.inplace_predict(x_test)},
        )
        trees = RandomForestClassifier(**jobs)
        yield f"forest, {task}", make_own_timer(forest, task, "fit"), {"scikit-learn": lambda: trees.fit(x_train, y)}
        if task == "binary":
            # XGBoost's random forest, at unlimited depth. For a multiclass task it would grow one tree per class.
            deep = XGBRFClassifier(max_depth=0, colsample_bynode=x.shape[1] ** -0.5, min_child_weight=0, **jobs)
            forest_booster = deep.fit(x_train, y).get_booster()
            peer = {"XGBoost": lambda: forest_booster.inplace_predict(x_test)}
            yield "predict, forest", make_own_timer(forest, task, "predict"), {**peer}

    yield from list_tree_timings("binary", binary_labels)
    yield from list_tree_timings("multiclass", classes)

    plain = bench.temp_directory / "plain.csv"
    plain.write_bytes(gzip.decompress(path.read_bytes()))
    header = None if TABLES[name][1] == 41 else 0

    def make_read_timing(kind: str, file: Path) -> Timing:
        def run() -> float:
            return float(bench.train(file, "--keep-duplicates", "--task", "binary", recipe=STUMP)["seconds"]["read"])

        # Polars reads its thread count on import, and infers types from too few rows to succeed by default.
        os.environ["POLARS_MAX_THREADS"] = str(bench.threads)
        import polars as pl

        peers = {
            "pandas": lambda: pd.read_csv(file, header=header),
            "Polars": lambda: pl.read_csv(file, has_header=header == 0, infer_schema_length=1000, ignore_errors=True),
        }
        return f"csv, {kind}", run, {**peers}

    yield make_read_timing("plain", plain)
    yield make_read_timing("gzipped", path)

    finite = pd.get_dummies(frame, dtype=float).replace([np.inf, -np.inf], np.nan).fillna(0).to_numpy(np.float64)
    scaler = MinMaxScaler().fit(finite[train])
    encoded_train, encoded_test = (scaler.transform(finite[rows]).astype(np.float32) for rows in (train, test))
    steps = "{ type = 'impute', with = 'zero' }, { type = 'min-max' }, { type = 'one-hot', most = 1000 }"

    def make_resampling_timing(step: str, sampler: Any, task: str, y: Any) -> Timing:
        recipe = f"steps = [{steps}, {{ type = '{step}' }}]\n{STUMP}"
        peer = {"imbalanced-learn": lambda: sampler.fit_resample(encoded_train, y)}
        return f"{step}, {task}", make_own_timer(recipe, task, "resample"), {**peer}

    yield make_resampling_timing("enn", EditedNearestNeighbours(), "binary", binary_labels)
    for task, y in [("binary", binary_labels), ("multiclass", classes)]:
        yield make_resampling_timing("smote", SMOTE(), task, y)
        yield make_resampling_timing("adasyn", ADASYN(), task, y)
    knn = make_own_timer(f"steps = [{steps}]\nlearner = {{ type = 'knn' }}", "binary", "fit", "predict")
    yield (
        "knn, binary",
        knn,
        {"scikit-learn": lambda: KNeighborsClassifier().fit(encoded_train, binary_labels).predict(encoded_test)},
    )


def benchmark_speed(bench: Bench, table: str, only: list[str]) -> None:
    print(f"| {table}, threads: {bench.threads} | flowwarden (s) | Peers (s) | Times the fastest |\n|---|--:|---|--:|")
    for job, own_timer, peers in list_timings(bench, table):
        if only and not any(job.startswith(prefix) for prefix in only):
            continue
        try:
            peer_times = {peer: median_seconds(make_timer(function)) for peer, function in peers.items()}
        except (RuntimeError, ValueError) as error:
            print(f"| {job} | {median_seconds(own_timer):.3g} | failed: {str(error)[:50]} | |", flush=True)
            continue
        own_time, peer_cells = (
            median_seconds(own_timer),
            ", ".join(f"{peer} {seconds:.3g}" for peer, seconds in peer_times.items()),
        )
        print(f"| {job} | {own_time:.3g} | {peer_cells} | {min(peer_times.values()) / own_time:.1f} |", flush=True)


def benchmark_memory(bench: Bench) -> None:
    """Trains on 38 million distinct rows, the size of NF-BoT-IoT-v2, made by numbering copies of its sample."""
    header, *lines = gzip.decompress((bench.tables / TABLES["NF-BoT-IoT-v2"][0]).read_bytes()).splitlines()
    rows = (line.split(b",") for line in lines)
    block = b"".join(
        b",".join([*row[:41], b"%d" % number, b"COPY", *row[43:]]) + b"\n" for number, row in enumerate(rows)
    )
    command = [
        bench.binary,
        "train",
        "-",
        "-o",
        bench.temp_directory / "model",
        "--format",
        "json",
        "--threads",
        bench.threads,
    ]
    with subprocess.Popen([str(part) for part in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.write(header + b"\n")
        for copy in range(137):
            process.stdin.write(block.replace(b"COPY", b"%d" % copy))
        result = json.loads(process.communicate()[0])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"rows {result['rows']}, cap {result['reading']['cap']}, seconds {result['seconds']}, peak {peak:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["accuracy", "speed", "memory"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--table", choices=TABLES, default="NSL-KDD", help="the table to time on")
    parser.add_argument("--only", action="append", default=[], help="a table, or the start of a job's name")
    parser.add_argument("--without-peers", action="store_true", help="measure only flowwarden's accuracy")
    arguments = parser.parse_args()
    pd.set_option("mode.max_threads", arguments.threads)
    with tempfile.TemporaryDirectory() as temp_directory, threadpool_limits(arguments.threads):
        bench = Bench(arguments, Path(temp_directory))
        if arguments.benchmark == "accuracy":
            benchmark_accuracy(bench, arguments.only, not arguments.without_peers)
        elif arguments.benchmark == "memory":
            benchmark_memory(bench)
        else:
            benchmark_speed(bench, arguments.table, arguments.only)


if __name__ == "__main__":
    main()
