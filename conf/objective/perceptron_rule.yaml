# A step output. Under SGD this is Rosenblatt's rule.
_target_: gatelab.objectives.PerceptronRule
reduction: sum
