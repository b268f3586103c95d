# One circle inside another.
_target_: gatelab.tasks.clouds.Circles
points: 400
spread: 0.2 # the deviation of the points around their shape
val_size: 0.25
