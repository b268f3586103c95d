# Two hidden layers.
defaults:
  - mlp
  - _self_

hidden: [10, 5]
