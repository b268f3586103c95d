"""Redraws docs/images with train.py, report.py and the examples. Name some images to redraw only those."""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

SCRIPTS = Path(__file__).parent
IMAGES = SCRIPTS.parent / "docs" / "images"
#: The arguments of train.py -> the images that come from its figures.
RUNS = {
    "model=narrow replicas=1000": {"headline": "gallery", "learning_curves": "curves"},
    "experiment=perceptron_gates data=and": {"and_surface": "surface"},
    "experiment=perceptron_gates": {"xor_perceptron": "surface"},
    # Seed 0 is among the failures in the gallery. The hidden layer is that of the first seed to succeed.
    "experiment=xor_narrow replicas=1000 replica=1": {
        "xor_narrow_gallery": "gallery",
        "xor_hidden_plane": "hidden_plane",
    },
    "experiment=quadratic_least_squares": {"quadratic_surface": "surface"},
    "experiment=count_ones": {"truth_table": "truth_table"},
    "experiment=grokking": {"grokking": "curves"},
    "experiment=universal_approximation": {"regression_fit": "fits", "error_against_width": "loss"},
    "experiment=sweep_depth_width_rate": {"sweep_heat_map": "solve_rate"},
    "experiment=sweep_rate_scale": {"rate_scale_map": "loss"},
    "experiment=parity_width": {"parity_width": "solve_rate"},
    "experiment=parity_degree": {"parity_degree": "solve_rate"},
    "experiment=threshold_functions": {"threshold_functions": "solve_rate"},
}
EXAMPLES = ["cross_validation", "edge_of_stability"]  # scripts that each draw the image of their name


def run(script: str, *arguments: str, folder: str | None = None) -> None:
    line = [sys.executable, SCRIPTS.absolute() / script, *arguments]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, cwd=folder)


def keep(path: Path, name: str) -> None:
    with Image.open(path) as image:  # a palette makes it small enough to keep in git
        small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    small.save(IMAGES / f"{name}.png", optimize=True)
    print(IMAGES / f"{name}.png")


def draw(arguments: str, images: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run("train.py", *arguments.split(), f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}")
        for name, figure in images.items():
            path = Path(folder, "figures", f"{figure}.png")
            if not path.exists():
                run("report.py", folder)
            keep(path, name)


if __name__ == "__main__":
    known = [name for images in RUNS.values() for name in images] + EXAMPLES
    wanted = set(sys.argv[1:] or known)
    if unknown := wanted.difference(known):
        sys.exit(f"Error: there is no image {unknown.pop()}; use any of {', '.join(known)}.")
    IMAGES.mkdir(exist_ok=True)
    for arguments, images in RUNS.items():
        if chosen := {name: figure for name, figure in images.items() if name in wanted}:
            draw(arguments, chosen)
    for name in wanted.intersection(EXAMPLES):
        with tempfile.TemporaryDirectory() as folder:
            run(f"{name}.py", folder=folder)
            keep(Path(folder, "outputs", f"{name}.png"), name)
