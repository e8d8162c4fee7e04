"""Fixtures. The tests need the installed package, and the `flowwarden` program on PATH."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def run_program():
    def run(*arguments):
        process = subprocess.run(["flowwarden", *map(str, arguments)], capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


@pytest.fixture(scope="session")
def read_program_csv(run_program):
    return lambda *arguments, **options: pd.read_csv(io.StringIO(run_program(*arguments)), **options)


@pytest.fixture(scope="session")
def captures(tmp_path_factory, run_program):
    """Three simulated networks, each with a port scan, a flood and a file of labels."""
    directory = tmp_path_factory.mktemp("captures")
    options = ["--networks", 3, "--devices", 3, "--hours", 1, "--attacks", "port-scan,flood-in"]
    run_program("simulate", "-o", directory, *options)
    return sorted(directory.glob("*.pcap"))


@pytest.fixture
def flows():
    """A table with overlapping classes, missing values, and a categorical and a boolean column that both matter."""
    rng, row_count = np.random.default_rng(0), 600
    label = rng.choice(["normal", "Flood", "scan"], row_count, p=[0.6, 0.25, 0.15])
    frame = pd.DataFrame(
        {
            "packets": rng.poisson(np.where(label == "Flood", 14, 8)),
            "Mean Gap": rng.normal(np.where(label == "scan", 1, 2), 0.6).round(3),
            "service": np.where((label == "scan") & (rng.random(row_count) < 0.7), "ssh", "http"),
            "is_answered": rng.random(row_count) < np.where(label == "normal", 0.9, 0.3),
            "label": label,
        }
    )
    frame.loc[::17, "Mean Gap"] = np.nan
    frame.loc[(label == "Flood") & (frame.index % 3 == 0), "service"] = None
    return frame


@pytest.fixture
def flows_file(flows, tmp_path):
    flows.to_csv(tmp_path / "flows.csv", index=False)
    return tmp_path / "flows.csv"


@pytest.fixture
def X(flows):
    return flows.drop(columns="label")


@pytest.fixture
def y(flows):
    return flows["label"]
