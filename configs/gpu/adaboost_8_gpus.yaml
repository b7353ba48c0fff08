# Boosted stumps on eight GPUs. Each generates its shard of the rows, and searches its part of the columns.
# Checked with --dry-run only; it has not been run on a GPU.
seed_everything: 0
data:
  train: synthetic
  n_rows: 100000000
  n_features: 128
  validation: 0.01
model:
  class_path: AdaBoostClassifier
  init_args:
    n_estimators: 1000
    algorithm: gentle
trainer:
  accelerator: gpu
  devices: 8
