"""What `run`, `sweep` and `compare` share.

- `config`: reading the YAML file and the overrides.
- `setup`: checking them, which gives an `Experiment`. `lightning_classes` says what its sections may construct,
  and `parser_errors` shortens jsonargparse's errors.
- `training`: running one experiment. `folder` and `curves` write its results, whose names are in `files`.
  `folds` sums up its cross-validation.
- `sweep`: running many. `results` reads finished runs, `comparison` sets them side by side, and `destinations` says
  where that is written.

What `compare` needs loads without Lightning and jsonargparse. `run` and `sweep` import the rest late.
"""
