# 2-4-1 on a gate. The other multilayer presets change only `hidden`.
_target_: gatelab.heads.MLP
hidden: [4] # the preset's layers, which depth and width reshape
depth: null # hidden layers: more repeats the last width, fewer cuts the list
width: null # one number for all layers, or one for each
activation: sigmoid # one name for all hidden layers, or one for each
dropout: 0.0 # the chance that a hidden unit is left out of a training row
bias: true
output_bias: true # false leaves the last layer alone without one
init: uniform
bias_init: null # null is the same as init
init_scale: 1.0
