"""Boost on a frozen network's embeddings without leaving the device: `python -m experiments.examples.embeddings`.

A small network that has learnt scikit-learn's digits 0 to 4 stands in for a pretrained one. Boosted stumps on its
embeddings then tell apart the digits 5 to 9, which it has never seen.
"""

import argparse
from collections.abc import Sequence

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import torch_boost as tb
from torch_boost.kernels.backends import resolve_device

FIRST_NEW_DIGIT = 5
WIDTH = 128  # of an embedding
PIXELS = 16  # in an image after pooling


def digits(device: torch.device) -> tuple[TensorDataset, TensorDataset, TensorDataset]:
    """Return the backbone's images and labels, then those of the new digits for training and for testing."""
    bundled = load_digits()
    images = torch.tensor(bundled.images / 16, dtype=torch.float32, device=device)[:, None]
    labels = torch.tensor(bundled.target, device=device)

    is_new = labels >= FIRST_NEW_DIGIT
    known = TensorDataset(images[~is_new], labels[~is_new])
    train = TensorDataset(images[is_new][::2], labels[is_new][::2])
    test = TensorDataset(images[is_new][1::2], labels[is_new][1::2])
    return known, train, test


def pretrained(images: Tensor, labels: Tensor) -> nn.Module:
    """Return a frozen network that turns images [rows, 1, 8, 8] into embeddings [rows, WIDTH]."""
    backbone = nn.Sequential(nn.Conv2d(1, WIDTH // PIXELS, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    network = nn.Sequential(backbone, nn.Linear(WIDTH, FIRST_NEW_DIGIT)).to(images.device)
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    return backbone.eval().requires_grad_(False)


def boost(backbone: nn.Module, train: TensorDataset, n_rounds: int) -> tb.AdaBoostClassifier:
    """Fit stumps on the backbone's embeddings, on the device that holds them."""
    embeddings = torch.cat([backbone(images) for images, _ in DataLoader(train, 256)])
    _, labels = train.tensors
    return tb.AdaBoostClassifier(n_estimators=n_rounds, algorithm="real").fit(embeddings, labels)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device, torch.device("cpu"))
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")

    torch.manual_seed(0)
    known, train, test = digits(device)
    backbone = pretrained(*known.tensors)
    head = boost(backbone, train, options.rounds)

    network = nn.Sequential(backbone, head.module_)
    images, labels = test.tensors
    scores = network(images)
    predicted = scores.argmax(1) + FIRST_NEW_DIGIT
    accuracy = (predicted == labels).float().mean()
    print(f"Accuracy on {len(labels)} images of new digits, scored on {scores.device}: {accuracy:.1%}")


if __name__ == "__main__":
    main()
