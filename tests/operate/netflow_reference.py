"""Print the netflow-v3 rows of a capture as JSON lines, computed from tshark's fields.

usage: netflow_reference.py CAPTURE
"""

import json
import statistics
import subprocess
import sys
from itertools import pairwise

IDLE_TIMEOUT, ACTIVE_TIMEOUT = 60_000_000, 120_000_000
FIELDS = """frame.time_epoch frame.protocols ip.src ip.dst ip.proto ip.len ip.ttl icmp.type icmp.code
tcp.srcport tcp.dstport tcp.flags tcp.len tcp.window_size_value tcp.analysis.retransmission tcp.analysis.keep_alive
udp.srcport udp.dstport ftp.response.code dns.id dns.qry.type dns.resp.type dns.resp.ttl dns.count.answers""".split()
NDPI_NUMBERS = {"dns": 5, "mdns": 8, "ntp": 9, "ssdp": 12, "dhcp": 18, "http": 7, "tls": 91, "ssh": 92, "ftp": 1}
HISTOGRAM = {"UP_TO_128": 0, "128_TO_256": 128, "256_TO_512": 256, "512_TO_1024": 512, "1024_TO_1514": 1024}


def read_packets(capture):
    command = ["tshark", "-r", capture, "-Y", "ip", "-T", "fields", *(f"-e{field}" for field in FIELDS)]
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        lists = {field: cell.split(",") for field, cell in zip(FIELDS, line.split("\t"), strict=True)}
        packet = {field: values[0] for field, values in lists.items()}
        seconds, fraction = packet["frame.time_epoch"].split(".")
        transport = {"6": "tcp", "17": "udp"}.get(packet["ip.proto"])
        for end in ("src", "dst"):
            packet[end] = (packet[f"ip.{end}"], int(packet[f"{transport}.{end}port"]) if transport else 0)
        answers = list(zip(lists["dns.resp.type"], lists["dns.resp.ttl"], strict=False))
        packet["ttls"] = [ttl for kind, ttl in answers[: int(packet["dns.count.answers"] or 0)] if kind == "1"]
        yield packet | {"time": int(seconds + fraction[:6]), "length": int(packet["ip.len"])}


def split_flows(packets):
    flows, current = [], {}
    for packet in packets:
        key = (packet["ip.proto"], *sorted([packet["src"], packet["dst"]]))
        flow, time = current.get(key), packet["time"]
        if not flow or time - flow[-1]["time"] > IDLE_TIMEOUT or time - flow[0]["time"] > ACTIVE_TIMEOUT:
            flows.append(flow := [])
            current[key] = flow
        flow.append(packet)
    return flows


def collect_numbers(packets, field):
    return [int(packet[field], 0) for packet in packets if packet[field]]


def combine_flags(packets):
    return sum(bit for bit in (1 << n for n in range(8)) if any(f & bit for f in collect_numbers(packets, "tcp.flags")))


def describe_direction(packets, short_name, long_name):
    gaps = [second["time"] - first["time"] for first, second in pairwise(packets)] or [0]
    size, milliseconds = sum(packet["length"] for packet in packets), sum(gaps) // 1000
    repeated = [
        packet["length"]
        for packet in packets
        if (packet["tcp.analysis.retransmission"] or packet["tcp.analysis.keep_alive"]) and packet["tcp.len"] != "0"
    ]
    return {
        f"{short_name}_BYTES": size,
        f"{short_name}_PKTS": len(packets),
        f"DURATION_{short_name}": milliseconds,
        f"RETRANSMITTED_{short_name}_BYTES": sum(repeated),
        f"RETRANSMITTED_{short_name}_PKTS": len(repeated),
        f"TCP_WIN_MAX_{short_name}": max(collect_numbers(packets, "tcp.window_size_value"), default=0),
        f"{long_name}_SECOND_BYTES": size / max(milliseconds / 1000, 1),
        f"{long_name}_AVG_THROUGHPUT": 8000 * size // max(milliseconds, 1),
        f"{long_name}_IAT_MIN": min(gaps) // 1000,
        f"{long_name}_IAT_MAX": max(gaps) // 1000,
        f"{long_name}_IAT_AVG": statistics.mean(gaps) // 1000,
        f"{long_name}_IAT_STDDEV": statistics.stdev(gaps) // 1000 if len(gaps) > 1 else 0,
    }


def describe_flow(flow):
    first, last = flow[0], flow[-1]
    inbound, outbound = (
        [packet for packet in flow if (packet["src"] == first["src"]) == side] for side in (True, False)
    )
    lengths, ttls = [packet["length"] for packet in flow], collect_numbers(inbound, "ip.ttl")
    is_icmp = first["ip.proto"] == "1"
    icmp_type, icmp_code = (int(last["icmp.type"]), int(last["icmp.code"])) if is_icmp else (0, 0)
    payloads = [] if is_icmp else flow
    question = next((packet for packet in payloads if packet["dns.qry.type"]), None)
    row = {
        "FLOW_START_MILLISECONDS": first["time"] // 1000,
        "FLOW_END_MILLISECONDS": last["time"] // 1000,
        "IPV4_SRC_ADDR": first["src"][0],
        "L4_SRC_PORT": first["src"][1],
        "IPV4_DST_ADDR": first["dst"][0],
        "L4_DST_PORT": first["dst"][1],
        "PROTOCOL": int(first["ip.proto"]),
        "TCP_FLAGS": combine_flags(payloads),
        "CLIENT_TCP_FLAGS": 0 if is_icmp else combine_flags(inbound),
        "SERVER_TCP_FLAGS": 0 if is_icmp else combine_flags(outbound),
        "FLOW_DURATION_MILLISECONDS": (last["time"] - first["time"]) // 1000,
        "MIN_TTL": min(ttls),
        "MAX_TTL": max(ttls),
        "LONGEST_FLOW_PKT": max(lengths),
        "SHORTEST_FLOW_PKT": min(lengths),
        "MIN_IP_PKT_LEN": min(lengths),
        "MAX_IP_PKT_LEN": max(lengths),
        "ICMP_TYPE": 256 * icmp_type + icmp_code,
        "ICMP_IPV4_TYPE": icmp_type,
        "DNS_QUERY_TYPE": int(question["dns.qry.type"]) if question else 0,
        "DNS_TTL_ANSWER": next((int(ttl) for packet in payloads for ttl in packet["ttls"]), 0),
        "FTP_COMMAND_RET_CODE": [0, *collect_numbers(payloads, "ftp.response.code")][-1],
    }
    if question:
        row["DNS_QUERY_ID"] = int(question["dns.id"], 0)
    # The protocol number is compared only where tshark recognizes a payload.
    layers = (layer for packet in payloads for layer in packet["frame.protocols"].split(":"))
    if number := next((NDPI_NUMBERS[layer] for layer in layers if layer in NDPI_NUMBERS), None):
        row["L7_PROTO"] = number
    for (name, low), high in zip(HISTOGRAM.items(), [128, 256, 512, 1024, 1514], strict=True):
        row[f"NUM_PKTS_{name}_BYTES"] = sum(low < length <= high for length in lengths)
    return row | describe_direction(inbound, "IN", "SRC_TO_DST") | describe_direction(outbound, "OUT", "DST_TO_SRC")


if __name__ == "__main__":
    for packets_of_flow in split_flows(read_packets(sys.argv[1])):
        print(json.dumps(describe_flow(packets_of_flow)))
