"""Pictures for TensorBoard's Images tab."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tensorboard.compat.proto.summary_pb2 import Summary

from gatelab.analysis.network import Network
from gatelab.analysis.plots.style import BLUE, GREY, INK, ORANGE, OUTPUT_COLOURS, Picture, encoded
from gatelab.analysis.plots.surface import LABELLED_ROWS, Plane
from population_trainer.engines.logs.board import write_events

GRID, PIXELS = 48, 240
SHADES = 200  # of a frame's palette; the entry after them is for outputs that are not finite


def _summary(tag: str, png: bytes) -> Summary:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def write_pictures(folder: Path, pictures: list[Picture], step: int = 0) -> None:
    summaries = [(step, _summary(f"figures/{Path(p.name).stem}", p.content)) for p in pictures]
    write_events(folder, "figures", summaries)


def write_surfaces(folder: Path, network: Network) -> None:
    """One tag with an image for each step, which TensorBoard shows with a slider."""
    plane = Plane(network, len(network.steps), GRID)
    write_events(folder, "surface", [(step, _summary("surface", _frame(plane))) for step in network.replay()])


def _frame(plane: Plane) -> bytes:
    """A colour-mapped array with a palette, which costs a small part of what Matplotlib would."""
    network, (low, high) = plane.network, plane.network.output_range
    outputs, margins = (
        np.asarray(
            Image.fromarray(values[::-1].clip(-1e30, 1e30).astype("f")).resize(
                (PIXELS, PIXELS), Image.Resampling.BILINEAR
            )
        )
        for values in plane.answers()
    )
    shades = np.nan_to_num(((outputs - low) / (high - low)).clip(0, 1) * (SHADES - 1), nan=SHADES)
    image = Image.fromarray(shades.astype(np.uint8))
    image.putpalette(
        OUTPUT_COLOURS(np.append(np.linspace(0, 1, SHADES), np.nan), bytes=True)[:, :3].tobytes()
    )
    draw, is_one = ImageDraw.Draw(image), margins > 0
    down, across = np.nonzero(
        (is_one != np.roll(is_one, 1, 0))[1:, 1:] | (is_one != np.roll(is_one, 1, 1))[1:, 1:]
    )
    draw.point(np.stack([across, down], axis=1).ravel().tolist(), INK)
    x, y, w = (values[: 16 * LABELLED_ROWS].numpy() for values in network.rows)
    for (left, up), target, weight in zip((plane.cells_of(x) + 0.5) * PIXELS / plane.side, y, w, strict=True):
        colour = GREY if not weight[0] else ORANGE if target[0] else BLUE
        draw.circle((left, PIXELS - up), 8 if len(x) <= LABELLED_ROWS else 3, colour, "white")
    return encoded(image, compress_level=1)
