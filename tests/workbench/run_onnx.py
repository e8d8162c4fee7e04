"""Runs an exported model in ONNX Runtime on a CSV file, and prints what `predict --probabilities` would.

python run_onnx.py MODEL.onnx ROWS.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
rows = list(csv.DictReader(Path(sys.argv[2]).read_text().splitlines()))
feed = {
    column.name: np.array([[row[column.name]] for row in rows], object)
    if column.type == "tensor(string)"
    else np.array([[float(row[column.name] or "nan")] for row in rows], np.float32)
    for column in session.get_inputs()
}
for prediction, attack, probabilities in zip(*session.run(None, feed), strict=True):
    print(prediction, attack, *probabilities, sep=",")
