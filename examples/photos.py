"""Classify photos, from a folder with a subfolder for each class or from WebDataset shards.

python examples/photos.py "shards/train-{000..127}.tar"
"""

import argparse

from torch import nn

import leanfeed as lf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos")
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--epochs", type=int, default=10)
given = parser.parse_args()

photos = lf.pack(given.photos, image_mode="RGB", exif=True).select("image", "y")
train, valid = photos.split(0.8, 0.2, stratify="y")
classes = int(photos.select("y").read()["y"].max()) + 1


def build():
    layers = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def loss(model, batch):
    scores = model(batch["image"].permute(0, 3, 1, 2) / 255)
    return {
        "loss": nn.functional.cross_entropy(scores, batch["y"], reduction="none"),
        "accuracy": scores.argmax(1) == batch["y"],
    }


# Validation takes the centre of each photo, and flips none.
augmented = {"image_size": given.size, "crop": "random", "flip": True}
result = lf.fit(
    build, train, valid=valid, loss=loss, epochs=given.epochs, batch_size=32, **augmented
)
print(f"validation accuracy: {result.history[-1]['val_accuracy']:.1%}")
