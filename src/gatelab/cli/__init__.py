"""The commands. Only this package sees a Hydra config."""
