"""Convolutions and pooling, written as products and reductions over sliding windows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten
Sizes = Sequence[int]


class Slide(NamedTuple):
    """How a window moves along one axis."""

    rounds_up: bool
    length: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def stops(self) -> int:
        room = self.length + 2 * self.padding - self.span
        if not self.rounds_up:
            return room // self.stride + 1
        # A last window may hang over the end, but must not start in the padding.
        return min(math.ceil(room / self.stride) + 1, math.ceil((self.length + self.padding) / self.stride))


def _slides(lengths: Sizes, *options: Sizes, rounds_up: bool = False) -> list[Slide]:
    """`options` are the taps, strides, paddings and dilations. A single number serves for every axis."""
    each = [list(option) * len(lengths) if len(option) == 1 else option for option in options]
    return [Slide(rounds_up, *numbers) for numbers in zip(lengths, *each, strict=True)]


def _windows(x: Tensor, slides: list[Slide], fill: float = 0) -> Tensor:
    """From [..., *lengths] to [..., *stops, *taps]."""
    margins = [
        margin
        for s in reversed(slides)
        for margin in (s.padding, max(0, (s.stops - 1) * s.stride + s.span - s.padding - s.length))
    ]
    x = torch.constant_pad_nd(x, margins, fill) if any(margins) else x
    for axis, slide in enumerate(slides, x.dim() - len(slides)):
        x = x.unfold(axis, slide.span, slide.stride).narrow(axis, 0, slide.stops)[..., :: slide.dilation]
    return x


def _overlaid(windows: Tensor, slides: list[Slide]) -> Tensor:
    """The gradient of `_windows`: each cell gets the sum of the taps that lay on it."""
    first_of_taps = windows.dim() - len(slides)
    for axis, slide in enumerate(slides, first_of_taps - len(slides)):
        taps = torch.arange(slide.taps)
        starts = torch.arange(slide.length)[:, None] + slide.padding - taps * slide.dilation
        stops = starts // slide.stride
        exists = (starts % slide.stride == 0) & (stops >= 0) & (stops < slide.stops)
        cells = windows.movedim((axis, first_of_taps), (-2, -1))[..., stops.where(exists, 0), taps]
        windows = cells.where(exists, 0).sum(-1).movedim(-1, axis)
    return windows


def _patches(x: Tensor, slides: list[Slide], groups: int) -> Tensor:
    """As [groups, rows and stops, channels and taps]."""
    windows = _windows(x, slides).unflatten(1, (groups, -1)).movedim(2, 2 + len(slides)).transpose(0, 1)
    return windows.flatten(2 + len(slides)).flatten(1, -2)


def _unpatched(x: Tensor, weight: Tensor, slides: list[Slide], groups: int) -> Tensor:
    """Each cell of `x` spreads its filters over its window: the gradient of a convolution's input."""
    patches = _by_group(x, groups).bmm(weight.reshape(groups, len(weight) // groups, -1))
    patches = patches.view(groups, len(x), *x.shape[2:], *weight.shape[1:])
    return _overlaid(patches.transpose(0, 1).movedim(2 + len(slides), 2), slides).flatten(1, 2)


def _by_group(x: Tensor, groups: int) -> Tensor:
    """As [groups, rows and cells, channels]."""
    return x.movedim(1, -1).reshape(-1, groups, x.shape[1] // groups).transpose(0, 1)


def _filtered(x: Tensor, weight: Tensor, bias: Tensor | None, slides: list[Slide], groups: int) -> Tensor:
    result = _patches(x, slides, groups).bmm(weight.reshape(groups, len(weight) // groups, -1).mT)
    result = result if bias is None else result + bias.view(groups, 1, -1)
    return result.transpose(0, 1).reshape(len(x), *(slide.stops for slide in slides), -1).movedim(-1, 1)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    slides = _slides(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    if not is_transposed:
        return _filtered(x, weight, bias, slides, groups)
    slides = [  # over the result, with a stop for each cell of x
        s._replace(length=(s.length - 1) * s.stride + s.span - 2 * s.padding + extra)
        for s, extra in zip(slides, cycle(output_padding))
    ]
    if tuple(slide.stops for slide in slides) != x.shape[2:]:  # the output's padding is a whole stride
        return NotImplemented
    result = _unpatched(x, weight, slides, groups)
    return result if bias is None else result + bias.view(-1, *[1] * len(slides))


def _convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    _output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    image, features = (gradient, x) if is_transposed else (x, gradient)
    slides = _slides(image.shape[2:], weight.shape[2:], stride, padding, dilation)
    if tuple(slide.stops for slide in slides) != features.shape[2:]:
        return NotImplemented
    of_input = partial(_filtered, bias=None) if is_transposed else _unpatched
    return (
        of_input(gradient, weight, slides=slides, groups=groups) if wanted[0] else None,
        _by_group(features, groups).mT.bmm(_patches(image, slides, groups)).view(weight.shape)
        if wanted[1]
        else None,
        _by_group(gradient, groups).sum(1).flatten() if wanted[2] else None,
    )


def _slides_of_pool(
    axes: int,
    x: Tensor,
    taps: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    rounds_up: bool = False,
) -> list[Slide]:
    return _slides(x.shape[-axes:], taps, stride or taps, padding, dilation, rounds_up=rounds_up)


def _places(slides: list[Slide]) -> Tensor:
    """Each tap's place in the flattened input. The padding comes after all of them."""
    lengths = [slide.length for slide in slides]
    return _windows(torch.arange(math.prod(lengths)).view(lengths), slides, math.prod(lengths))


def _first_largest(values: Tensor, places: Tensor, axes: int) -> tuple[Tensor, Tensor]:
    """The largest value over some last axes, and the first of its places."""
    last = list(range(-axes, 0))
    largest = values.amax(last)
    is_largest = (values == largest[(..., *[None] * axes)]) | values.isnan()
    return largest, places.where(is_largest, torch.iinfo(places.dtype).max).amin(last)


def _max_pool(axes: int, x: Tensor, *options: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    slides = _slides_of_pool(axes, x, *options)
    return _first_largest(_windows(x, slides, -math.inf), _places(slides), axes)


def _max_pool_backward(axes: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    *options, chosen = rest
    slides, for_each_tap = _slides_of_pool(axes, x, *options), (..., *[None] * axes)
    return _overlaid(gradient[for_each_tap].where(_places(slides) == chosen[for_each_tap], 0), slides)


def _slides_and_divisors(
    axes: int,
    x: Tensor,
    taps: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[list[Slide], Tensor | int]:
    slides = _slides_of_pool(axes, x, taps, stride, padding, (1,), rounds_up)
    counts = x.new_ones(())
    for slide in slides:
        starts = torch.arange(slide.stops) * slide.stride - slide.padding
        margin = slide.padding if counts_padding else 0
        ends = (starts + slide.taps).clamp(max=slide.length + margin)
        counts = counts[..., None] * (ends - starts.clamp(min=-margin))
    return slides, divisor or counts


def _average_pool(axes: int, x: Tensor, *options: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    slides, divisors = _slides_and_divisors(axes, x, *options)
    return _windows(x, slides).sum(list(range(-axes, 0))) / divisors


def _average_pool_backward(axes: int, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    slides, divisors = _slides_and_divisors(axes, x, *options)
    shares = (gradient / divisors)[(..., *[None] * axes)]
    return _overlaid(shares.expand(*gradient.shape, *(slide.taps for slide in slides)), slides)


def _adaptive_windows(lengths: Sizes, stops: Sizes) -> Tensor:
    """Which cells of a flattened image belong to each window, as [*stops, cells]."""

    def along(length: int, count: int) -> Tensor:
        stop, cell = torch.arange(count)[:, None], torch.arange(length)
        return (cell >= stop * length // count) & (cell * count < (stop + 1) * length)

    down, across = map(along, lengths, stops)
    return (down[:, None, :, None] & across[:, None]).flatten(2)


def _adaptive_average_pool(x: Tensor, stops: Sizes) -> Tensor:
    members = _adaptive_windows(x.shape[-2:], stops)
    return x.flatten(-2)[..., None, None, :].where(members, 0).sum(-1) / members.sum(-1)


def _adaptive_average_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    members = _adaptive_windows(x.shape[-2:], gradient.shape[-2:])
    return (gradient / members.sum(-1))[..., None].where(members, 0).sum((-3, -2)).view(x.shape)


def _adaptive_max_pool(x: Tensor, stops: Sizes) -> tuple[Tensor, Tensor]:
    members = _adaptive_windows(x.shape[-2:], stops)
    places = torch.arange(members.shape[-1]).where(members, members.shape[-1])
    return _first_largest(x.flatten(-2)[..., None, None, :].where(members, -math.inf), places, 1)


def _adaptive_max_pool_backward(gradient: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    is_chosen = chosen[..., None] == torch.arange(x.shape[-2:].numel())
    return gradient[..., None].where(is_chosen, 0).sum((-3, -2)).view(x.shape)


#: PyTorch pools a sequence as an image with one row.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.max_pool2d_with_indices.default: partial(_max_pool, 2),
    aten.max_pool3d_with_indices.default: partial(_max_pool, 3),
    aten.max_pool2d_with_indices_backward.default: partial(_max_pool_backward, 2),
    aten.max_pool3d_with_indices_backward.default: partial(_max_pool_backward, 3),
    aten.avg_pool2d.default: partial(_average_pool, 2),
    aten.avg_pool3d.default: partial(_average_pool, 3),
    aten.avg_pool2d_backward.default: partial(_average_pool_backward, 2),
    aten.avg_pool3d_backward.default: partial(_average_pool_backward, 3),
    aten._adaptive_avg_pool2d.default: _adaptive_average_pool,
    aten._adaptive_avg_pool2d_backward.default: _adaptive_average_pool_backward,
    aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    aten.adaptive_max_pool2d_backward.default: _adaptive_max_pool_backward,
}
