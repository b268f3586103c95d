"""A figure that follows a network through training: as a still, and as a GIF."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from gatelab.analysis.network import Network
from gatelab.analysis.plots.style import Picture, encoded, pixels_of, rendered

FRAME_MS = 100
NEARLY_WHITE = 248


@dataclass
class Scene:
    name: str
    network: Network
    figure: Figure  # all that stays the same
    paint: Callable[[], None]  # adds to the first panel what depends on the network's present weights

    def still(self) -> Picture:
        self.paint()
        return rendered(self.name, self.figure)

    def gif(self) -> Picture:
        frames = self._frames()
        # One palette for all frames keeps the text from flickering, and lets a frame store only its changes.
        samples = np.vstack([np.asarray(frame) for frame in frames[:: -max(1, len(frames) // 5)]])
        palette = Image.fromarray(samples).quantize(255, Image.Quantize.MAXCOVERAGE)
        colours = np.reshape(palette.getpalette() or [], (-1, 3))
        colours[colours.min(1) >= NEARLY_WHITE] = 255  # or the background could come out tinted
        palette.putpalette(colours.ravel().tolist())
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
        # It plays once, since most viewers cannot pause a GIF.
        content = encoded(first, "gif", save_all=True, append_images=rest, duration=FRAME_MS)
        return Picture(f"{self.name}.gif", f"{self.figure.get_label()} Through training.", content)

    def _frames(self) -> list[Image.Image]:
        """A frame for each of the network's steps. Text and ticks are slow, so they are drawn only once."""
        canvas, panel = self.figure.canvas, self.figure.axes[0]
        canvas.draw()
        background, fixed = canvas.copy_from_bbox(self.figure.bbox), set(panel.get_children())  # type: ignore[attr-defined]
        frames = []
        for step in self.network.replay():
            canvas.restore_region(background)  # type: ignore[attr-defined]
            self.paint()
            panel.text(1, 1.02, f"update {step:,}", ha="right", va="bottom", transform=panel.transAxes)
            painted = [artist for artist in panel.get_children() if artist not in fixed]
            for artist in sorted(painted, key=lambda artist: artist.get_zorder()):
                panel.draw_artist(artist)
                artist.remove()
            frames.append(pixels_of(self.figure))
        return frames
