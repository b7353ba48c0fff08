# A random forest whose trees are divided among four GPUs. Each holds the whole table.
# Checked with --dry-run only; it has not been run on a GPU.
seed_everything: 0
data:
  train: synthetic
  n_rows: 2000000
  n_features: 28
  validation: 0.1
model:
  class_path: RandomForestClassifier
  init_args:
    n_estimators: 400
    max_depth: 16
trainer:
  accelerator: gpu
  devices: 4
