"""Two ranks train one model under torchrun, and rank 1 alone keeps a copy of each batch "for debugging".

    torchrun --nproc-per-node=2 --master-addr=127.0.0.1 one_rank_leaks.py

--fixed keeps only the last copy.
"""
import argparse
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS_PER_SECOND = 10
LEAKING_RANK = 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model = DistributedDataParallel(nn.Sequential(nn.Linear(1024, 32), nn.Tanh(), nn.Linear(32, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, seen = torch.empty(256, 1024), []

    def step():
        optimizer.zero_grad()
        model(batch.normal_()).square().mean().backward()
        optimizer.step()
        if args.fixed:
            seen.clear()
        if dist.get_rank() == LEAKING_RANK:
            seen.append(batch.clone())  # culprit

    step()
    # One write, so that the ranks' lines do not mix.
    sys.stdout.write(f"ready rank={dist.get_rank()} pid={os.getpid()}\n")
    sys.stdout.flush()
    start = time.monotonic()
    for done in range(int(args.seconds * STEPS_PER_SECOND)):
        step()
        time.sleep(max(0.0, start + (done + 1) / STEPS_PER_SECOND - time.monotonic()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
