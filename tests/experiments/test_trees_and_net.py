import re

import torch

from experiments.examples import trees_and_net


def test_the_net_and_the_trained_leaves_each_lower_the_test_loss(device, capsys):
    with torch.random.fork_rng():
        trees_and_net.main(["--accelerator", device])
    trees, with_net, trained = map(float, re.findall(r"log loss ([\d.]+)", capsys.readouterr().out))
    assert with_net < trees - 0.05
    assert trained < with_net
