"""The engines. None changes what is computed, only how fast; see docs/architecture.md."""
