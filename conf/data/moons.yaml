# Two half circles that reach into each other.
_target_: gatelab.tasks.clouds.Moons
points: 400
spread: 0.3 # the deviation of the points around their shape
val_size: 0.25
