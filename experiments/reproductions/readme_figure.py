"""Draw the figure of docs/guides/explaining.md from generated rows."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import make_moons

import torch_boost as tb
from torch_boost import plot
from torch_boost.io.atomic import replacing

N_ROUNDS = 300


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.reproductions.readme_figure", description=__doc__)
    parser.add_argument("out", type=Path, help="the image to write, such as docs/images/boosting.png")
    out = parser.parse_args().out

    X, y = make_moons(400, noise=0.16, random_state=0)
    held_out = make_moons(10_000, noise=0.16, random_state=1)
    model = tb.AdaBoostClassifier(n_estimators=N_ROUNDS).fit(X, y)

    figure = Figure((11.5, 3.5), layout="constrained")
    left, middle, right = figure.subplots(1, 3)

    plot.decision_boundary(model, X, y, resolution=400, ax=left)
    left.legend_ = None

    plot.error_curves(model, X, y, eval_set=held_out, ax=middle)
    middle.set_xscale("log")
    middle.xaxis.set_major_formatter("{x:g}")
    middle.legend(middle.lines, ["training", "test", "bound U"], frameon=False, fontsize="small")

    plot.margins(model, X, y, n_estimators=[10, 30, N_ROUNDS], ax=right)

    titles = (f"{N_ROUNDS} boosted stumps", "The training error stays under U", "The smallest margins rise above 0")
    for ax, title in zip((left, middle, right), titles, strict=True):
        ax.set_title(title, loc="left", fontweight="bold", fontsize="medium")

    with replacing(out) as scratch:
        figure.savefig(scratch, dpi=120)


if __name__ == "__main__":
    main()
