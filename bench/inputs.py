"""Seeded tables and captures with shapes that no code was tuned on. The captures contain only benign traffic."""

import gzip
import json
import shutil
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

START = 1_700_000_000


def generate_table(rows: int, columns: int = 40, classes: int = 5, categories: int = 12) -> Any:
    """Heavy-tailed counts, of which ten depend on the class, and one weakly informative categorical column."""
    rng = np.random.default_rng(1)
    labels = rng.integers(classes, size=rows)
    log_counts = rng.normal(3, 1, (rows, columns)).astype(np.float32)
    log_counts[:, :10] += rng.normal(0, 1, (classes, 10))[labels]
    frame = pd.DataFrame(np.exp(log_counts).astype(np.int32), columns=[f"count{n}" for n in range(columns)])
    levels = np.where(rng.random(rows) < 0.1, labels, rng.integers(categories, size=rows))
    names = np.array(["benign", *(f"attack{n}" for n in range(1, classes))])
    return frame.assign(service=np.char.add("s", levels.astype(str)), label=names[labels])


def write_table(frame: Any, path: Path) -> None:
    """Writes `frame` in the format of the extension of `path`."""
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".arff":
        types = {
            name: "numeric" if name.startswith("count") else "{" + ",".join(frame[name].unique()) + "}"
            for name in frame
        }
        declarations = "".join(f"@attribute {name} {kind}\n" for name, kind in types.items())
        path.write_text(f"@relation flows\n{declarations}@data\n" + frame.to_csv(header=False, index=False))
    else:
        compression = {"method": "gzip", "compresslevel": 1} if path.suffix == ".gz" else None
        frame.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",", compression=compression)


def write_capture(path: Path, flows: int, packets: int, ipv6: bool = False) -> None:
    """UDP exchanges of 250 devices, each with a few servers, at 2,000 packets a second. Up to 64 are concurrent."""
    index = np.arange(flows * packets)
    concurrency = min(flows, 64)
    flow = index // (concurrency * packets) * concurrency + index % concurrency
    is_reply = (index // concurrency % packets % 2 == 1)[:, None]
    network = bytes.fromhex("60000000002a1140" if ipv6 else "4500003e0000000040110000")
    addresses = [
        bytes.fromhex(address)
        for address in (["fd00" + "00" * 14, "20010db8" + "00" * 12] if ipv6 else ["c0a80100", "cb007100"])
    ]
    host, server = (np.tile(np.frombuffer(address, np.uint8), (len(index), 1)) for address in addresses)
    host[:, -1], server[:, -1] = 2 + flow % 250, 1 + flow % 250 % 40 + flow // 250 % 3
    ports = [(1024 + flow // 250 % 60_000).astype(">u2"), np.full(len(index), 443, ">u2")]
    host_port, server_port = (port.view(np.uint8).reshape(-1, 2) for port in ports)
    link = bytes.fromhex("020000000001020000000002" + ("86dd" if ipv6 else "0800"))
    endpoints = np.where(
        is_reply, np.hstack([server, host, server_port, host_port]), np.hstack([host, server, host_port, server_port])
    )
    rest = struct.pack(">HH", 42, 0) + bytes(34)
    size = len(link + network + rest) + endpoints.shape[1]
    header = np.column_stack([START + index // 2000, index % 2000 * 500, *[np.full(len(index), size)] * 2])
    prefix, suffix = (np.tile(np.frombuffer(part, np.uint8), (len(index), 1)) for part in (link + network, rest))
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        np.hstack([header.astype("<u4").view(np.uint8), prefix, endpoints, suffix]).tofile(file)


def convert_to_pcapng(capture: Path, path: Path) -> None:
    data, offset = capture.read_bytes(), 24
    blocks = [
        struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28),
        struct.pack("<IIHHII", 1, 20, 1, 0, 0, 20),
    ]
    while offset < len(data):
        seconds, micros, captured_length, size = struct.unpack_from("<IIII", data, offset)
        time, length = divmod(seconds * 10**6 + micros, 2**32), 32 + captured_length + -captured_length % 4
        body = data[offset + 16 : offset + 16 + captured_length] + bytes(-captured_length % 4)
        blocks.append(struct.pack("<7I", 6, length, 0, *time, captured_length, size) + body + struct.pack("<I", length))
        offset += 16 + captured_length
    path.write_bytes(b"".join(blocks))


def convert_to_gzip(capture: Path, path: Path) -> None:
    with capture.open("rb") as plain, gzip.open(path, "wb", 1) as compressed:
        shutil.copyfileobj(plain, compressed)


def convert_to_eve(json_log: Path, path: Path) -> None:
    """Converts Zeek JSON rows to Suricata flow events."""
    with path.open("w") as out:
        for row in map(json.loads, json_log.read_text().splitlines()):
            start, end = (
                f"{np.datetime64(int(t * 1e6), 'us')}+0000" for t in (row["ts"], row["ts"] + row.get("duration", 0))
            )
            flow = {"start": start, "end": end, "state": "closed"}
            for side, name in [("orig", "toserver"), ("resp", "toclient")]:
                flow |= {f"pkts_{name}": row.get(f"{side}_pkts", 0), f"bytes_{name}": row.get(f"{side}_ip_bytes", 0)}
            endpoint_columns = {
                "src_ip": "id.orig_h",
                "src_port": "id.orig_p",
                "dest_ip": "id.resp_h",
                "dest_port": "id.resp_p",
            }
            event = {"timestamp": end, "event_type": "flow", "proto": row["proto"].upper(), "flow": flow}
            print(json.dumps(event | {key: row[column] for key, column in endpoint_columns.items()}), file=out)
