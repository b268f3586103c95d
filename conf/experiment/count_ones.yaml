# @package _global_
# A softmax over five classes: how many of four inputs are 1?
defaults:
  - override /data: count_ones
  - override /model: wide
  - override /objective: cross_entropy
  - _self_

data: {bits: 4}
