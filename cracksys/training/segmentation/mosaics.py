"""Conversion between patches and 2 x 2 mosaics, for NumPy arrays and torch tensors. Axes 1 and 2 are y and x."""

from typing import Any


def patches_to_mosaics(patches: Any) -> Any:
    """Join every four consecutive `patches` into one mosaic, in row-major order."""
    _, size, _, *channels = patches.shape
    grid = patches.reshape(-1, 2, 2, size, size, *channels)
    return grid.swapaxes(2, 3).reshape(-1, 2 * size, 2 * size, *channels)


def mosaics_to_patches(mosaics: Any) -> Any:
    """Split each of `mosaics` into four patches. This is the inverse of patches_to_mosaics."""
    _, mosaic_size, _, *channels = mosaics.shape
    size = mosaic_size // 2
    grid = mosaics.reshape(-1, 2, size, 2, size, *channels)
    return grid.swapaxes(2, 3).reshape(-1, size, size, *channels)
