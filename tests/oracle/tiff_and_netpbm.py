"""Usage: tiff_and_netpbm.py SAMPLES_PROGRAM FOLDER

Writes TIFF and Netpbm files of many kinds into FOLDER, and prints for each by how many levels of
255 the program's pixels differ from Pillow's.
"""

import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT, WIDTH, SIDE = 19, 21, 23
chance = np.random.default_rng(1)


def noise(channels, bits=8):
    return chance.integers(0, 1 << bits, (HEIGHT, WIDTH, channels), np.uint16)


def packed(block, bits, order):
    if bits == 16:
        return block.astype(order + "u2").tobytes()
    each_bit = block.reshape(len(block), -1, 1) >> np.arange(bits - 1, -1, -1) & 1
    return np.packbits(each_bit.reshape(len(block), -1), axis=1).tobytes()


def tiff(pixels, photometric, bits=8, order="<", planar=False, tiled=False, more=None):
    """What Pillow cannot write. Deflated, in strips of 7 rows or in tiles of 16x16."""
    height, width, channels = pixels.shape
    down, across = (16, 16) if tiled else (7, width)
    if tiled:
        pixels = np.pad(pixels, [(0, -height % down), (0, -width % across), (0, 0)])
    blocks = [
        zlib.compress(packed(plane[top : top + down, left : left + across], bits, order))
        for plane in (np.dsplit(pixels, channels) if planar else [pixels])
        for top in range(0, height, down)
        for left in range(0, width, across)
    ]
    sizes = [len(block) for block in blocks]
    starts = [8 + sum(sizes[:number]) for number in range(len(sizes))]
    tags = {256: [width], 257: [height], 258: [bits] * channels, 259: [8], 262: [photometric]}
    tags |= {277: [channels], 284: [1 + planar]} | (more or {})
    if tiled:
        tags |= {322: [across], 323: [down], 324: starts, 325: sizes}
    else:
        tags |= {273: starts, 278: [down], 279: sizes}
    body, directory = b"".join(blocks), struct.pack(order + "H", len(tags))
    for tag, values in sorted(tags.items()):
        value = struct.pack(f"{order}{len(values)}H", *values).ljust(4, b"\0")
        if len(value) > 4:
            body, value = body + value, struct.pack(order + "I", 8 + len(body))
        directory += struct.pack(order + "HHI", tag, 3, len(values)) + value
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return header + body + directory + bytes(4)


def netpbm(kind, pixels, white):
    header = f"P{kind}\r\n# a comment\r\n{WIDTH}\t{HEIGHT} {white or '# another'}\n".encode()
    if kind <= 3:
        return header + ("" if kind == 1 else " ").join(map(str, pixels.flat)).encode() + b"\n"
    return header + packed(pixels, 16 if white > 255 else 8, ">")


def save_with_pillow(folder):
    image = Image.fromarray(noise(4).astype(np.uint8))
    saved = {f"{mode}.tif": (mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")}
    saved |= {f"turned-{way}.tif": ("RGB", {"tiffinfo": {274: way}}) for way in range(1, 9)}
    for mode, compressions in {
        "RGB": ("tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg"),
        "YCbCr": ("tiff_lzw", "jpeg"),
        "L": ("jpeg",),
        "1": ("group3", "group4"),
    }.items():
        saved |= {f"{mode}-{way}.tiff": (mode, {"compression": way}) for way in compressions}
    saved |= {
        "predictor.tif": ("RGB", {"compression": "tiff_lzw", "tiffinfo": {317: 2}}),
        "big.tif": ("RGB", {"big_tiff": True}),
        "pages.tif": ("RGB", {"save_all": True, "append_images": [image.resize((3, 3))]}),
        "binary.pbm": ("1", {}),
        "binary.pgm": ("L", {}),
        "binary.ppm": ("RGB", {}),
    }
    for name, (mode, options) in saved.items():
        inks = Image.merge("CMYK", image.split())
        source = inks if mode == "CMYK" else image.convert("RGB" if mode == "P" else "RGBA")
        source.convert(mode).save(folder / name, **options)


def write_files(folder):
    """Returns the pixels of the files that Pillow clips, where we scale."""
    folder.mkdir(parents=True)
    save_with_pillow(folder)
    deep = noise(1, 16)
    written = {
        "tiles.tif": tiff(noise(3), 2, tiled=True),
        "planes.tif": tiff(noise(3), 2, planar=True),
        "tiled-planes.tif": tiff(noise(3, 16), 2, 16, planar=True, tiled=True),
        "16-bits.tif": tiff(noise(3, 16), 2, 16),
        "big-endian.tif": tiff(noise(4, 16), 2, 16, ">", more={338: [2]}),
        "premultiplied.tif": tiff(noise(4), 2, more={338: [1]}),
        "two-bits.tif": tiff(noise(1, 2), 1, 2),
        "white-is-zero.tif": tiff(noise(1, 4), 0, 4),
        "palette.tif": tiff(noise(1, 4), 3, 4, more={320: chance.integers(0, 65536, 48)}),
        "turned-ycbcr.tif": tiff(noise(3), 6, more={274: [7], 530: [1, 1]}),
        "deep-grey.tif": tiff(deep, 1, 16),
        "text.pbm": netpbm(1, noise(1, 1), 0),
        "text.pgm": netpbm(2, noise(1) % 103, 102),
        "text.ppm": netpbm(3, noise(3), 255),
        "four-bits.pgm": netpbm(5, noise(1, 4), 15),
        "ten-bits.ppm": netpbm(6, noise(3, 10), 1023),
        "deep-grey.pgm": netpbm(5, deep, 65535),
    }
    for name, content in written.items():
        (folder / name).write_bytes(content)
    return {"deep-grey.tif": deep >> 8, "deep-grey.pgm": np.rint(deep / 257)}


def main(program, root):
    scaled = write_files(root / "images/all")
    data = {"path": "images", "max_bad_images": 0}
    data["train_transforms"] = [{"op": "center_crop", "size": SIDE}]
    (root / "job.json").write_text(json.dumps({"model": {"name": "convnet"}, "data": data}))
    output = subprocess.check_output([program, root / "job.json", "train", "1"]).partition(b"\n")[2]
    samples = np.frombuffer(output, [("label", "i4"), ("image", "f4", (3, SIDE, SIDE))])
    found = {}
    for path, ours in zip(sorted((root / "images/all").iterdir()), samples["image"], strict=True):
        theirs = scaled.get(path.name, np.array(Image.open(path).convert("RGB")))
        margins = [((SIDE - length) // 2,) * 2 for length in theirs.shape[:2]]
        theirs = np.pad(theirs, [*margins, (0, 0)]).transpose(2, 0, 1)
        found[path.name] = int(np.abs(np.rint(ours * 255) - theirs).max())
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
