"""The look that all figures share, and how a figure becomes a file."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import NullLocator
from PIL import Image

from population_trainer.core.system.atomic import replacing

# From Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PINK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
INK, GREY, PALE = "#222222", "#666666", "#dddddd"
OUTPUT_COLOURS = LinearSegmentedColormap.from_list("output", ["#4a9fd4", "#f7f7f7", "#f0ae35"]).with_extremes(
    bad=PALE
)
UNIT_COLOURS = matplotlib.colormaps["cividis"]
DOTS_PER_INCH = 110
STYLE = {
    "text.parse_math": False,  # a $ in a user's column name is text
    "figure.dpi": DOTS_PER_INCH,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "grid.color": "#eeeeee",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "image.origin": "lower",
    "image.interpolation": "nearest",
}
TITLE_LETTERS, CAPTION_LETTERS, LINE = 10.5, 15, 0.17  # letters in an inch, and inches in a line
PHONE_INCHES = 4.6  # the widest figure whose text can still be read on a phone
_IS_FOR_PHONE = ContextVar("is_for_phone", default=False)


@dataclass(frozen=True)
class Picture:
    name: str  # of its file
    description: str
    content: bytes
    for_phone: "Picture | None" = None  # the same with its panels stacked, if it is too wide for one

    @property
    def size(self) -> tuple[int, int]:
        return Image.open(io.BytesIO(self.content)).size

    @property
    def fits_phone(self) -> bool:
        return self.size[0] <= PHONE_INCHES * DOTS_PER_INCH

    def save(self, folder: Path) -> None:
        with replacing(folder / self.name) as file:
            file.write(self.content)


@contextmanager
def styled() -> Iterator[None]:
    """Ticks are made while a figure is rendered, so this must enclose both drawing and rendering."""
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # such a letter is drawn as a box
        yield


@contextmanager
def for_phone() -> Iterator[None]:
    """Inside this, `sheet` stacks and narrows its panels. The text keeps its size."""
    token = _IS_FOR_PHONE.set(True)
    try:
        yield
    finally:
        _IS_FOR_PHONE.reset(token)


def sheet(
    title: str,
    caption: str,
    panel: tuple[float, float],
    count: int = 1,
    columns: int = 4,
    left: float = 0.75,
    right: float = 0.3,
    bottom: float = 0.55,
    gap: tuple[float, float] = (0.75, 0.8),
    heading_lines: int = 1,
    narrowest: float = 2.2,
) -> tuple[Figure, list[Axes]]:
    """A figure of equal panels. Sizes are in inches and fixed, as a layout engine would draw it all twice."""
    columns = min(columns, count)
    if _IS_FOR_PHONE.get():
        if columns > 1 and not gap[1]:  # one row until now, so the gaps held each panel's colour bar
            gap, right = (gap[0], bottom + 0.35), max(right, gap[0] / 2.5)
        room = PHONE_INCHES - left - right
        columns = min(columns, max(1, int((room + gap[0]) / (panel[0] + gap[0]))))
        panel = min(panel[0], max(room, narrowest)), panel[1]
    rows = -(-count // columns)
    width = max(4.0, left + columns * (panel[0] + gap[0]) - gap[0] + right)
    titles = textwrap.wrap(title, int((width - 0.3) * TITLE_LETTERS), max_lines=3)
    captions = textwrap.wrap(caption, int((width - 0.3) * CAPTION_LETTERS), max_lines=8)
    caption_top = 0.16 + 1.2 * LINE * len(titles)
    top = caption_top + LINE * (len(captions) + heading_lines) + 0.19
    height = top + rows * (panel[1] + gap[1]) - gap[1] + bottom

    figure = Figure((width, height))
    FigureCanvasAgg(figure)
    placed: dict[str, Any] = {"va": "top", "transform": figure.dpi_scale_trans}
    figure.text(0.15, height - 0.12, "\n".join(titles), size=11, weight="bold", color=INK, **placed)
    figure.text(0.15, height - caption_top, "\n".join(captions), size=8.5, color=GREY, **placed)
    figure.set_label(f"{title}. {caption}")
    panels = []
    for row, column in (divmod(k, columns) for k in range(count)):
        x, y = left + column * (panel[0] + gap[0]), height - top - panel[1] - row * (panel[1] + gap[1])
        panels.append(figure.add_axes((x / width, y / height, panel[0] / width, panel[1] / height)))
    return figure, panels


def colour_bar(beside: Axes, colours: ScalarMappable, label: str, **options: Any) -> Colorbar:
    figure, box = beside.figure, beside.get_position()
    inch = figure.dpi / figure.bbox.width
    place = figure.add_axes((box.x1 + 0.12 * inch, box.y0, 0.12 * inch, box.height))
    bar = figure.colorbar(colours, cax=place, label=label, **options)
    plain_ticks(place.yaxis)
    return bar


def scatter(panel: Axes, places: np.ndarray, area: float, colour: Any, **style: Any) -> None:
    panel.scatter(places[:, 0], places[:, 1], area, colour, **style)


def short_number(value: float, _place: float = 0) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def shortened(text: str, most: int = 24) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def plain_ticks(axis: Axis) -> None:
    """A logarithmic axis would write its labels as mathematics, which is switched off."""
    axis.set_major_formatter(short_number)
    axis.set_minor_locator(NullLocator())


def spans_decades(values: np.ndarray) -> bool:
    """Whether a logarithmic scale suits. A zero is simply below its lower end."""
    positive = values[np.isfinite(values) & (values > 0)]
    return len(positive) > 0 and not (values < 0).any() and positive.max() / 30 > positive.min()


def keep_apart(labels: Iterable[Text]) -> None:
    """Hides each label that would touch an earlier one."""
    taken: list[Any] = []
    for label in labels:
        if label.get_text() and not label.get_rotation():  # a slanted label's box is mostly empty
            box = label.get_window_extent().expanded(1, 0.8).padded(2, 0)
            if box.count_overlaps(taken):
                label.set_visible(False)
            else:
                taken.append(box)


def pixels_of(figure: Figure) -> Image.Image:
    return Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")  # type: ignore[attr-defined]


def encoded(image: Image.Image, form: str = "png", **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def rendered(name: str, figure: Figure) -> Picture:
    figure.canvas.draw()
    return Picture(f"{name}.png", str(figure.get_label()), encoded(pixels_of(figure)))
