"""Ways to interrupt a save and to spoil its files."""

import ctypes

from harness import checkpoints, processes_naming, wait_for

STAGES = ["save-writing", "save-written", "save-publishing", "save-pruning"]


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def hashed(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash
    value = function(data, ctypes.c_size_t(len(data)))
    return b"%016x%016x" % (value.high, value.low)


def mark_as_other_lmdb(shard):
    """Changes the version of its format, and makes the manifest beside it vouch for that."""
    before = shard.read_bytes()
    after = before[:20] + b"\3" + before[21:]
    shard.write_bytes(after)
    manifest = shard.with_name("manifest.json")
    text = manifest.read_bytes().replace(hashed(before), hashed(after))
    covered = text[: text.rindex(b'": "') + 4]
    manifest.write_bytes(covered + hashed(covered) + b'"\n}\n')


def steps_on_disk(work):
    return [int(folder.name.split("-")[1]) for folder in checkpoints(work)]


def leftovers(work):
    return list(work.glob("checkpoints/.partial-*"))


def kill_all_at(toy, nodes, stage, victims, workers_in):
    """Lets a held job run until a victim's saver reaches `stage`, and then kills every node."""
    for node in nodes:
        node.wait_event("step")
    orders = [node.arm(f"{stage} hang") for node in victims]
    toy.release()
    wait_for(lambda: not all(order.exists() for order in orders), stage)
    for node in nodes:
        node.kill()
    wait_for(lambda: not processes_naming(workers_in), "the workers to end")
