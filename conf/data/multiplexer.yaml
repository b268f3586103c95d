# An address picks one of 2^address_bits data inputs.
_target_: gatelab.tasks.families.Multiplexer
address_bits: 2
