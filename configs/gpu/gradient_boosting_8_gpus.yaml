# Gradient-boosted trees on eight GPUs. Each generates its shard of the rows, and keeps only that.
# Checked with --dry-run only; it has not been run on a GPU.
seed_everything: 0
data:
  train: synthetic
  n_rows: 1000000000
  n_features: 28
  validation: 0.001
model:
  class_path: GradientBoostingClassifier
  init_args:
    n_estimators: 1000
    learning_rate: 0.1
    max_depth: 8
    early_stopping_rounds: 50
trainer:
  accelerator: gpu
  devices: 8
