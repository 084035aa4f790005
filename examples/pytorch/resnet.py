"""torchvision's ResNet-18 on Fashion-MNIST.

python resnet.py                         # as one process
elastic-agent --nodes 2:8 resnet.py      # on every node, to the same weights
"""

import argparse
import math
import os

import elastic_train
import torch
import torchvision
from fashion_mnist import FashionMNIST
from torch.nn.functional import cross_entropy


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--samples", type=int, default=60000, help="use only this many images")
    parser.add_argument("--global-batch", type=int, default=256)
    parser.add_argument("--micro-batch", type=int, default=32)
    parser.add_argument("--loaders", type=int, default=0, help="processes that load the images")
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    return parser.parse_args(words)


def build(options, device):
    torch.manual_seed(0)
    train_set = FashionMNIST(train=True, limit=options.samples)
    model = torchvision.models.resnet18(num_classes=10).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    steps = options.epochs * math.ceil(len(train_set) / options.global_batch)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    return train_set, model, optimizer, scheduler


def loss_of(model, batch):
    images, labels = batch
    return cross_entropy(model(images), labels)


def main():
    options = parse()
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    train_set, model, optimizer, scheduler = build(options, device)

    def evaluate(batch):
        images, labels = batch
        logits = model(images)
        hits = logits.argmax(1) == labels
        return {"top1": 100 * hits.float().mean(), "loss": cross_entropy(logits, labels)}

    def show(scores):
        if job.rank == 0:
            print(f"test set: top1 {scores['top1']:.2f}%  loss {scores['loss']:.4f}")

    job = elastic_train.Job(
        model,
        optimizer,
        scheduler,
        dataset=train_set,
        global_batch=options.global_batch,
        micro_batch=options.micro_batch,
        epochs=options.epochs,
        num_workers=options.loaders,
        test_dataset=FashionMNIST(train=False, limit=max(options.samples // 6, 1)),
        evaluate=evaluate,
        after_evaluation=show,
        ignored_arguments=["--loaders"],
        save_every_steps=options.save_every,
    )
    for step in job:
        for batch in step:
            loss = loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
        if step.commit():
            optimizer.step()
            scheduler.step()
            if job.rank == 0 and step.number % 10 == 0:
                print(f"step {step.number}/{step.total}  loss {step.metrics['loss']:.4f}")


if __name__ == "__main__":
    main()
