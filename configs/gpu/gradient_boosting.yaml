# Gradient-boosted trees on ten million rows, on one GPU. For more, pass --trainer.devices.
# Checked with --dry-run only; it has not been run on a GPU.
seed_everything: 0
data:
  train: synthetic
  n_rows: 10500000
  n_features: 28
  validation: 0.05
model:
  class_path: GradientBoostingClassifier
  init_args:
    n_estimators: 1000
    learning_rate: 0.1
    max_depth: 6
    early_stopping_rounds: 50
trainer:
  accelerator: gpu
  devices: 1
