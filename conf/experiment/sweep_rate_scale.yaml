# @package _global_
# A 128 by 128 map of the rate against the initial scale, with one seed.
defaults:
  - override /model: narrow
  - _self_

data: {samples: null}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: ${log_range:0.03,100,128}
      model.init_scale: ${log_range:0.01,30,128}
