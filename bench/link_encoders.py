"""Converters of an Ethernet frame to each other encapsulation that `detect` reads."""

import struct
from collections.abc import Callable

RADIOTAP = bytes.fromhex("0000080000000000")


def encode_wifi(frame: bytes) -> bytes:
    """A data frame to the access point."""
    return b"\x08\x01\0\0" + bytes(6) + frame[6:12] + frame[:6] + bytes.fromhex("0000aaaa03000000") + frame[12:]


def encode_in_udp(port: int, payload: bytes) -> bytes:
    network = struct.pack(">BBHIBBH8B", 0x45, 0, 28 + len(payload), 0, 64, 17, 0, 10, 0, 0, 1, 10, 0, 0, 2)
    return bytes(12) + b"\x08\0" + network + struct.pack(">4H", 50_000, port, 8 + len(payload), 0) + payload


# The link type and the converter of each encapsulation.
ENCODERS: dict[str, tuple[int, Callable[[bytes], bytes]]] = {
    "tzsp": (1, lambda frame: encode_in_udp(37_008, b"\x01\0\0\x01\x01" + frame)),
    "aruba": (1, lambda frame: encode_in_udp(7932, bytes(12) + frame)),
    "aruba-radiotap": (1, lambda frame: encode_in_udp(5555, RADIOTAP + encode_wifi(frame))),
    "nflog": (239, lambda frame: struct.pack("<I2H2s2x2H", 2, 8, 1, frame[12:14], len(frame) - 10, 9) + frame[14:]),
    "pflog": (117, lambda frame: b"\x3d\x02".ljust(64, b"\0") + frame[14:]),
    "ppp": (9, lambda frame: b"\xff\x03" + (b"\0\x21" if frame[12:14] == b"\x08\0" else b"\xc0\x21") + frame[14:]),
    "pktap": (258, lambda frame: struct.pack("<3I96x", 108, 1, 1) + frame),
    "radiotap": (127, lambda frame: RADIOTAP + encode_wifi(frame)),
    "dsa": (284, lambda frame: frame[:12] + b"\xc0\x08\0\x01" + frame[12:]),
    "ttag": (1, lambda frame: frame[:12] + b"\x89\x88" + bytes(6) + frame[12:]),
}
