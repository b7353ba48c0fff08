"""What `run`, `sweep` and `compare` share.

- `config`: reading the YAML file and the overrides.
- `setup`: checking them, which gives an `Experiment`. `lightning_classes` says what its sections may construct.
- `training`: running one experiment. `folder` and `curves` write its results, whose names are in `files`.
- `sweep`: running many. `comparison` sets finished runs side by side.

Only `files` and `comparison` load without Lightning and jsonargparse, so the commands import the others late.
"""
