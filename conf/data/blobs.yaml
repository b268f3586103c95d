# XOR of four clouds of points.
_target_: gatelab.tasks.clouds.Blobs
points: 400
spread: 0.4 # the deviation of the points around their shape
val_size: 0.25
