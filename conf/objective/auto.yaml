# bce for two classes, and cross_entropy for more.
_target_: gatelab.objectives.for_classes
reduction: mean
