# Two arms that wind around each other.
_target_: gatelab.tasks.clouds.Spiral
points: 400
spread: 0.2 # the deviation of the points around their shape
turns: 1.0
val_size: 0.25
