# Bit r of the number is the output of row r, as in Wolfram's rules; null is every function.
_target_: gatelab.tasks.families.NumberedFunction
bits: 3
number: 110
