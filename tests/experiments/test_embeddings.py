import re

import torch

from experiments.examples import embeddings


def test_stumps_on_frozen_embeddings_tell_new_digits_apart_on_the_device(device, capsys):
    with torch.random.fork_rng():
        embeddings.main(["--device", device, "--rounds", "40"])
    scored_on, accuracy = re.search(r"scored on ([a-z]+).*: ([\d.]+)%", capsys.readouterr().out).groups()
    assert scored_on == device
    assert float(accuracy) > 93
