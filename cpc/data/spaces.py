"""Gymnasium's spaces as flat arrays, for a batch of environments at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cpc.errors import InputError

MIN_SIDE = 16  # A smaller grid of bytes holds codes, and is no image.
MAX_SIDE = 96  # A larger image is scaled down.
MAX_FEATURES = 100_000
Floats = NDArray[np.float32]
Route = tuple[Any, ...]  # These keys lead to a part of a Dict or Tuple space.
_DISCRETE_SPACES = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Observations:
    """Flattens observations into rows: an image's pixels, then real numbers, then flags of 0 or 1.

    The first large grid of bytes is the image. Small grids of bytes hold codes, and become a flag
    for each bit. Discrete values become one-hot flags, and every other Box gives real numbers.

    Attributes:
        image: The image's height, width and channels in a row, or an empty list.
        reals: The number of real numbers in a row.
        flags: The number of flags in a row.
        unused: The routes to the parts that cannot be flattened, such as text.
    """

    def __init__(self, space: Space[Any]) -> None:
        leaves = dict(_leaves(space))
        boxes = {route: leaf for route, leaf in leaves.items() if isinstance(leaf, spaces.Box)}
        grids = [
            route for route, box in boxes.items() if box.dtype == np.uint8 and len(box.shape) > 1
        ]
        self._image_route = next((route for route in grids if _image_shape(boxes[route])), None)
        self._code_routes = [route for route in grids if not _image_shape(boxes[route])]
        self._real_routes = [
            route for route in boxes if route not in (self._image_route, *self._code_routes)
        ]
        self._choices = _choices_among(leaves)
        self.unused = [route for route in leaves if route not in boxes | self._choices]

        self.image = [] if self._image_route is None else _image_shape(boxes[self._image_route])
        self.reals = sum(math.prod(boxes[route].shape) for route in self._real_routes)
        self.flags = sum(8 * math.prod(boxes[route].shape) for route in self._code_routes)
        self.flags += sum(choices.width for choices in self._choices.values())
        features = self.reals + self.flags + (1 if self.image else 0)
        if not 0 < features <= MAX_FEATURES:
            raise InputError(
                f"has observations of {self.reals + self.flags:,} numbers, where 1 to "
                f"{MAX_FEATURES:,} or a uint8 image are needed; register it with a wrapper"
            )

    def flatten(self, batch: Any) -> list[NDArray[Any]]:
        """Return the parts [B, width] of a batch of observations, in their order within a row."""
        parts: list[NDArray[Any]] = []
        if self._image_route is not None:
            parts.append(self._pixels(_at(batch, self._image_route)))
        parts += [_at(batch, route) for route in self._real_routes]
        parts += [np.unpackbits(_at(batch, route), axis=-1) for route in self._code_routes]
        parts += [choices.one_hot(_at(batch, route)) for route, choices in self._choices.items()]
        return [part.reshape(len(part), -1) for part in parts]

    def _pixels(self, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Bring a batch of images to the shape [B, height, width, channels] of `self.image`."""
        tensor = torch.from_numpy(np.ascontiguousarray(images))
        if tensor.ndim == 3:  # Grey images have no axis of channels.
            tensor = tensor[:, None]
        if tensor.shape[-1] < MIN_SIDE:  # So short an axis holds the channels.
            tensor = tensor.movedim(-1, -3)
        tensor = tensor.flatten(1, -3)  # A stack of frames gives more channels.
        if list(tensor.shape[2:]) != self.image[:2]:
            tensor = F.interpolate(tensor, self.image[:2], mode="bilinear", antialias=True)
        return tensor.movedim(1, 3).numpy()


class Actions:
    """Turns an agent's rows into actions of the environment's space.

    A row holds the number of each discrete choice, from 0, and then real numbers. The range -1 to
    1 of a real number is mapped to the bounds of its Box, if it has bounds.

    Attributes:
        choices: The number of options in each discrete choice.
        reals: The number of real numbers in a row.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        leaves = dict(_leaves(space))
        self.choices: list[int] = []
        self.reals = 0
        for leaf in leaves.values():
            if isinstance(leaf, spaces.Box):
                self.reals += math.prod(leaf.shape)
            elif isinstance(leaf, _DISCRETE_SPACES):
                self.choices += _Choices(leaf).sizes.tolist()
            else:
                raise InputError(f"takes actions of {leaf}; register it with a wrapper")
        self._flag_starts = np.cumsum([0, *self.choices])

    def unflatten(self, rows: Floats) -> Any:
        """Turn rows [B, len(choices) + reals] into a batch that the vector environment takes."""
        count = len(self.choices)
        return _build_action(self._space, _Columns(rows[:, :count]), _Columns(rows[:, count:]))

    def as_flags(self, rows: Floats) -> Floats:
        """Return [B, sum(choices) + reals], with each choice one-hot and the reals clipped."""
        count = len(self.choices)
        columns = rows[:, :count].astype(int) + self._flag_starts[:-1]
        flags = _one_hot(columns, self._flag_starts[-1])
        return np.concatenate([flags, rows[:, count:].clip(-1, 1)], axis=1)


class _Columns:
    """Hands out the columns of an array [B, width] from left to right."""

    def __init__(self, rows: Floats) -> None:
        self._rows = rows
        self._position = 0

    def take(self, shape: tuple[int, ...]) -> Floats:
        start = self._position
        self._position += math.prod(shape)
        return self._rows[:, start : self._position].reshape(len(self._rows), *shape)


def _build_action(space: Any, choices: _Columns, reals: _Columns) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _build_action(part, choices, reals) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build_action(part, choices, reals) for part in space)
    if not isinstance(space, spaces.Box):
        chosen = choices.take(space.shape) + getattr(space, "start", 0)
        return chosen.astype(space.dtype)
    values = reals.take(space.shape)
    if space.is_bounded():
        values = space.low + (values + 1) / 2 * (space.high - space.low)
    if space.dtype.kind != "f":
        values = np.rint(values)
    return values.clip(space.low, space.high).astype(space.dtype)


class _Choices:
    """The choices of one discrete space, with `sizes` options each and `width` in all."""

    def __init__(self, space: Any) -> None:
        if isinstance(space, spaces.MultiBinary):
            self.sizes = np.full(math.prod(space.shape), 2)
        else:
            self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self.width = int(self.sizes.sum())
        first_columns = self.sizes.cumsum() - self.sizes
        self._offsets = first_columns - np.ravel(getattr(space, "start", 0))

    def one_hot(self, values: NDArray[Any]) -> Floats:
        return _one_hot(values.reshape(len(values), -1).astype(int) + self._offsets, self.width)


def _choices_among(leaves: dict[Route, Any]) -> dict[Route, _Choices]:
    return {
        route: _Choices(leaf)
        for route, leaf in leaves.items()
        if isinstance(leaf, _DISCRETE_SPACES)
    }


def _one_hot(columns: NDArray[Any], width: int) -> Floats:
    """Return flags [B, width] that are 1 in each row's `columns` [B, choices]."""
    flags = np.zeros((len(columns), width), np.float32)
    flags[np.arange(len(columns))[:, None], columns] = 1
    return flags


def _leaves(space: Space[Any], route: Route = ()) -> Iterator[tuple[Route, Any]]:
    """Yield each space that is no Dict or Tuple, after the route to it."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(part, (*route, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space):
            yield from _leaves(part, (*route, position))
    else:
        yield route, space


def _at(batch: Any, route: Route) -> Any:
    for key in route:
        batch = batch[key]
    return batch


def _image_shape(box: spaces.Box) -> list[int]:
    """Return the height, width and channels that the network sees, or nothing for no image."""
    has_channels_last = len(box.shape) > 2 and box.shape[-1] < MIN_SIDE
    height, width = box.shape[-3:-1] if has_channels_last else box.shape[-2:]
    if min(height, width) < MIN_SIDE:
        return []
    channels = math.prod(box.shape) // (height * width)
    return [min(height, MAX_SIDE), min(width, MAX_SIDE), channels]
