# A learned gate weighs the members for each row.
seed_everything: 0
data:
  train: synthetic
  n_rows: 3000
  n_features: 8
  validation: 0.2
  test: 0.2
model:
  class_path: BlendingClassifier
  init_args:
    method: conditional
    estimators:
      boost:
        class_path: AdaBoostClassifier
        init_args:
          n_estimators: 60
          algorithm: gentle
      forest:
        class_path: RandomForestClassifier
        init_args:
          n_estimators: 30
          min_samples_leaf: 5
      tree:
        class_path: DecisionTreeClassifier
        init_args:
          max_depth: 4
