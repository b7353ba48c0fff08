"""The torch-boost command.

`main` dispatches to the subcommands. Each is the module of its name, with `add_arguments` and `run`. They share:

- `flags` and `saved_flags`: the flags for files and hardware.
- `offsets`: where a saved model's offset is read from.
- `spreadsheets`: escaping formulas in the CSV files that they write.
- `model`: turning flags or a config into an estimator.
- `experiment`: configs, runs and their folders, for `run`, `sweep` and `compare`.
"""
