# AdaBoost on exact stumps: the nested spheres of Elements of Statistical Learning, 10.1, with about 2,000 training rows.
seed_everything: 0
log_train_error: true
data:
  train: spheres
  n_rows: 10000
  validation: 0.3
  test: 0.5
model:
  class_path: AdaBoostClassifier
  init_args:
    n_estimators: 400
    algorithm: real
