"""Blend a network, a forest and AdaBoost on a real table, and print the test scores.

`python -m experiments.examples.blending [TRAIN TEST]` takes two CSV files whose last column is the class. Without
them, it uses the handwritten digits that come with scikit-learn.
"""

import argparse
from collections.abc import Sequence

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import torch_boost as tb
from experiments.markdown import percent, table


def compare(train: pd.DataFrame, test: pd.DataFrame, n_estimators: int) -> str:
    """Fit both blends, and return a table of their accuracies and their members'."""
    X, y = _features_and_labels(train)
    members = [
        ("net", tb.NetClassifier()),
        ("forest", tb.RandomForestClassifier(n_estimators)),
        ("AdaBoost", tb.AdaBoostClassifier(n_estimators=n_estimators, algorithm="real")),
    ]
    linear = tb.BlendingClassifier(members, random_state=0).fit(X, y)
    stack = tb.StackingClassifier(members, random_state=0).fit(X, y)

    X_test, y_test = _features_and_labels(test)
    held_out = linear.summary()["accuracy"]  # of each member, and last of the blend
    rows = []
    for index, (name, member) in enumerate(linear.named_estimators_.items()):
        weight = f"{linear.weights_[index]:.2f}"
        rows.append((name, weight, percent(held_out.iloc[index]), percent(member.score(X_test, y_test))))
    for name, blend in (("linear blend", linear), ("stack", stack)):
        rows.append((name, "", percent(blend.summary()["accuracy"].iloc[-1]), percent(blend.score(X_test, y_test))))
    return table(("Model", "Linear weight", "Held-out accuracy, %", "Test accuracy, %"), rows)


def _features_and_labels(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="TRAIN TEST")
    parser.add_argument("--members", type=int, default=200, help="trees in the forest, and rounds of boosting")
    options = parser.parse_args(arguments)
    if len(options.files) not in (0, 2):
        parser.error("give both a training and a test file, or neither")

    if options.files:
        train = pd.read_csv(options.files[0])
        test = pd.read_csv(options.files[1])
    else:
        train, test = train_test_split(load_digits(as_frame=True).frame, random_state=0)
    print(compare(train, test, options.members))


if __name__ == "__main__":
    main()
