_target_: gatelab.tasks.gates.Gate
gate: "nand"
samples: 100
