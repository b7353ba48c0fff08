# Four runs of gradient boosting on a bundled table: torch-boost sweep configs/sweep.yaml --out runs/sweep
seed_everything: 0
data:
  train: breast_cancer
  validation: 0.3
model:
  class_path: GradientBoostingClassifier
  init_args:
    n_estimators: 60
    early_stopping_rounds: 10
sweep:
  model.learning_rate: [0.1, 0.3]
  model.max_depth: [2, 4]
