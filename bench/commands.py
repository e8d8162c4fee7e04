"""Times each command and input format on a small input and on one ten times as large, against a peer tool.

    python bench/commands.py [--only WORD]

Times are for the whole process, on all cores. Python peers are timed without interpreter startup and imports.
"""

import argparse
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from timing import BINARY, build_softflowd_command, make_timer, measure_command
from xgboost import XGBClassifier

ROUNDS = 20
BOOSTED = f"learner = {{ type = 'boosted', rounds = {ROUNDS} }}"


@dataclass
class Job:
    name: str
    # FILE is a placeholder for the input path.
    arguments: str
    file: str = ""
    peer: tuple[str, Callable[[Path], float]] | None = None


def read_table(path: Path) -> Any:
    if path.suffix == ".parquet":
        return pd.read_parquet(path).astype({"service": "category"})
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", dtype={"service": "category"})


def train_xgboost(path: Path) -> Any:
    """Mirrors `train`: merges duplicates, fits on 80% and predicts the rest."""
    frame = read_table(path).drop_duplicates()
    labels, train_rows = frame.pop("label").astype("category").cat.codes, len(frame) * 4 // 5
    model = XGBClassifier(n_estimators=ROUNDS, enable_categorical=True).fit(frame[:train_rows], labels[:train_rows])
    model.predict(frame[train_rows:])
    return model


def time_xgboost_training(path: Path) -> float:
    return make_timer(partial(train_xgboost, path))()


def time_xgboost_prediction(path: Path) -> float:
    model = train_xgboost(path.with_name("plain.csv") if path.stem == "plain" else path)
    return make_timer(lambda: pd.Series(model.predict(read_table(path).drop(columns="label"))).to_csv(os.devnull))()


def time_knn(path: Path) -> float:
    def run() -> None:
        frame = read_table(path)
        labels, train_rows = frame.pop("label") != "benign", len(frame) * 4 // 5
        x = StandardScaler().fit_transform(pd.get_dummies(frame)).astype("float32")
        KNeighborsClassifier().fit(x[:train_rows], labels[:train_rows]).predict(x[train_rows:])

    return make_timer(run)()


def time_pandas_describe(path: Path) -> float:
    return make_timer(
        lambda: read_table(path).pipe(lambda frame: (frame.describe(include="all"), frame.duplicated()))
    )()


def time_softflowd(path: Path) -> float:
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        return measure_command(build_softflowd_command(path, collector.getsockname()[1], ipv6=path.stem == "ipv6"))[0]


def list_table_jobs() -> Iterator[Job]:
    train = "train FILE -o FILE.model --recipe boosted.toml --task multiclass"
    for name in ("plain", "wide", "classes", "categories"):
        file, model = f"{name}.csv", "FILE.model FILE"
        yield Job(f"`inspect`, {name}", "inspect FILE", file, ("pandas", time_pandas_describe))
        yield Job(f"`train`, {name}", train, file, ("XGBoost", time_xgboost_training))
        yield Job(f"`predict`, {name}", f"predict {model}", file, ("XGBoost", time_xgboost_prediction))
        yield Job(f"`evaluate`, {name}", f"evaluate {model}", file)
        yield Job(f"`explain --format csv`, {name}", f"explain {model} --format csv", file)
        yield Job(f"`export`, {name}", "export FILE.model -o out", file)
        yield Job(f"`train --recipe mlp --epochs 2`, {name}", "train FILE -o out --recipe mlp --epochs 2", file)
    for extension in ("csv.gz", "tsv", "parquet", "arff"):
        peer = None if extension == "arff" else ("XGBoost", time_xgboost_prediction)
        yield Job(f"`predict`, plain, {extension}", "predict plain.csv.model FILE", f"plain.{extension}", peer)
    yield Job(
        "`train --recipe knn`, spread",
        "train FILE -o out --recipe knn --task binary",
        "spread.csv",
        ("scikit-learn", time_knn),
    )
    yield Job("`compare`, plain", "compare FILE --recipes tree,logistic --seeds 2", "plain.csv")
    yield Job("`shrink`, plain", "shrink FILE.model FILE -o out --steps 2000", "plain.csv")


def list_traffic_jobs() -> Iterator[Job]:
    for name in ("homes", "ipv6", "huge", "tiny"):
        for command in ("flows", "detect"):
            yield Job(f"`{command}`, {name}", f"{command} FILE", f"{name}.pcap", ("softflowd", time_softflowd))
        yield Job(f"`baseline`, {name}", "baseline FILE -o out", f"{name}.pcap")
    for extension in ("pcap.gz", "pcapng", "log", "json", "eve"):
        yield Job(f"`detect`, homes, {extension}", "detect FILE", f"homes.{extension}")
    for file_format in ("json", "csv", "parquet"):
        yield Job(f"`flows --format {file_format}`, homes", f"flows FILE --format {file_format}", "homes.pcap")
    yield Job("`detect --store`, homes", "detect FILE --store store", "homes.pcap")
    yield Job("`train`, homes", "train FILE --labels homes.labels.csv -o out --task binary", "homes.pcap")
    yield Job("`simulate`", "simulate -o again --devices 40 --hours HOURS --outage false")
    yield from (Job(f"`{command}`", command) for command in ("demo", "recipes", "config"))


def write_inputs(binary: Path, directory: Path, size: int) -> None:
    """Writes every input at the scale factor `size`, which is 1 or 10."""
    (directory / "boosted.toml").write_text(BOOSTED)
    for extension in ("csv", "csv.gz", "tsv", "parquet", "arff"):
        inputs.write_table(inputs.generate_table(30_000 * size), directory / f"plain.{extension}")
    inputs.write_table(inputs.generate_table(10_000 * size), directory / "spread.csv")
    inputs.write_table(inputs.generate_table(3_000, columns=190 * size), directory / "wide.csv")
    inputs.write_table(inputs.generate_table(4_000 * size, classes=100), directory / "classes.csv")
    inputs.write_table(
        inputs.generate_table(30_000 * size, columns=10, categories=10_000 * size), directory / "categories.csv"
    )
    inputs.write_capture(directory / "ipv6.pcap", 19_200 * size, 10, ipv6=True)
    inputs.write_capture(directory / "huge.pcap", 4, 75_000 * size)
    inputs.write_capture(directory / "tiny.pcap", 200_000 * size, 1)

    def run(arguments: str) -> bytes:
        return subprocess.run([binary, *arguments.split()], cwd=directory, check=True, capture_output=True).stdout

    run(f"simulate -o . --devices 40 --outage false --attacks port-scan --hours {2 * size}")
    for extension in ("pcap", "labels.csv"):
        (directory / f"network-1.{extension}").rename(directory / f"homes.{extension}")
    for extension, file_format in [("log", "zeek"), ("json", "json")]:
        (directory / f"homes.{extension}").write_bytes(run(f"flows homes.pcap --format {file_format}"))
    inputs.convert_to_gzip(directory / "homes.pcap", directory / "homes.pcap.gz")
    inputs.convert_to_pcapng(directory / "homes.pcap", directory / "homes.pcapng")
    inputs.convert_to_eve(directory / "homes.json", directory / "homes.eve")


def measure_best(run: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    """The best of three runs, or one run that takes over a second."""
    first = run()
    return first if first[0] > 1 else min(first, run(), run())


def measure_job(job: Job, binary: Path, directories: dict[int, Path], with_peers: bool) -> str:
    own_results, peer_times = [], []
    for size, directory in directories.items():
        os.chdir(directory)
        arguments = job.arguments.replace("FILE", job.file).replace("HOURS", str(2 * size))
        if job.file:
            # Warm the page cache, or the first program would be charged for the disk reads.
            Path(job.file).read_bytes()
        own_results.append(measure_best(partial(measure_command, [binary, *arguments.split()])))
        if job.peer and with_peers:
            peer_times.append(
                measure_best(partial(lambda peer, file: (peer(file), 0.0), job.peer[1], directory / job.file))[0]
            )
    seconds, megabytes = (
        " | ".join(f"{result[index]:{number_format}}" for result in own_results)
        for index, number_format in enumerate([".3f", ".0f"])
    )
    ratios = " and ".join(f"{peer / result[0]:.1f}" for peer, result in zip(peer_times, own_results, strict=False))
    return f"| {job.name} | {seconds} | {megabytes} | {f'{job.peer[0]}: {ratios}' if job.peer and with_peers else ''} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument(
        "--only", default="", help="a substring of job names; some jobs need the model that `train` saves"
    )
    parser.add_argument("--inputs", type=Path, help="a directory in which to keep the inputs, 2 GB, between runs")
    parser.add_argument("--without-peers", action="store_true")
    options = parser.parse_args()
    binary = options.binary.resolve()
    with tempfile.TemporaryDirectory() as temp_directory:
        directories = {size: Path(options.inputs or temp_directory).resolve() / str(size) for size in (1, 10)}
        for size, directory in directories.items():
            if not (directory / "homes.eve").exists():
                directory.mkdir(parents=True, exist_ok=True)
                write_inputs(binary, directory, size)
        print("| Command, input | Small, s | Large, s | Small, MB | Large, MB | Times as fast as the peer |")
        print("|---|--:|--:|--:|--:|---|")
        for job in [*list_table_jobs(), *list_traffic_jobs()]:
            if options.only in job.name:
                print(measure_job(job, binary, directories, not options.without_peers), flush=True)


if __name__ == "__main__":
    main()
