"""Train boosted trees and a net together under Lightning: `python -m experiments.examples.trees_and_net`.

Each row has a table's columns and an image, and its class depends on both. Trees are boosted on the columns. Their
leaves then go on learning beside a small convolutional net, whose output is added to the trees' log odds.
"""

import argparse
from collections.abc import Sequence

import lightning
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import torch_boost as tb

N_COLUMNS = 6


def generated_rows() -> tuple[TensorDataset, TensorDataset]:
    """Return training and test rows of `(columns, image, label)`. An odd digit in the image raises the odds."""
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    columns = torch.randn(len(images), N_COLUMNS)

    from_image = 4 * (torch.tensor(digits.target) % 2) - 2
    from_columns = 2 * columns[:, 0].sign() + columns[:, 1] * (columns[:, 2] > 0)
    labels = torch.bernoulli((from_image + from_columns).sigmoid())

    is_test = torch.arange(len(images)) % 3 == 0
    train = TensorDataset(columns[~is_test], images[~is_test], labels[~is_test])
    test = TensorDataset(columns[is_test], images[is_test], labels[is_test])
    return train, test


class TreesAndNet(lightning.LightningModule):
    """The sum of the trees' log odds and the net's."""

    def __init__(self, boosted: tb.GradientBoostingClassifier) -> None:
        super().__init__()
        self.trees = boosted.as_module("raw", trainable=True)
        self.net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 1))

    def forward(self, columns: Tensor, images: Tensor) -> Tensor:
        return self.trees(columns) + self.net(images)[:, 0]

    def training_step(self, batch: list[Tensor]) -> Tensor:
        columns, images, labels = batch
        return nn.functional.binary_cross_entropy_with_logits(self(columns, images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # A row reaches a leaf in every tree, so the leaves' steps add up, and need a lower rate.
        groups = [{"params": self.trees.parameters(), "lr": 1e-3}, {"params": self.net.parameters(), "lr": 1e-2}]
        return torch.optim.Adam(groups)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--accelerator", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"]
    )
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    train, test = generated_rows()
    columns, _, labels = train.tensors
    boosted = tb.GradientBoostingClassifier(n_estimators=30, max_depth=2).fit(columns, labels)

    joint = TreesAndNet(boosted)
    trainer = lightning.Trainer(
        accelerator=options.accelerator,
        devices=1,
        max_epochs=options.epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(joint, DataLoader(train, batch_size=128, shuffle=True))
    trained = boosted.with_leaves(joint.trees)  # an estimator again, to save or to explain

    columns, images, labels = test.tensors
    with torch.no_grad():
        log_odds = {
            "Boosted trees": boosted.raw_predict(columns),
            "Those trees and the net": boosted.raw_predict(columns) + joint.net(images)[:, 0],
            "Trained leaves and the net": trained.raw_predict(columns) + joint.net(images)[:, 0],
        }
    for name, scores in log_odds.items():
        print(f"{name}: test log loss {nn.functional.binary_cross_entropy_with_logits(scores, labels):.4f}")


if __name__ == "__main__":
    main()
