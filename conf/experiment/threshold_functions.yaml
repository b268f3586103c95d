# @package _global_
# A perceptron on every function of 2, 3 and 4 inputs. It solves the linearly separable ones.
defaults:
  - override /data: function
  - override /model: perceptron
  - override /objective: perceptron_rule
  - _self_

data: {number: null, signed: true}
model: {init: zeros} # with a rate of 1, every weight is then a whole number
optimizer: {lr: 1.0}
stop: {when_solved: true}
judge_every: 1
trainer: {max_steps: 1000}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.bits: 2,3,4
