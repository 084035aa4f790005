"""JPEG files to normalised batches on one core, with ImageNet's transforms, beside torchvision.

Images: 128 baseline JPEGs that the suite makes from coloured noise whose amplitude falls with its
frequency, as a photograph's does. Three in four are 500x375 and the others 375x500. Half keep their
chroma whole and half subsample it 4:2:0. Each has the quality that brings it nearest to 110 KB.

Work: read the file, from the page cache; decode it; for training take a random resized crop of 224
and flip half, or for evaluation resize to 256 and crop the central 224, both bilinear with
antialiasing; normalise; and put the floats into a batch of 32. All contenders draw their crops from
the same distribution, anew in each round.

Ours is bench/jpeg.c, which calls what a loader thread calls. The peers are DataLoaders over
ImageFolder, on one thread and with no worker process, so they pay nothing to hand a batch over:
  - Pillow, v1: the classic transforms on Pillow's images.
  - Pillow, v2: Pillow decodes, and the v2 transforms work on uint8 tensors.
  - decode_jpeg, v2: torchvision.io reads and decodes, and the same transforms follow.
The last two keep bytes until they have been stacked, and then normalise the batch in place.

A sample is the images per second of processor time, user and system, in one pass over the files.
Each contender has made an untimed pass before. They take 7 turns each, and the best median counts.
"""

import functools
import io
import itertools
import json
import subprocess
import time

import numpy as np
import torch
from harness import OURS, Comparison, in_turns
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

IMAGES, BATCH, ROUNDS = 128, 32, 7
LONG_SIDE, SHORT_SIDE, FILE_BYTES = 500, 375, 110_000
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALIZE = {"op": "normalize", "mean": MEAN, "std": STD}
OUR_TRANSFORMS = {
    "train": [{"op": "random_resized_crop", "size": 224}, {"op": "flip"}, NORMALIZE],
    "test": [{"op": "resize", "size": 256}, {"op": "center_crop", "size": 224}, NORMALIZE],
}


def make_picture(random, height, width):
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    phases = random.random((3, *frequency.shape), np.float32)
    planes = np.fft.irfft2(np.exp(2j * np.pi * phases) / frequency**1.15, (height, width))
    planes *= np.array([45, 12, 12])[:, None, None] / planes.std((1, 2), keepdims=True)
    pixels = (planes + 128).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    return Image.frombytes("YCbCr", (width, height), pixels.tobytes())


def encode(picture, subsampling, quality):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    return file.getvalue()


def write_images(folder, count):
    """Returns the files' mean size."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    total = 0
    for index in range(count):
        size = (LONG_SIDE, SHORT_SIDE) if index // 2 % 4 == 0 else (SHORT_SIDE, LONG_SIDE)
        picture = make_picture(random, *size)
        subsampling = "4:2:0" if index % 2 else "4:4:4"
        files = (encode(picture, subsampling, quality) for quality in range(89, 98))
        nearest = min(files, key=lambda file: abs(len(file) - FILE_BYTES))
        total += (folder / f"{index}.jpg").write_bytes(nearest)
    return total / count


def write_job(scratch):
    data = {"path": "images", "train_dir": ".", "test_dir": "."}
    data |= {f"{split}_transforms": steps for split, steps in OUR_TRANSFORMS.items()}
    job = {"model": {"name": "resnet50"}, "data": data, "batch": {"global": BATCH, "micro": BATCH}}
    path = scratch / "job.json"
    path.write_text(json.dumps(job))
    return path


def ours(bench, job, split):
    epochs = itertools.count()

    def measure():
        command = [bench.build / "bench/jpeg", job, split, str(next(epochs))]
        return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    return measure


def geometry(module, split):
    if split == "train":
        return [module.RandomResizedCrop(224), module.RandomHorizontalFlip()]
    return [module.Resize(256), module.CenterCrop(224)]


def read_jpeg(path):
    return decode_jpeg(read_file(path), ImageReadMode.RGB)


def stack_and_normalize(samples):
    images, labels = zip(*samples, strict=True)
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    batch = torch.stack(images).contiguous().float()
    return batch.sub_(mean).mul_(1 / std), torch.tensor(labels)


def peer_loaders(root, split):
    def loader(steps, collate=None, read=datasets.folder.pil_loader):
        images = datasets.ImageFolder(root, transforms.Compose(steps), loader=read)
        return DataLoader(images, BATCH, collate_fn=collate)

    classic = [transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)]
    on_bytes = geometry(v2, split)
    return {
        "torchvision: Pillow, v1": loader(geometry(transforms, split) + classic),
        "torchvision: Pillow, v2": loader([v2.PILToTensor(), *on_bytes], stack_and_normalize),
        "torchvision: decode_jpeg, v2": loader(on_bytes, stack_and_normalize, read_jpeg),
    }


def images_per_second(loader):
    started = time.process_time()
    count = sum(len(images) for images, _ in loader)
    return count / (time.process_time() - started)


def compare(bench, job, split):
    contenders = {OURS: ours(bench, job, split)}
    for name, loader in peer_loaders(bench.scratch / "images", split).items():
        contenders[name] = functools.partial(images_per_second, loader)
        contenders[name]()
    return in_turns(contenders, bench.rounds(ROUNDS))


def run(bench):
    count = 4 if bench.quick else IMAGES
    mean_bytes = write_images(bench.scratch / "images/noise", count)
    job = write_job(bench.scratch)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for split, purpose in (("train", "training"), ("test", "evaluation")):
            yield Comparison(
                f"JPEG pipeline on one core, ImageNet's {purpose} transforms",
                "images/s",
                compare(bench, job, split),
                higher_is_better=True,
                notes=[f"{count} files of {mean_bytes / 1000:.0f} KB on average"],
            )
    finally:
        torch.set_num_threads(threads)
