"""A small PyTorch workload for `mpsd compare`: one image at a time through a convolutional net.

    mpsd compare --copies 1,4,8 -- python examples/infer.py
    mpsd compare --copies 1 --neighbour 'python examples/infer.py --batch 256 --seconds inf' \\
        -- python examples/infer.py

It runs for a fixed time, so that the copies overlap, and prints each request's milliseconds.
"""

import argparse
import time

import torch
from torch import nn


def network() -> nn.Module:
    layers, width = [nn.Conv2d(3, 32, 7, stride=4), nn.ReLU()], 32
    for wider in (64, 128, 256):
        layers += [nn.Conv2d(width, wider, 3, stride=2), nn.ReLU()]
        for _ in range(4):
            layers += [nn.Conv2d(wider, wider, 3, padding=1), nn.ReLU()]
        width = wider
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--device", default="cuda", help="cpu only shows that it runs")
    args = parser.parse_args()

    model = network().to(args.device).eval()
    images = torch.randn(args.batch, 3, 224, 224, device=args.device)

    def request() -> float:
        started = time.perf_counter()
        model(images).argmax(dim=1).cpu()  # the copy waits for the GPU
        return time.perf_counter() - started

    with torch.inference_mode():
        for _ in range(10):  # the first ones load and choose kernels
            request()
        deadline = time.monotonic() + args.seconds
        while time.monotonic() < deadline:
            print(f"mpsd-ms {request() * 1000:.4f}")


if __name__ == "__main__":
    main()
