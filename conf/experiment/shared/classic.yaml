# @package _global_
# The four rows as one batch, under plain SGD, judged after every update.

data: {samples: null}
optimizer: {lr: 0.1}
judge_every: 1
