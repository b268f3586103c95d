# bce for two classes, cross_entropy for more, and regression for a continuous target.
_target_: gatelab.objectives.for_classes
reduction: mean
