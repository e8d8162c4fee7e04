"""The GIL, signals and `fork`, in a separate process."""

import subprocess
import sys

# A fit that holds the GIL or ignores the signal runs until the timeout.
SCRIPT = """
import os, signal, sys, threading, time
import numpy as np
import flowwarden

def interrupt_fit():
    main_thread, previous = threading.main_thread().ident, None
    while True:
        time.sleep(0.2)
        frame = sys._current_frames()[main_thread]
        current = (frame.f_code.co_name, frame.f_lasti)
        if current == previous and current[0] == "fit":
            return os.kill(os.getpid(), signal.SIGINT)
        previous = current

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, y = rng.random((20_000, 50), np.float32), rng.integers(2, size=20_000)
model = flowwarden.Classifier(settings={"learner.rounds": 100_000, "learner.depth": 12, "learner.rate": 1e-6})
threading.Thread(target=interrupt_fit, daemon=True).start()
try:
    model.fit(X, y)
except KeyboardInterrupt:
    print("interrupted; fitted:", hasattr(model, "classes_"))

X, y = X[:500], y[:500]
print("parent:", flowwarden.Classifier("tree").fit(X, y).score(X, y) > 0.9)
if os.fork() == 0:
    signal.alarm(100)
    print("child:", flowwarden.Classifier("tree").fit(X, y).score(X, y) > 0.9)
    os._exit(0)
os.wait()
"""


def test_fit_releases_the_gil_stops_on_sigint_and_works_after_fork():
    process = subprocess.run([sys.executable, "-uc", SCRIPT], capture_output=True, text=True, timeout=120)
    expected = ["interrupted; fitted: False", "parent: True", "child: True"]
    assert process.stdout.splitlines() == expected, process.stderr
