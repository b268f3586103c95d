# One wide hidden layer.
defaults:
  - mlp
  - _self_

hidden: [10]
