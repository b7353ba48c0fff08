# The most accurate model with no tuning: boosted trees and a network, fitted in folds and blended.
seed_everything: 0
data:
  train: synthetic
  n_rows: 1000
  n_features: 8
  validation: 0.2
  test: 0.2
model:
  class_path: AutoClassifier
  init_args:
    cv: 3
