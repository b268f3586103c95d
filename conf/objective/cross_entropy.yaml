# A softmax over the classes, with cross-entropy.
_target_: gatelab.objectives.SoftmaxCrossEntropy
reduction: mean
