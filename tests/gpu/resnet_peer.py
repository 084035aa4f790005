"""Usage: resnet_peer.py [--compile]. Times PyTorch on what gpu-check's `throughput` trains.

It has bf16 autocast, channels last, fused SGD, and cuDNN's fastest algorithms, deterministic or
not. Its batch lies ready on the GPU, so unlike elastic-train it spends nothing on loading.
"""

import sys
import time

import torch

EXIT_SKIPPED = 77
BATCH, WARM_UP, TIMED = 256, 5, 20


def skip(why):
    print(f"note: {why}")
    sys.exit(EXIT_SKIPPED)


def main(compiled):
    if not torch.cuda.is_available():
        skip("it needs a GPU")
    try:
        from torchvision.models import resnet50
    except ImportError:
        skip("torchvision is not installed")
    torch.backends.cudnn.benchmark = True
    model = resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.005, 0.9, weight_decay=1e-4, fused=True)
    network = torch.compile(model) if compiled else model
    images = torch.randn(BATCH, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(10, (BATCH,), device="cuda")

    def seconds_for(steps):
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(network(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    seconds_for(WARM_UP)
    rate = TIMED * BATCH / seconds_for(TIMED)
    way = "compiled" if compiled else "eager"
    print(f"figure: {rate:.0f} images/s ResNet-50, PyTorch {torch.__version__}, {way}, bf16")


if __name__ == "__main__":
    main("--compile" in sys.argv)
