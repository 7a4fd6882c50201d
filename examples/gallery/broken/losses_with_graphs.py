"""leak, in tensors: each validation loss is kept with its graph, and so with its activations."""

import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(8, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 1))
losses = []
for _ in range(250):
    loss = model(torch.randn(64, 8)).square().mean()
    losses.append(loss)  # should be loss.item()
    time.sleep(0.03)
print("mean loss", sum(losses).item() / len(losses))
