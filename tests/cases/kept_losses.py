"""A validation loop keeps each loss as a tensor, and with it the graph that computed it.

--fixed keeps `.item()` of each.
"""
import argparse
import os
import time

import torch
from torch import nn

STEPS_PER_SECOND = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(128, 128), nn.Tanh())])
    losses = []

    def step():
        loss = model(torch.randn(64, 128)).mean()  # culprit
        losses.append(loss.item() if args.fixed else loss)

    print(f"ready pid={os.getpid()}", flush=True)
    start = time.monotonic()
    for done in range(int(args.seconds * STEPS_PER_SECOND)):
        step()
        time.sleep(max(0.0, start + (done + 1) / STEPS_PER_SECOND - time.monotonic()))


if __name__ == "__main__":
    main()
