"""Steady work with the library that its argument names."""
import itertools
import sys
import time


def torch():
    import torch
    from torch import nn

    torch.set_num_threads(1)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for n in itertools.count():
        batch = torch.randn(16 + n % 32, 3, 32, 32)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        yield optimizer.step()


def pandas():
    import numpy as np
    import pandas as pd

    table = pd.DataFrame({"key": [f"k{n % 500}" for n in range(100_000)], "value": np.arange(100_000.0)})
    for n in itertools.count():
        part = table.sample(10_000 + n % 7 * 5000)
        yield part.merge(part.groupby("key").mean(), on="key").describe()


def jax():
    import jax
    import jax.numpy as jnp

    step = jax.jit(jax.grad(lambda weights, batch: jnp.tanh(batch @ weights).sum()))
    weights, key = jnp.ones((512, 512)), jax.random.key(0)
    while True:
        key, part = jax.random.split(key)
        weights -= 0.01 * step(weights, jax.random.normal(part, (256, 512)))
        yield weights.block_until_ready()


for n, _ in enumerate(globals()[sys.argv[1]]()):
    if n == 100:
        print("ready", flush=True)
    time.sleep(0.005)
