"""Naming a model, by `fit`'s flags or in a config.

Both give a *description*: plain data of the form `{class_path: ..., init_args: {...}}`, nested for members.
`build.build_estimator` is the one function that checks a description and constructs its estimator.

- `description`: reading and overriding a description's keys.
- `classes`: which classes a description may name, and where.
- `flags`: the table of `fit`'s model flags. A new flag is one entry there.
- `presets`: the choices of `--model`.
- `from_flags`: checking the flags, and turning them into a description.

Nothing here imports Lightning, which is slow to load, or jsonargparse, which may be absent.
"""
