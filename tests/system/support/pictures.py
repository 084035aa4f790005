"""Writes image files by hand: those that Pillow cannot write, and any where there is no Pillow."""

import gzip
import random
import struct
import zlib


def png(width, height, rows, depth=8, colour=2, interlaced=False):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4, "big")
        )

    header = struct.pack(">2I5B", width, height, depth, colour, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def bmp(width, height, depth, pixels, encoding=0, table=b"", os2=False):
    """`table` is the palette or the masks."""
    if os2:
        header = struct.pack("<I4H", 12, width, height, 1, depth)
    else:
        header = struct.pack("<I2i2H6I", 40, width, height, 1, depth, encoding, 0, 0, 0, 0, 0)
    start = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<3I", start + len(pixels), 0, start) + header + table + pixels


def write_cifar(folder, train, test):
    """That many images of noise in CIFAR-10's binary files."""
    chance = random.Random(1)
    counts = {f"data_batch_{number}": train // 5 for number in range(1, 6)} | {"test_batch": test}
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in counts.items():
        records = (bytes([chance.randrange(10)]) + chance.randbytes(3072) for _ in range(count))
        (folder / f"{name}.bin").write_bytes(b"".join(records))


def write_fashion_as_cifar(folder, source, train, test):
    """Real pictures in CIFAR-10's binary files: padded, and tinted so that the planes differ."""
    tints = [bytes(round(level * share) for level in range(256)) for share in (1, 0.8, 0.6)]

    def records(split, count):
        images = gzip.decompress((source / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((source / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for index in range(count):
            rows = (images[at : at + 28] for at in range(784 * index, 784 * (index + 1), 28))
            grey = b"".join(row.center(32, b"\0") for row in rows).center(1024, b"\0")
            yield labels[index : index + 1] + b"".join(grey.translate(tint) for tint in tints)

    folder.mkdir(parents=True)
    training = list(records("train", train))
    for number in range(5):
        (folder / f"data_batch_{number + 1}.bin").write_bytes(b"".join(training[number::5]))
    (folder / "test_batch.bin").write_bytes(b"".join(records("t10k", test)))


def write_folder(root, train, test, classes=("blue", "green", "red")):
    """That many PNG files in each class: noise of many sizes, tinted with the class's colour."""
    chance = random.Random(1)
    for part, count in (("train", train), ("val", test)):
        for label, name in enumerate(classes):
            (root / part / name).mkdir(parents=True)
            for number in range(count):
                width, height = chance.randint(12, 40), chance.randint(12, 40)
                rows = [bytearray(chance.randbytes(3 * width)) for _ in range(height)]
                for row in rows:
                    row[2 - label :: 3] = b"\xff" * width
                (root / part / name / f"{number:03}.png").write_bytes(png(width, height, rows))
