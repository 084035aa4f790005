"""How long it takes to list an image folder of ImageNet's size, and in how much memory.

Usage: listing.py [FOLDER]. The folder is made there, or among the temporary files, and removed.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/system/support"))
from harness import BIN
from pictures import png

CLASSES, FILES, RUNS = 1000, {"train": 1300, "val": 50}, 5
LIMIT_S, LIMIT_MB = 10, 200


def write_folder(root):
    """With ImageNet's names. A class's files are hard links, which a listing cannot tell."""
    for label in range(CLASSES):
        name, image = f"n{1440764 + label:08}", root / "image"
        image.write_bytes(png(1, 1, [bytes(3)]))
        for part, count in FILES.items():
            (root / part / name).mkdir(parents=True)
            for number in range(count):
                os.link(image, f"{root}/{part}/{name}/{name}_{10000 + 7 * number}.JPEG")
        image.unlink()


def measure(*command):
    """The seconds and the peak resident megabytes of a whole process."""
    start = time.monotonic()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=quiet)
    _, status, usage = os.wait4(pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def main():
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as folder:
        root = Path(folder)
        write_folder(root)
        resize = [{"op": "resize", "size": [32, 32]}]
        data = {"path": ".", "train_transforms": resize, "test_transforms": resize}
        job = root / "job.json"
        job.write_text(json.dumps({"model": {"name": "convnet"}, "data": data}))
        commands = {
            "the listing": [BIN / "elastic-train", job, "--check", "--device", "cpu"],
            "with every file's size": [BIN.parent / "tests/samples", job, "train", "0"],
        }
        runs = {name: [measure(*words) for _ in range(RUNS)] for name, words in commands.items()}
    print(f"{CLASSES * sum(FILES.values()):,} files; load average {os.getloadavg()[0]:.1f}")
    for name, measured in runs.items():
        seconds, megabytes = zip(*measured, strict=True)
        median = statistics.median(seconds)
        print(
            f"{name}: {median:.2f} s (median of {RUNS}; {min(seconds):.2f} to {max(seconds):.2f})"
        )
        print(f"{max(megabytes):.0f} MB at the peak")
        if median > LIMIT_S or max(megabytes) > LIMIT_MB:
            sys.exit(f"that is beyond {LIMIT_S} s or {LIMIT_MB} MB")


main()
