# The smallest network that can do XOR. It often fails to learn it.
defaults:
  - mlp
  - _self_

hidden: [2]
