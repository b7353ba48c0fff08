# Gradient boosting: the nested spheres, until the validation rows' log loss stops falling.
seed_everything: 0
data:
  train: spheres
  n_rows: 10000
  validation: 0.3
  test: 0.5
model:
  class_path: GradientBoostingClassifier
  init_args:
    n_estimators: 100
    learning_rate: 0.3
    max_depth: 3
    subsample: 0.8
    early_stopping_rounds: 10
