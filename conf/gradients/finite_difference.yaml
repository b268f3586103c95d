_target_: gatelab.finite_differences.FiniteDifferences
step: 1e-4
