"""Random parameters and noise for a batch of square patches, on any device."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class RandomFields:
    """Draws one value, or one field of `size` x `size` values, for each of `count` patches.

    `rng` draws the choices that all of the patches share, and `generator` everything else.
    """

    count: int
    size: int
    rng: np.random.Generator
    generator: torch.Generator

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def draw_normal(self, *shape: int) -> Tensor:
        """Return standard normal values of `shape` for each patch."""
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Return values from `low` to `high`, of shape (count, `channels`, 1, 1)."""
        values = torch.empty(self.count, channels, 1, 1, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        """Return a value from `low` to `high` for each patch, with a uniform logarithm."""
        return self.draw_uniform(math.log(low), math.log(high)).exp()

    def draw_flag(self, probability: float) -> Tensor:
        """Return a boolean for each patch, which is true with `probability`."""
        return self.draw_uniform(0, 1) < probability

    def draw_shared(self, low: float, high: float) -> float:
        """Return one log-uniform value for all patches."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def draw_noise(self, period_px: float, stretch: float = 1, channels: int = 1) -> Tensor:
        """Return smooth noise of about unit variance, with features `period_px` wide and `stretch` times as tall."""
        rows, columns = (int(self.size / period) + 2 for period in (period_px * stretch, period_px))
        mode = "bicubic" if period_px > 6 else "bilinear"
        return F.interpolate(self.draw_normal(channels, rows, columns), (self.size,) * 2, mode=mode, align_corners=True)

    def draw_fractal_noise(self, period_px: float, stretch: float = 1) -> Tensor:
        """Return `draw_noise` with finer octaves added, so that its contours are ragged."""
        noise = self.draw_noise(period_px, stretch)
        decay = self.draw_uniform(0.2, 0.6)
        noise += decay * self.draw_noise(max(1.5, period_px / 4), math.sqrt(stretch))
        return noise + decay**2 * self.draw_noise(max(1.5, period_px / 16))

    def draw_wave(self, period_px: Tensor | float) -> Tensor:
        """Return noise along a line of 2 * `size` pixels of each patch, with features `period_px` long."""
        length = 2 * self.size
        knots = self.draw_normal(1, 1, length + 2)
        steps = torch.arange(length, device=knots.device) / period_px + self.draw_uniform(0, 1)
        index, fraction = steps.long().clamp(max=length), steps.frac()
        return torch.lerp(knots.gather(3, index), knots.gather(3, index + 1), fraction * fraction * (3 - 2 * fraction))

    def draw_axes(self, aligned_probability: float) -> tuple[Tensor, Tensor]:
        """Return each pixel's coordinates along and across a random straight line.

        The line is nearly horizontal or vertical with `aligned_probability`.
        """
        aligned = self.draw_uniform(0, 4).floor() * math.pi / 2 + 0.04 * self.draw_normal(1, 1, 1)
        angle = torch.where(self.draw_flag(aligned_probability), aligned, self.draw_uniform(0, 2 * math.pi))
        ticks = torch.arange(self.size, device=angle.device) - self.size / 2
        x = ticks + self.size * self.draw_uniform(-0.35, 0.35)
        y = ticks[:, None] + self.size * self.draw_uniform(-0.35, 0.35)
        return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
