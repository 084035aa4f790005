"""Usage: images.py SAMPLES_PROGRAM FOLDER

Makes data sets in FOLDER, reads them with torchvision and with the program, and prints how far the
two differ. Differences of pixels are in levels of 255, before any normalisation.
"""

import json
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import PIL
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system/support"))
from pictures import bmp, png

PROGRAM, FOLDER = sys.argv[1], Path(sys.argv[2])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
chance = np.random.default_rng(1)


def ours(path, transforms, split="train", draws=1, **model):
    data = {"path": str(path), "train_transforms": transforms, "test_transforms": transforms}
    job = FOLDER / "job.json"
    job.write_text(json.dumps({"model": {"name": "convnet", **model}, "data": data}))
    done = subprocess.run([PROGRAM, job, split, str(draws)], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"passing over" not in done.stderr, done.stderr
    line, _, body = done.stdout.partition(b"\n")
    facts = json.loads(line)
    samples = np.frombuffer(body, [("label", "i4"), ("image", "f4", facts["shape"])])
    return samples["image"], samples["label"].tolist(), facts


def levels(ours, dataset, unit=1):
    """The largest difference in each sample."""
    images, labels, _ = ours
    assert labels == [label for _, label in dataset]
    assert images[0].shape == dataset[0][0].shape
    pairs = zip(images, dataset, strict=True)
    return [float(np.abs(a - b.numpy()).max() * 255 * unit) for a, (b, _) in pairs]


def picture(width, height):
    """Smooth in the large, and noisy in the small."""
    coarse = Image.fromarray(chance.integers(0, 200, (4, 4, 3), np.uint8)).resize((width, height))
    return Image.fromarray(np.array(coarse) + chance.integers(0, 56, (height, width, 3), np.uint8))


def interlaced_rows(pixels):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    for top, left, down, across in [*passes, (1, 0, 2, 1)]:
        yield from (row.tobytes() for row in pixels[top::down, left::across])


def write_encodings(folder):
    folder.mkdir(parents=True)
    image = picture(37, 23)
    image.putalpha(picture(37, 23).convert("L"))
    exif = Image.Exif()
    exif[0x112] = 6
    saved = {
        "plain.jpg": ("RGB", {}),
        "full-colour.jpeg": ("RGB", {"subsampling": 0}),
        "422.jpg": ("RGB", {"subsampling": 1}),
        "progressive.jpg": ("RGB", {"progressive": True}),
        "rotated.jpg": ("RGB", {"exif": exif}),
        "grey.jpg": ("L", {}),
        "cmyk.jpg": ("CMYK", {}),
        "really-png.JPEG": ("RGB", {"format": "PNG"}),
        "transparent.png": ("P", {"transparency": 3}),
        "keyed.png": ("RGB", {"transparency": image.getpixel((0, 0))[:3]}),
        "four-bits.png": ("P", {"bits": 4}),
        "lossy.webp": ("RGB", {}),
        "alpha.webp": ("RGBA", {}),
        "lossless.webp": ("RGBA", {"lossless": True}),
    }
    saved |= {f"{mode}.png": (mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
    saved |= {f"{mode}.bmp": (mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")}
    for name, (mode, options) in saved.items():
        source = image.convert("RGB").quantize(16) if mode == "P" else image.convert(mode)
        if mode == "CMYK":
            source = Image.merge("CMYK", image.split())
        source.save(folder / name, **options)

    noise = chance.bytes
    masks_565, masks_888 = (0xF800, 0x7E0, 0x1F), (0xFF0000, 0xFF00, 0xFF)
    runs_of_8 = bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 0, 0, 1])
    runs_of_4 = bytes([3, 0x7A, 0, 4, 0x12, 0x34, 0, 0, 7, 0x9F, 0, 0, 0, 1])
    written = {
        "16-bits.png": png(5, 4, [noise(30) for _ in range(4)], depth=16),
        "16-bits-alpha.png": png(5, 4, [noise(40) for _ in range(4)], depth=16, colour=6),
        "two-bits.png": png(8, 4, [noise(2) for _ in range(4)], depth=2, colour=0),
        "interlaced.png": png(19, 9, interlaced_rows(np.array(picture(19, 9))), interlaced=True),
        "top-down.bmp": bmp(5, -3, 24, noise(48)),
        "os2.bmp": bmp(5, 3, 8, noise(24), table=noise(768), os2=True),
        "four-bits.bmp": bmp(5, 3, 4, noise(12), table=noise(64)),
        "555.bmp": bmp(5, 3, 16, noise(36)),
        "565.bmp": bmp(5, 3, 16, noise(36), 3, struct.pack("<3I", *masks_565)),
        "888.bmp": bmp(5, 3, 32, noise(60), 3, struct.pack("<3I", *masks_888)),
        "runs-of-8.bmp": bmp(5, 2, 8, runs_of_8, 1, noise(1024)),
        "runs-of-4.bmp": bmp(7, 2, 4, runs_of_4, 2, noise(64)),
    }
    for name, content in written.items():
        (folder / name).write_bytes(content)


def decoding():
    root = FOLDER / "encodings"
    write_encodings(root / "all")
    theirs = datasets.ImageFolder(root, T.Compose([T.CenterCrop(40), T.ToTensor()]))
    found = levels(ours(root, [{"op": "center_crop", "size": 40}]), theirs)
    return {Path(path).name: worst for (path, _), worst in zip(theirs.samples, found, strict=True)}


def write_tree(root):
    """Names whose order is easy to get wrong, and images of many shapes."""
    paths = ["b/2.png", "b/10.png", "b/Z.png", "b/a/1.png", "b/a b/1.png", "b/a/z/1.PNG"]
    paths += ["b/a.b/1.png", "b/zz.png", "B/1.png", "é/1.png", "鳥/x/1.png", "10/1.png", "9/1.png"]
    sizes = [(64, 48), (48, 64), (33, 33), (1, 1), (300, 7), (9, 100), (500, 375), (24, 31)]
    sizes += [(25, 24), (27, 24), (29, 24), (13, 200), (20, 20)]
    for path, size in zip(paths, sizes, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        picture(*size).save(root / path, format="PNG")
    (root / "b/notes.txt").write_text("no image")
    os.symlink("../B/1.png", root / "b/link.png")
    os.symlink("../鳥", root / "9/linked")
    os.symlink("b/a", root / "alias")


def resize_width_first(image, size, *options, resize=Image.Image.resize):
    return resize(resize(image, (size[0], image.height), *options), size, *options)


def transforming():
    root = FOLDER / "tree"
    write_tree(root)
    tensor, normalise = T.ToTensor(), {"op": "normalize", "mean": MEAN, "std": STD}

    def op(name, size):
        return {"op": name, "pixels" if name == "pad" else "size": size}

    cases = {
        "imagenet": (
            [op("resize", 256), op("center_crop", 224), normalise],
            [T.Resize(256), T.CenterCrop(224), tensor, T.Normalize(MEAN, STD)],
        ),
        "shrink": (
            [op("resize", 24), op("center_crop", [21, 24])],
            [T.Resize(24), T.CenterCrop((21, 24)), tensor],
        ),
        "stretch": ([op("resize", [17, 45])], [T.Resize((17, 45)), tensor]),
        "pad": (
            [op("pad", 3), op("center_crop", 31), op("resize", 20)],
            [T.Pad(3), T.CenterCrop(31), T.Resize(20), tensor],
        ),
        "after normalize": (
            [normalise, op("pad", 2), op("center_crop", [30, 27])],
            [tensor, T.Normalize(MEAN, STD), T.Pad(2), T.CenterCrop((30, 27))],
        ),
        "grey": ([op("resize", [16, 19])], [T.Grayscale(), T.Resize((16, 19)), tensor]),
    }
    found = {}
    for name, (listed, composed) in cases.items():
        result = ours(root, listed, channels=1 if name == "grey" else 3)
        theirs = datasets.ImageFolder(root, T.Compose(composed))
        assert result[2]["classes"] == len(theirs.classes)
        found[name] = max(levels(result, theirs, max(STD) if normalise in listed else 1))
    return found


def random_crops(draws=3000):
    """Each pixel holds its own place, so a crop's corners tell where it was cut. Gives the largest
    distance between our distribution of a crop's place or size and theirs (Kolmogorov's)."""
    torch.manual_seed(1)
    found = {}
    for width, height in ((200, 150), (250, 12)):
        root = FOLDER / f"places-{width}"
        (root / "one").mkdir(parents=True)
        x, y = np.meshgrid(np.arange(width), np.arange(height))
        image = Image.fromarray(np.stack([x, y, x], 2).astype(np.uint8))
        image.save(root / "one/0.png")
        listed = [{"op": "random_resized_crop", "size": 8}, {"op": "flip"}]
        composed = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.PILToTensor()])
        both = [np.rint(ours(root, listed, draws=draws)[0] * 255)]
        both += [np.stack([composed(image).numpy() for _ in range(draws)]).astype(float)]
        measures = []
        for crops in both:
            corner, extent = crops[:, :2, 0, 0], crops[:, :2, -1, -1] - crops[:, :2, 0, 0]
            values = np.column_stack([corner, extent, abs(extent[:, 0]) - extent[:, 1]])
            measures.append((values[:, :, None] <= np.arange(-255, 256)).mean(0))
        found[f"{width}x{height}"] = float(np.abs(measures[0] - measures[1]).max())
    return found


class Python2Pickler(pickle._Pickler):
    """Writes texts and bytes as Python 2's str, which is what the original files hold."""

    def save_str(self, text):
        raw = text.encode() if isinstance(text, str) else text
        short = len(raw) < 256
        self.write(
            (b"U" + bytes([len(raw)]) if short else b"T" + struct.pack("<i", len(raw))) + raw
        )

    dispatch: ClassVar = pickle._Pickler.dispatch | {str: save_str, bytes: save_str}


def cifar(kind, classes, binary_folder):
    root = FOLDER / kind.__name__
    pickled, binary = root / "py" / kind.base_folder, root / "bin" / binary_folder
    pickled.mkdir(parents=True)
    binary.mkdir(parents=True)
    for number, (name, _) in enumerate(kind.train_list + kind.test_list):
        pixels = chance.integers(0, 256, (3 + number, 3072), np.uint8)
        labels = chance.integers(0, classes, len(pixels))
        columns = {"labels": labels}
        if classes == 100:
            columns = {"coarse_labels": labels // 5, "fine_labels": labels}
        batch = {"data": pixels, "batch_label": name} | {k: v.tolist() for k, v in columns.items()}
        with (pickled / name).open("wb") as file:
            (pickle.Pickler(file, 4) if number == 2 else Python2Pickler(file, 2)).dump(batch)
        np.column_stack([*columns.values(), pixels]).astype(np.uint8).tofile(binary / f"{name}.bin")

    class Unchecked(kind):
        def _check_integrity(self):
            return True

        def _load_meta(self):
            pass

    worst, digests = 0, set()
    for split in ("train", "test"):
        theirs = Unchecked(pickled.parent, split == "train", T.ToTensor())
        for path in (pickled, pickled.parent, binary, binary.parent):
            result = ours(path, [], split)
            assert (result[2]["format"], result[2]["classes"]) == ("cifar", classes)
            worst = max(worst, *levels(result, theirs))
            digests.add(result[2]["digest"])
    return {"levels": worst, "digests": len(digests)}


# Pillow rounds after each axis. From release 13 on it may take the height first, and we never do.
if int(PIL.__version__.split(".")[0]) >= 13:
    Image.Image.resize = resize_width_first
results = {"decoding": decoding(), "transforms": transforming(), "random": random_crops()}
results["cifar-10"] = cifar(datasets.CIFAR10, 10, "cifar-10-batches-bin")
results["cifar-100"] = cifar(datasets.CIFAR100, 100, "cifar-100-binary")
print(json.dumps(results))
