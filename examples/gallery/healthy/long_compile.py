"""XLA takes many seconds over the first step, and memory grows while it does."""

import time

import jax
import jax.numpy as jnp

import leanfeed as lf


@jax.jit
def step(x):
    for layer in range(120):
        x = jnp.tanh(x @ x.T + layer)
    return x


x = jnp.ones((8, 8))
for _ in range(20):
    lf.watch.step()
    x = step(x).block_until_ready()
    time.sleep(0.05)
