from pathlib import Path

SUPPORT = Path(__file__).parent
SAMPLES = SUPPORT.parent / "samples"
ROOT = SUPPORT.parents[1]
