# (a + b) mod p from two one-hot inputs. experiment=modular_grokking has a network that learns it.
_target_: gatelab.tasks.modular.Modular
p: 23
operation: add # or subtract, multiply
val_size: 0.2
