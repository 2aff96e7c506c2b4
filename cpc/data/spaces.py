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

LEAST_SIDE = 16  # A smaller grid of bytes holds codes, and is no image.
MOST_SIDE = 96  # A larger image is scaled down.
MAX_FEATURES = 100_000
Floats = NDArray[np.float32]
Route = tuple[Any, ...]  # The keys that lead to a part of a Dict or Tuple.
_CHOICES = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Observations:
    """A row holds an image's pixels, then real numbers, then flags that are 0 or 1."""

    def __init__(self, space: Space[Any]) -> None:
        leaves = dict(_leaves(space))
        boxes = {route: each for route, each in leaves.items() if isinstance(each, spaces.Box)}
        grids = [
            route for route, box in boxes.items() if box.dtype == np.uint8 and len(box.shape) > 1
        ]
        self._image = next((each for each in grids if _image_shape(boxes[each])), None)
        self._codes = [each for each in grids if not _image_shape(boxes[each])]
        self._reals = [each for each in boxes if each != self._image and each not in self._codes]
        self._choices = _choices_among(leaves)
        self.unused = [route for route in leaves if route not in boxes | self._choices]

        self.image = [] if self._image is None else _image_shape(boxes[self._image])
        self.reals = sum(math.prod(boxes[each].shape) for each in self._reals)
        self.flags = sum(8 * math.prod(boxes[each].shape) for each in self._codes)
        self.flags += sum(each.width for each in self._choices.values())
        if not 0 < self.reals + self.flags + bool(self.image) <= MAX_FEATURES:
            raise InputError(
                f"has observations of {self.reals + self.flags:,} numbers, where 1 to "
                f"{MAX_FEATURES:,} or a uint8 image are needed; register it with a wrapper"
            )

    def flatten(self, batch: Any) -> list[NDArray[Any]]:
        """The parts [B, ...] of each row, in order."""
        parts: list[NDArray[Any]] = (
            [] if self._image is None else [self._pixels(_at(batch, self._image))]
        )
        parts += [_at(batch, route) for route in self._reals]
        parts += [np.unpackbits(_at(batch, route), axis=-1) for route in self._codes]
        parts += [each.one_hot(_at(batch, route)) for route, each in self._choices.items()]
        return [each.reshape(len(each), -1) for each in parts]

    def _pixels(self, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        tensor = torch.from_numpy(np.ascontiguousarray(images))
        tensor = tensor[:, None] if tensor.ndim == 3 else tensor
        tensor = tensor.movedim(-1, -3) if tensor.shape[-1] < LEAST_SIDE else tensor
        tensor = tensor.flatten(1, -3)  # A stack of frames gives more channels.
        if list(tensor.shape[2:]) != self.image[:2]:
            tensor = F.interpolate(tensor, self.image[:2], mode="bilinear", antialias=True)
        return tensor.movedim(1, 3).numpy()


class Actions:
    """A row holds the number of each discrete choice, then real numbers, in -1 to 1 if bounded."""

    def __init__(self, space: Space[Any]) -> None:
        self._space, leaves = space, dict(_leaves(space))
        for odd in (e for e in leaves.values() if not isinstance(e, (*_CHOICES, spaces.Box))):
            raise InputError(f"takes actions of {odd}; register it with a wrapper")
        self._choices = _choices_among(leaves)
        self.choices = [int(size) for each in self._choices.values() for size in each.sizes]
        self.reals = sum(math.prod(e.shape) for e in leaves.values() if isinstance(e, spaces.Box))
        self._starts = np.cumsum([0, *self.choices])

    def unflatten(self, rows: Floats) -> Any:
        """What the vector environment takes."""
        columns = {"choices": 0, "reals": len(self.choices)}

        def take(kind: str, shape: tuple[int, ...]) -> Floats:
            first, columns[kind] = columns[kind], columns[kind] + math.prod(shape)
            return rows[:, first : columns[kind]].reshape(len(rows), *shape)

        def build(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(each) for key, each in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(map(build, space))
            if not isinstance(space, spaces.Box):
                chosen = take("choices", space.shape) + getattr(space, "start", 0)
                return chosen.astype(space.dtype)
            values = take("reals", space.shape)
            if space.is_bounded():
                values = space.low + (values + 1) / 2 * (space.high - space.low)
            values = values if space.dtype.kind == "f" else np.rint(values)
            return values.clip(space.low, space.high).astype(space.dtype)

        return build(self._space)

    def as_flags(self, rows: Floats) -> Floats:
        """[B, sum(choices) + reals]: each choice one-hot, and the reals clipped."""
        count = len(self.choices)
        flags = _one_hot(rows[:, :count].astype(int) + self._starts[:-1], self._starts[-1])
        return np.concatenate([flags, rows[:, count:].clip(-1, 1)], axis=1)


class _Choices:
    def __init__(self, space: Any) -> None:
        if isinstance(space, spaces.MultiBinary):
            self.sizes = np.full(math.prod(space.shape), 2)
        else:
            self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self.width = int(self.sizes.sum())
        self._offsets = self.sizes.cumsum() - self.sizes - np.ravel(getattr(space, "start", 0))

    def one_hot(self, values: NDArray[Any]) -> Floats:
        return _one_hot(values.reshape(len(values), -1).astype(int) + self._offsets, self.width)


def _choices_among(leaves: dict[Route, Any]) -> dict[Route, _Choices]:
    return {route: _Choices(each) for route, each in leaves.items() if isinstance(each, _CHOICES)}


def _one_hot(columns: NDArray[Any], width: int) -> Floats:
    flags = np.zeros((len(columns), width), np.float32)
    flags[np.arange(len(columns))[:, None], columns] = 1
    return flags


def _leaves(space: Space[Any], route: Route = ()) -> Iterator[tuple[Route, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, each in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(each, (*route, key))
    else:
        yield route, space


def _at(batch: Any, route: Route) -> Any:
    for key in route:
        batch = batch[key]
    return batch


def _image_shape(box: spaces.Box) -> list[int]:
    """Height, width and channels as the network sees them, or nothing if it is no image."""
    has_channels_last = len(box.shape) > 2 and box.shape[-1] < LEAST_SIDE
    height, width = box.shape[-3:-1] if has_channels_last else box.shape[-2:]
    if min(height, width) < LEAST_SIDE:
        return []
    channels = math.prod(box.shape) // (height * width)
    return [min(height, MOST_SIDE), min(width, MOST_SIDE), channels]
