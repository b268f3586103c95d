layer_norms:
  _target_: gatelab.callbacks.LayerNorms
