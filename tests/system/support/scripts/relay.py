"""Usage: relay.py PORT MARK FOLDER

Stands in the way of a test host's calls, which nftables sends to PORT unless they carry MARK.
Each direction of each connection is recorded in FOLDER/N.wire. If FOLDER/flip holds two sizes, the
next piece with a size between them has its last byte changed, and the file is removed.
"""

import contextlib
import itertools
import socket
import struct
import sys
import threading
from pathlib import Path

SO_ORIGINAL_DST = 80
PORT, MARK, FOLDER = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
NUMBERS = itertools.count()


def is_to_be_flipped(piece):
    try:
        least, most = map(int, (FOLDER / "flip").read_text().split())
        if not least <= len(piece) <= most:
            return False
        (FOLDER / "flip").unlink()
    except FileNotFoundError:
        return False
    return True


def carry(source, sink):
    with (FOLDER / f"{next(NUMBERS)}.wire").open("wb", 0) as wire, contextlib.suppress(OSError):
        while piece := bytearray(source.recv(1 << 16)):
            wire.write(piece)
            piece[-1] ^= is_to_be_flipped(piece)
            sink.sendall(piece)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def serve(caller):
    with caller, socket.socket() as callee, contextlib.suppress(ConnectionError):
        port, host = struct.unpack(
            "!2xH4s8x", caller.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)
        )
        callee.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
        callee.connect((socket.inet_ntoa(host), port))
        for end in (caller, callee):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=carry, args=(callee, caller))
        back.start()
        carry(caller, callee)
        back.join()


with socket.create_server(("127.0.0.1", PORT)) as server:
    print("listening", flush=True)
    while True:
        threading.Thread(target=serve, args=(server.accept()[0],)).start()
