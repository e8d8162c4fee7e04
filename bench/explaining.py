"""Times `explain` against XGBoost's TreeSHAP and the shap and lime packages, on one thread.

    python bench/explaining.py --data DIR

Each tool trains a model of the same kind and size on the same rows of RT-IoT2022, and explains its own. The sampling
methods get 5,000 samples a row and 32 background rows. Times are milliseconds a row.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shap
from lime.lime_tabular import LimeTabularExplainer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing import BINARY, make_timer, median_seconds
from xgboost import DMatrix, XGBClassifier

SAMPLES, BACKGROUND, EXACT_ROWS, SAMPLED_ROWS = 5000, 32, 2000, 8
LAYERS = ", ".join(f"{{ type = 'dense', units = {units} }}, {{ type = 'relu' }}" for units in (128, 64, 32))
RECIPES = {
    "boosted": "learner = { type = 'boosted' }",
    "network": f"steps = [{{ type = 'standard' }}]\nlearner = {{ type = 'network', epochs = 5, layers = [{LAYERS}] }}",
}


def build_sampling_explainers(
    predict: Callable[[Any], Any], x: Any, rows: Any
) -> dict[str, dict[str, Callable[[], object]]]:
    """The peers' explainers, each limited to the same number of model evaluations."""
    background = shap.sample(x, BACKGROUND, random_state=0)

    def predict_attack(samples: Any) -> Any:
        return predict(samples)[:, 1]

    kernel, sampling = (
        shap.KernelExplainer(predict_attack, background),
        shap.SamplingExplainer(predict_attack, background),
    )
    permutation = shap.PermutationExplainer(predict_attack, background)
    # The permutation explainer counts a pass over the background as one evaluation, and needs two permutations.
    max_evals = max(SAMPLES // BACKGROUND, 2 * x.shape[1] + 1)
    permutation(rows[:1], max_evals=max_evals, silent=True)
    lime = LimeTabularExplainer(x, random_state=0)
    return {
        "shap": {
            "permutation": lambda: permutation(rows, max_evals=max_evals, silent=True),
            "kernel": lambda: kernel.shap_values(rows, nsamples=SAMPLES // BACKGROUND, l1_reg=False, silent=True),
            "sampling": lambda: sampling.shap_values(rows, nsamples=SAMPLES, min_samples_per_feature=20, silent=True),
        },
        "lime": {"lime": lambda: [lime.explain_instance(row, predict, num_features=x.shape[1]) for row in rows]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--binary", type=Path, default=BINARY)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    frame = pd.read_csv(options.data / "tables/rt-iot2022/RT_IOT2022.csv.gz").iloc[:, 2:].drop_duplicates()
    y = (~frame.pop("Attack_type").isin(["MQTT_Publish", "Thing_Speak", "Wipro_bulb"])).to_numpy().astype(int)
    x = frame.select_dtypes("number").to_numpy(np.float32)
    rows = x[np.random.default_rng(0).choice(len(x), EXACT_ROWS, replace=False)]

    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):

        def run(arguments: str) -> Any:
            command = [options.binary.resolve(), *arguments.split(), "--threads", "1", "--format", "json"]
            return json.loads(subprocess.run(command, cwd=directory, check=True, capture_output=True).stdout)

        for name, part in [("train", np.column_stack([x, y])), ("exact", rows), ("sampled", rows[:SAMPLED_ROWS])]:
            names = [*(f"x{column}" for column in range(x.shape[1])), "label"][: part.shape[1]]
            pd.DataFrame(part, columns=names).convert_dtypes().to_csv(f"{directory}/{name}.csv", index=False)
        for name, recipe in RECIPES.items():
            Path(directory, f"{name}.toml").write_text(recipe)
            run(f"train train.csv -o {name} --recipe {name}.toml --task binary --test-share 0.01")
        trees = XGBClassifier(n_jobs=1).fit(x, y)
        network = make_pipeline(StandardScaler(), MLPClassifier((128, 64, 32), max_iter=5)).fit(x, y)
        exact = {"XGBoost": lambda: trees.get_booster().predict(DMatrix(rows), pred_contribs=True)}
        tree_explainers, network_explainers = (
            build_sampling_explainers(model.predict_proba, x, rows[:SAMPLED_ROWS]) for model in (trees, network)
        )

        def time_flowwarden(model: str, method: str, file: str) -> float:
            return float(run(f"explain {model} {file}.csv --method {method}")["seconds"])

        print("| Method, model | flowwarden | Peers | Times the fastest |\n|---|--:|---|--:|")
        for model, method, file, peers in [
            ("boosted", "shap", "exact", exact),
            ("network", "shap", "sampled", network_explainers["shap"]),
            ("boosted", "lime", "sampled", tree_explainers["lime"]),
            ("network", "lime", "sampled", network_explainers["lime"]),
        ]:
            milliseconds_per_row = 1e3 / (EXACT_ROWS if file == "exact" else SAMPLED_ROWS)
            own_time = milliseconds_per_row * median_seconds(partial(time_flowwarden, model, method, file))
            peer_times = {
                peer: milliseconds_per_row * median_seconds(make_timer(function)) for peer, function in peers.items()
            }
            peer_cells = ", ".join(f"{peer} {time:.3g}" for peer, time in peer_times.items())
            print(
                f"| {method}, {model} | {own_time:.3g} | {peer_cells} | {min(peer_times.values()) / own_time:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
