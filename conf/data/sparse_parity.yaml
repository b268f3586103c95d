# The parity of the first k inputs; the others are distractions.
_target_: gatelab.tasks.families.SparseParity
bits: 8
k: 3
