"""A plain distributed program in miniature, which starts at once: rank 0 serves MASTER_PORT, the
others connect, and like a collective each fails when it loses a peer.

In the folder that is its argument, it writes PID.json once all have met, and obeys PID.order, or
else all.order: "exit CODE", "raise", "finish", or "quiet".
"""

import json
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
store = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def leave(number, _):
    (folder / f"{os.getpid()}.signal").write_text(signal.Signals(number).name)
    while (folder / "slow-to-stop").exists():
        time.sleep(0.01)
    os._exit(1)


def meet():
    if rank == 0:
        server = socket.create_server(store)
        return [server.accept()[0] for _ in range(world - 1)]
    while True:
        try:
            return [socket.create_connection(store)]
        except ConnectionRefusedError:
            time.sleep(0.01)


def fail_slowly():
    """As Python with torch does: the error file, the sockets, and much later the process."""
    error = {"message": {"message": "ValueError: no luck\nmore", "extraInfo": {}}}
    Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps(error))
    for peer in peers:
        peer.close()
    while True:
        signal.pause()


def read_order():
    paths = [folder / f"{name}.order" for name in (os.getpid(), "all")]
    return next((path.read_text() for path in paths if path.exists()), "")


for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
    signal.signal(number, leave)
peers = meet()
draft = folder / f"{os.getpid()}.draft"
draft.write_text(json.dumps(dict(os.environ)))
draft.replace(draft.with_suffix(".json"))
while (order := read_order()) != "finish":
    if order.startswith("exit"):
        os._exit(int(order.split()[1]))
    if order == "raise":
        fail_slowly()
    if rank == 0 and order != "quiet" and "PLAIN_TALKS" in os.environ:
        print("at work")
    for peer in select.select(peers, [], [], 0.01)[0]:
        if not peer.recv(1):
            sys.exit("lost a peer")
        peers.remove(peer)
for peer in peers:
    peer.send(b".")
