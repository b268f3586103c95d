# The sum of two numbers of this many bits each, in bits + 1 outputs.
_target_: gatelab.tasks.families.Adder
bits: 2
