"""Times flowwarden's networks against Keras, PyTorch and ONNX Runtime, and prints Markdown tables.

    python bench/networks.py --threads 1 cnn-mlp mlp

All run interleaved on the same cores, with the same layers, batch size and random rows. Each time is the median over
the rounds, in milliseconds per call. Keras gets the faster of its graph and XLA modes, PyTorch its fused optimizers.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from networks_peers import ROOT, Settings, build_keras_model, build_torch_model, load_learner

# Input count, class count and batch size, as in each network's paper.
NETWORK_SHAPES = {
    "cnn-mlp": (119, 2, 128),
    "rt-cnn1": (48, 12, 64),
    "dnn": (119, 2, 128),
    "mlp": (52, 12, 32),
    "hourglass": (25, 5, 128),
    "neural-forest": (10, 5, 128),
    "cnn-lstm": (119, 5, 128),
    "transformer": (119, 5, 128),
}
ROUNDS, ROUND_SECONDS, BATCHES, INFERENCE_ROWS = 5, 0.2, 16, 1024

# Makes the given number of calls, and returns the mean seconds per call.
Timer = Callable[[int], float]


def make_call_timer(call: Callable[..., object], batches: list[tuple[Any, ...]]) -> Timer:
    batch_cycle = itertools.cycle(batches)

    def run(calls: int) -> float:
        start_time = time.perf_counter()
        for _ in range(calls):
            call(*next(batch_cycle))
        return (time.perf_counter() - start_time) / calls

    return run


def run_interleaved(timers: list[Timer]) -> list[float]:
    for run in timers:
        run(3)
    calls = [max(2, int(ROUND_SECONDS / run(2))) for run in timers]
    rounds: list[list[float]] = []
    for _ in range(ROUNDS):
        rounds.append([])
        for run, count in zip(timers, calls, strict=True):
            # The previous framework's threads busy-wait briefly after its last call.
            time.sleep(0.05)
            run(count // 2)
            rounds[-1].append(run(count))
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]


def time_flowwarden(process: subprocess.Popen[str], job: str, calls: int) -> float:
    assert process.stdin and process.stdout
    print(job, calls, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def make_keras_timer(settings: Settings, batches: list[tuple[Any, Any]], classes: int, xla: bool) -> Timer:
    import tensorflow as tf

    step = tf.function(build_keras_model(settings, batches[0][0].shape[1], classes).train_step, jit_compile=xla)
    return make_call_timer(step, [((tf.constant(rows), tf.constant(labels)),) for rows, labels in batches])


def make_torch_timer(settings: Settings, batches: list[tuple[Any, Any]], classes: int, bf16: bool) -> Timer:
    import torch
    from torch_network import cross_entropy

    network, optimizer = build_torch_model(settings, batches[0][0].shape[1], classes)
    weights = torch.ones(settings["batch"])

    def step(rows: Any, labels: Any) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = network(rows)
        torch.autograd.backward(cross_entropy(logits.float(), labels, weights))
        optimizer.step()

    return make_call_timer(step, [(torch.from_numpy(rows), torch.from_numpy(labels)) for rows, labels in batches])


def make_onnx_timer(settings: Settings, inputs: int, classes: int, rows: int, threads: int, int8: str = "") -> Timer:
    """In f32, or with `int8` quantized by ONNX Runtime itself: `dynamic`, or static as `QDQ` or `QOperator`."""
    import onnxruntime
    import torch
    from onnxruntime import quantization

    activation = torch.nn.Sigmoid() if classes == 2 else torch.nn.Softmax(1)
    network = torch.nn.Sequential(build_torch_model(settings, inputs, classes)[0], activation).eval()
    feeds = [{"rows": torch.rand(rows, inputs).numpy()} for _ in range(BATCHES)]
    with tempfile.TemporaryDirectory() as directory:
        file = f"{directory}/network.onnx"
        torch.onnx.export(network, (torch.rand(rows, inputs),), file, input_names=["rows"], dynamo=False)
        if int8:
            quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
        if int8 == "dynamic":
            quantization.quantize_dynamic(file, file)
        elif int8:
            reader = SimpleNamespace(get_next=partial(next, iter(feeds[:1]), None))
            quant_format, unsigned = quantization.QuantFormat[int8], quantization.QuantType.QUInt8
            quantization.quantize_static(file, file, reader, quant_format, per_channel=True, activation_type=unsigned)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, options)
    return make_call_timer(session.run, [(None, feed) for feed in feeds])


def measure_network(name: str, threads: int, binary: str, jobs: list[str]) -> dict[str, str]:
    """One row of each job's table."""
    inputs, classes, batch = NETWORK_SHAPES[name]
    settings = load_learner(name, "binary" if classes == 2 else "multiclass") | {"batch": batch}
    rng, rows = np.random.default_rng(0), {}
    batches = [(rng.random((batch, inputs), np.float32), rng.integers(classes, size=batch)) for _ in range(BATCHES)]
    with subprocess.Popen(binary, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(json.dumps({"settings": settings, "inputs": inputs, "classes": classes}), file=process.stdin, flush=True)
        if "train" in jobs:
            peers = [
                make(settings, batches, classes, is_enabled)
                for make in (make_keras_timer, make_torch_timer)
                for is_enabled in (False, True)
            ]
            own_time, graph, xla, f32, bf16 = run_interleaved([partial(time_flowwarden, process, "train"), *peers])
            times = " | ".join(f"{milliseconds:.3g}" for milliseconds in (own_time, min(graph, xla), f32, bf16))
            rows["train"] = f"{times} | {min(graph, xla, f32) / own_time:.2f} | {bf16 / own_time:.2f}"
        if "predict" in jobs:
            cells = []
            for count in (INFERENCE_ROWS, 1):
                peer = make_onnx_timer(settings, inputs, classes, count, threads)
                own_time, onnx = run_interleaved([partial(time_flowwarden, process, f"predict {count}"), peer])
                cells.append(f"{own_time:.3g} | {onnx:.3g} | {onnx / own_time:.2f}")
            rows["predict"] = " | ".join(cells)
        if "int8" in jobs and name == "cnn-mlp":
            peers = [
                make_onnx_timer(settings, inputs, classes, INFERENCE_ROWS, threads, quantization_mode)
                for quantization_mode in ("", "QDQ", "QOperator", "dynamic")
            ]
            own_time, f32, *int8 = run_interleaved(
                [partial(time_flowwarden, process, f"int8 {INFERENCE_ROWS}"), *peers]
            )
            rows["int8"] = (
                f"{own_time:.3g} | {f32:.3g} | {f32 / own_time:.2f} | {min(int8):.3g} | {min(int8) / own_time:.2f}"
            )
    return rows


def limit_threads(thread_count: int) -> None:
    """Pins this process and its children to `thread_count` cores. Call it before a framework is imported."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:thread_count])
    for name in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ[name] = str(thread_count)
    warnings.simplefilter("ignore")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORK_SHAPES), help=", ".join(NETWORK_SHAPES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", choices=["train", "predict", "int8"])
    parser.add_argument("--binary", help="the built `timing` example of flowwarden-nn; by default cargo builds it")
    options = parser.parse_args()
    if not options.binary:
        subprocess.run("cargo build --release -p flowwarden-nn --example timing".split(), cwd=ROOT, check=True)
    binary = options.binary or str(ROOT / "target/release/examples/timing")

    limit_threads(options.threads)
    headers = {
        "train": "flowwarden | Keras | PyTorch | PyTorch, bf16 | Speed-up, f32 | Speed-up, bf16",
        "predict": f"{INFERENCE_ROWS} rows | ONNX Runtime | Speed-up | One row | ONNX Runtime | Speed-up",
        "int8": f"{INFERENCE_ROWS} rows, int8 | ONNX Runtime, f32 | Speed-up | ONNX Runtime, int8 | Speed-up",
    }
    jobs = [options.only] if options.only else list(headers)
    results = {name: measure_network(name, options.threads, binary, jobs) for name in options.networks}
    for job in jobs:
        print(f"\n| Network | Cores | {headers[job]} |\n{'|---' * (headers[job].count('|') + 3)}|")
        for name, rows in results.items():
            if job in rows:
                print(f"| {name} | {options.threads} | {rows[job]} |")


if __name__ == "__main__":
    main()
