# No hidden layer, so one straight boundary.
defaults:
  - mlp
  - _self_

hidden: []
