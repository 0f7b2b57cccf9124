"""Give a loaded image dataset another size, as `image_size` asks."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from mlhw.datasets import disk
from mlhw.datasets.preprocessing import Scale, of_bytes
from mlhw.datasets.records import Array, Loaded, OnProgress, Split, fingerprint
from mlhw.workloads.dataset_info import DatasetInfo


def resized_info(info: DatasetInfo, side: int | None) -> DatasetInfo:
    if side is None or info.kind != "image" or info.input_shape[1:] == (side, side):
        return info
    shape = (info.input_shape[0], side, side)
    return info.but(input_shape=shape, streamed=info.n_samples * prod(shape) > disk.stream_above_bytes())


def resized(loaded: Loaded, side: int | None, progress: OnProgress) -> Loaded:
    info = resized_info(loaded.info, side)
    if info is loaded.info:
        return loaded
    mean, std, parts = loaded.mean, loaded.std, [loaded.train.x, loaded.test.x]
    pixels = loaded.preprocessing.pixels
    if loaded.train.x.dtype != np.uint8:
        # Bytes take a quarter of the room; the mean and deviation lead back to the same values.
        low = min(float(part.min()) for part in parts)
        high = max(float(part.max()) for part in parts)
        span = high - low if high != low else 1.0
        parts = [np.rint((part - low) * (255 / span)).astype(np.uint8) for part in parts]
        mean, std = (-low / span,) * info.input_shape[0], (1 / span,) * info.input_shape[0]
        if pixels:
            was_mean, was_std = map(np.array, pixels.scale)
            to_bytes = Scale(tuple((was_mean + low * was_std).tolist()), tuple((was_std * span / 255).tolist()))
            pixels = pixels._replace(to_bytes=to_bytes, scale=of_bytes(pixels.shape, mean, std).scale)
    train, test = (_resized_part(part, info, progress) for part in parts)
    done = replace(loaded.preprocessing, pixels=pixels)
    return Loaded(info, Split(train, loaded.train.y), Split(test, loaded.test.y), mean, std, done)


def _resized_part(x: Array, info: DatasetInfo, progress: OnProgress) -> Array:
    shape = (len(x), *info.input_shape)
    images = _resized_images(x, shape[-1], progress)
    if info.streamed:
        return disk.store(disk.cache_dir() / f"{fingerprint(x)}-{shape[-1]}.u8", images, shape)
    return np.fromiter(images, dtype=np.dtype((np.uint8, info.input_shape)), count=len(x))


def _resized_images(x: Array, side: int, progress: OnProgress) -> Iterator[Array]:
    from PIL import Image

    for done, image in enumerate(x):
        if done % 512 == 0:
            progress("Resizing images", done, len(x))
        planes = (Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR) for plane in image)
        yield np.stack([np.asarray(plane) for plane in planes])
