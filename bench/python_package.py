"""Measures the installed Python package against NFStream, LightGBM, XGBoost and imbalanced-learn.

    pip install ./python -r bench/requirements.txt
    python bench/python_package.py --data DIR --capture LARGE.pcap SMALL.pcap [--threads 2] [--only boosting]

DIR holds `tables/`, as for workbench.py. Every tool gets the same arrays of distinct rows, and the same cores.
"""

import argparse
import functools
import os
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flowwarden
import numpy as np
import pandas as pd
from imblearn import over_sampling, under_sampling
from lightgbm import LGBMClassifier
from nfstream import NFStreamer
from sklearn.base import clone
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_limits
from timing import median_seconds
from workbench import TABLES, to_numeric
from xgboost import XGBClassifier

FEATURE_SETS = ["netflow-v2", "netflow-v3", "cicflowmeter"]
SMALL_ROW_COUNT = 5000
MIN_CLASS_ROWS = 10
# A call returns a figure that shows what it computed, or a function that computes the figure outside the timing.
Call = Callable[[], str | Callable[[], str]]
# A job's name, and each tool's call, flowwarden's first.
Job = tuple[str, dict[str, Call]]


def get_cpu_seconds() -> float:
    """The CPU time of this process and its finished children, which NFStream meters in."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def load_table(directory: Path, name: str, row_count: int | None) -> tuple[Any, dict[str, Any]]:
    """Returns a sample of the distinct rows without the tiny classes, and their labels for each task."""
    table = flowwarden.read_table(directory / "tables" / TABLES[name][0])
    benign = table.attrs["flowwarden"]["benign"]
    table = table.drop_duplicates()
    table = table.sample(min(row_count or len(table), len(table)), random_state=0)
    table = table[table.groupby("label", observed=True)["label"].transform("size") >= MIN_CLASS_ROWS]
    labels = table.pop("label")
    return table, {"binary": (~labels.isin(benign)).to_numpy(int), "multiclass": pd.factorize(labels)[0]}


def list_flow_jobs(arguments: argparse.Namespace) -> Iterator[Job]:
    def read_own(capture: Path, feature_set: str) -> str:
        return "{} x {}".format(*flowwarden.read_flows(capture, feature_set=feature_set).shape)

    def read_peer(capture: Path) -> str:
        # NFStream is fastest without its protocol dissection.
        streamer = NFStreamer(str(capture), statistical_analysis=True, n_dissections=0, n_meters=arguments.threads)
        return "{} x {}".format(*streamer.to_pandas().shape)

    for capture in arguments.capture:
        peer = functools.partial(read_peer, capture)
        for feature_set in FEATURE_SETS:
            own = functools.partial(read_own, capture, feature_set)
            yield f"{capture.name}, {feature_set}", {"flowwarden": own, "NFStream": peer}


def list_boosting_jobs(arguments: argparse.Namespace) -> Iterator[Job]:
    """Fits on four fifths of the rows and predicts the rest, with equal settings and with each tool's defaults."""

    def fit_and_predict(model: Any, x_train: Any, x_test: Any, y_train: Any, y_test: Any) -> Callable[[], str]:
        predicted = model.fit(x_train, y_train).predict(x_test)
        return lambda: f"F1 {f1_score(y_test, predicted, average='macro'):.3f}"

    jobs = {"n_jobs": arguments.threads}
    equal = {"max_depth": 6, "learning_rate": 0.3, "reg_lambda": 1.0, "min_child_weight": 1.0, **jobs}
    variants = {
        "equal settings": {
            "flowwarden": flowwarden.Classifier("learner = { type = 'boosted' }", **jobs),
            "LightGBM": LGBMClassifier(num_leaves=64, min_child_samples=1, verbose=-1, **equal),
            "XGBoost": XGBClassifier(**equal),
        },
        "defaults": {
            "flowwarden": flowwarden.Classifier("boosted", **jobs),
            # Without a penalty, LightGBM diverges on tiny classes.
            "LightGBM": LGBMClassifier(reg_lambda=1.0, verbose=-1, **jobs),
            "XGBoost": XGBClassifier(**jobs),
        },
    }
    for name in arguments.table:
        for row_count in (SMALL_ROW_COUNT, None):
            table, tasks = load_table(arguments.data, name, row_count)
            for task, y in tasks.items():
                split = train_test_split(to_numeric(table), y, test_size=0.2, stratify=y, random_state=0)
                for variant, models in variants.items():
                    calls: dict[str, Call] = {
                        tool: functools.partial(fit_and_predict, clone(model), *split) for tool, model in models.items()
                    }
                    yield f"{name}, {len(table):,} x {table.shape[1]}, {task}, {variant}", calls


def list_resampling_jobs(arguments: argparse.Namespace) -> Iterator[Job]:
    """Resamples one-hot encoded and scaled rows."""

    def resample(sampler: Any, x: Any, y: Any) -> str:
        return f"{len(sampler.fit_resample(x, y)[1])} rows"

    samplers = [("SMOTE", over_sampling), ("ADASYN", over_sampling), ("EditedNearestNeighbours", under_sampling)]
    for name in arguments.table:
        table, tasks = load_table(arguments.data, name, arguments.resampling_rows)
        finite = pd.get_dummies(table, dtype=float).replace([np.inf, -np.inf], np.nan).fillna(0).to_numpy(np.float64)
        x = np.ascontiguousarray(MinMaxScaler().fit_transform(finite), np.float32)
        for sampler, module in samplers:
            own = getattr(flowwarden, sampler)(n_jobs=arguments.threads)
            for task, y in tasks.items():
                calls: dict[str, Call] = {
                    "flowwarden": functools.partial(resample, own, x, y),
                    "imbalanced-learn": functools.partial(resample, getattr(module, sampler)(), x, y),
                }
                yield f"{name}, {x.shape[0]:,} x {x.shape[1]}, {sampler}, {task}", calls


def print_timings(jobs: Iterator[Job], clock: Callable[[], float]) -> None:
    @functools.cache
    def measure(call: Call) -> tuple[float, str]:
        results = []

        def run() -> float:
            start_time = clock()
            results.append(call())
            return clock() - start_time

        try:
            return median_seconds(run), results[0]() if callable(results[0]) else results[0]
        except (RuntimeError, ValueError) as error:
            return np.nan, f"failed: {str(error)[:40]}"

    print("| Job | Seconds (result) | Times the fastest peer |\n|---|---|--:|")
    for name, calls in jobs:
        timings = {tool: measure(call) for tool, call in calls.items()}
        cells = ", ".join(f"{tool} {seconds:.3g} ({result})" for tool, (seconds, result) in timings.items())
        own_seconds, *peer_seconds = (seconds for seconds, _ in timings.values())
        print(f"| {name} | {cells} | {np.fmin.reduce(peer_seconds) / own_seconds:.1f} |", flush=True)


def main() -> None:
    benchmarks = {"flows": list_flow_jobs, "boosting": list_boosting_jobs, "resampling": list_resampling_jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--capture", type=Path, nargs="+", default=[])
    parser.add_argument("--table", choices=TABLES, nargs="+", default=["NSL-KDD", "RT-IoT2022", "NF-BoT-IoT-v2"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", choices=benchmarks, action="append")
    parser.add_argument("--resampling-rows", type=int, default=100_000, help="the peer's time is quadratic in it")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time instead of wall time")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    warnings.simplefilter("ignore", UserWarning)
    with threadpool_limits(arguments.threads):
        for name in arguments.only or benchmarks:
            print(f"\n{name}, threads: {arguments.threads}\n")
            print_timings(benchmarks[name](arguments), get_cpu_seconds if arguments.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()
