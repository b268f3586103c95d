# @package _global_
# Adam on two hidden units. Compare with optimizer=sgd.
defaults:
  - shared/sampled
  - override /model: narrow
  - override /optimizer: adam
  - _self_

model: {init: positive, bias_init: zeros}
