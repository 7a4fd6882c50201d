"""The network that a table gets when the user brings none."""

import torch
from torch import Tensor, nn


class TableNetwork(nn.Module):  # type: ignore[misc]
    """Numbers and one embedding for each category, through two hidden layers and past them."""

    def __init__(self, numbers: int, categories: list[int], outputs: int, hidden: int = 128):
        super().__init__()
        widths = [min(32, round(1.6 * size**0.56)) for size in categories]
        self.embeddings = nn.ModuleList(map(nn.Embedding, categories, widths))
        for embedding in self.embeddings:  # so that a code that training never saw says nothing
            nn.init.normal_(embedding.weight, std=0.05)
        inputs = numbers + sum(widths)
        self.deep = nn.Sequential(
            nn.Linear(inputs, hidden),
            nn.SiLU(),
            nn.Dropout(0.1),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, outputs),
        )
        self.direct = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor | None = None, categories: Tensor | None = None) -> Tensor:
        parts = [] if x is None else [x]
        if categories is not None:
            parts += [embed(categories[:, n]) for n, embed in enumerate(self.embeddings)]
        inputs = torch.cat(parts, dim=1)
        return self.deep(inputs) + self.direct(inputs)
