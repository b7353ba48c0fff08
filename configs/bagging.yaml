# Bagged full trees, each on a bootstrap sample of the rows.
seed_everything: 0
log_train_error: true
data:
  train: breast_cancer
  validation: 0.2
  test: 0.2
model:
  class_path: BaggingClassifier
  init_args:
    estimator:
      class_path: DecisionTreeClassifier
    n_estimators: 100
