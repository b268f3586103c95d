# (w1.x + b1)(w2.x + b2), with no hidden layer.
_target_: gatelab.heads.Polynomial
degree: 2
shared: false # every factor has the same w
pinned: false # b1 is fixed at 0
init: uniform
bias_init: null # null is the same as init
init_scale: 1.0
