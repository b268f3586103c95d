# A Boolean formula; its names, in alphabetical order, are the inputs.
_target_: gatelab.tasks.expression.Expression
expression: a ^ (b & ~c)
