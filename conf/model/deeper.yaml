# Three hidden layers.
defaults:
  - mlp
  - _self_

hidden: [10, 10, 10]
