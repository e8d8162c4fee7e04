"""Feed a live sensor 60 days of a network with host churn, and print its memory week by week.

usage: churn.py BINARY

Each day 30 resident devices and 25 new visitors make 40,000 connections, half of them to hosts never seen before.
"""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

DAYS, ROWS_PER_DAY, PORT = 60, 40_000, 19_464
COLUMNS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state history"
COUNTER_COLUMNS = "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"


def generate_day(day: int, rng: random.Random) -> str:
    hosts = [f"10.0.0.{n}" for n in range(2, 32)] + [f"10.1.{day}.{n}" for n in range(2, 27)]
    rows = []
    for n in range(ROWS_PER_DAY):
        host = rng.randrange(len(hosts))
        peer_id = rng.getrandbits(24) if host >= 27 else 3 * host + rng.randrange(3)
        peer, sent = (
            f"{20 + peer_id % 60}.{peer_id >> 16}.{peer_id >> 8 & 255}.{peer_id & 255}",
            rng.randrange(500, 3000),
        )
        timestamp = 1_700_000_000 + 86_400 * (day + n / ROWS_PER_DAY)
        counters = f"{sent} 5000 SF ShADadFf 10 {sent + 520} 10 5520"
        rows.append(f"{timestamp:.3f} {hosts[host]} 40000 {peer} 443 tcp ssl 1.2 {counters}\n")
    return "".join(rows).replace(" ", "\t")


def get_flow_count() -> int:
    with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/metrics") as response:
        return sum(map(int, re.findall(r"\nflowwarden_flows_total (\d+)", response.read().decode())))


def main(binary: str) -> None:
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as directory:
        log, settings = Path(directory, "conn.log"), Path(directory, "sensor.toml")
        log.write_text(f"{COLUMNS} {COUNTER_COLUMNS}\n".replace(" ", "\t"))
        settings.write_text(f"metrics.listen = '127.0.0.1:{PORT}'")
        command = [binary, "detect", "--follow", str(log), "--config", str(settings)]
        environment = {**os.environ, "XDG_STATE_HOME": directory}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as sensor:
            try:
                for day in range(DAYS):
                    with log.open("a") as file:
                        file.write(generate_day(day, rng))
                    if day % 7 == 6 or day == DAYS - 1:
                        while get_flow_count() < (day + 1) * ROWS_PER_DAY:
                            time.sleep(0.2)
                        resident_kilobytes = re.findall(
                            r"VmRSS:\s+(\d+)", Path(f"/proc/{sensor.pid}/status").read_text()
                        )[0]
                        print(f"day {day + 1}: {int(resident_kilobytes) * 1024 / 1e6:.1f} MB")
            finally:
                sensor.send_signal(signal.SIGTERM)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
