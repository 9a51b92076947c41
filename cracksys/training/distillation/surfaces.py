"""Paint, stains, pores and camera effects for a batch of patches. None of them adds or removes a crack.

Each public function takes RGB images from 0 to 255, one for each patch of its RandomFields, and returns new ones.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from cracksys.training.distillation.filters import apply_coarse_blur, apply_gaussian_blur
from cracksys.training.distillation.lines import draw_stain_color
from cracksys.training.distillation.random_fields import RandomFields


def smooth_surface(fields: RandomFields, images: Tensor) -> Tensor:
    """Weaken the texture and its cracks alike, as a coat of paint does."""
    return torch.lerp(apply_coarse_blur(images, 16), images, fields.draw_log_uniform(0.25, 0.8))


def add_stains(fields: RandomFields, images: Tensor) -> Tensor:
    """Draw blotches, flaked paint, and the streaks that water, rust and lime leave."""
    stretch = float(fields.rng.choice((1, 1, 6, 25)))
    noise = fields.draw_fractal_noise(fields.draw_shared(12, 160) / math.sqrt(stretch), stretch)
    noise = torch.where(fields.draw_flag(0.5), noise, noise.transpose(2, 3)) + 0.6 * fields.draw_noise(200)
    coverage = ((noise - fields.draw_uniform(0, 1.5)) * fields.draw_log_uniform(0.5, 12)).clamp(0, 1)
    absorption = coverage * fields.draw_uniform(-0.3, 0.6) * draw_stain_color(fields)
    return images * (1 - absorption.clamp(max=0.9))


def add_pores(fields: RandomFields, images: Tensor) -> Tensor:
    """Draw air voids, or the dense speckle of algae and dirt."""
    noise = fields.draw_fractal_noise(fields.draw_shared(2.5, 22), fields.draw_shared(1, 2))
    noise += fields.draw_uniform(0, 0.6) * fields.draw_noise(90)
    coverage = ((noise - fields.draw_uniform(0.9, 2.8)) * fields.draw_log_uniform(1.5, 6)).clamp(0, 1)
    light_shift: list[int] = fields.rng.integers(-2, 3, 2).tolist()
    lit_edge = (coverage.roll(light_shift, (2, 3)) - coverage).clamp(min=0)
    return images * (1 - fields.draw_uniform(0.2, 0.8) * (coverage - fields.draw_uniform(0, 0.4) * lit_edge))


def _draw_strokes(fields: RandomFields, period_px: float) -> Tensor:
    """Return each pixel's distance from smooth, looping strokes: parts of the zero contour of a noise field."""
    noise = apply_gaussian_blur(fields.draw_noise(period_px), 1.5)
    rows, columns = torch.gradient(noise, dim=(2, 3))
    distance = noise.abs() / (torch.hypot(rows, columns) + 1e-5)
    visible = fields.draw_noise(period_px) + fields.draw_noise(250) - fields.draw_uniform(0, 1.2)
    return torch.hypot(distance, (-visible * period_px / 2).clamp(min=0))


def _draw_paint_color(fields: RandomFields) -> Tensor:
    """Return the gain of each channel under a dark gray or colored paint."""
    return torch.where(fields.draw_flag(0.4), fields.draw_uniform(0.08, 0.5), fields.draw_uniform(0.15, 1.25, 3))


def add_handwriting(fields: RandomFields, images: Tensor) -> Tensor:
    """Draw loops of pen, crayon and chalk."""
    period_px = fields.draw_shared(18, 110)
    width = period_px * fields.draw_log_uniform(0.025, 0.15)
    coverage = ((width / 2 - _draw_strokes(fields, period_px)) / fields.draw_log_uniform(1, 2.5) + 0.5).clamp(0, 1)
    coverage *= (fields.draw_uniform(0.4, 1) + fields.draw_uniform(0, 0.35) * fields.draw_noise(2)).clamp(0, 1)
    return images * (1 + coverage * (_draw_paint_color(fields) - 1))


def add_spray_paint(fields: RandomFields, images: Tensor) -> Tensor:
    """Draw wide strokes with soft, speckled edges. The surface's texture and cracks show through."""
    width = fields.draw_log_uniform(10, 120)
    distance = _draw_strokes(fields, fields.draw_shared(120, 400))
    coverage = (0.5 - distance / width) / fields.draw_log_uniform(0.1, 0.8) + 0.5
    coverage = (coverage + fields.draw_uniform(0, 0.25) * fields.draw_noise(2)).clamp(0, 1)
    return images * (1 + coverage * fields.draw_uniform(0.5, 0.95) * (_draw_paint_color(fields) - 1))


def change_lighting(fields: RandomFields, images: Tensor) -> Tensor:
    """Change the contrast, exposure, saturation and color of each image."""
    mean = images.mean((1, 2, 3), keepdim=True)
    images = torch.lerp(mean, images, fields.draw_log_uniform(0.7, 1.6))
    images = torch.lerp(images.mean(1, keepdim=True), images, fields.draw_uniform(0.1, 1.4))
    highlight = F.avg_pool2d(images, 32).amax((1, 2, 3), keepdim=True)
    exposure = torch.minimum(fields.draw_uniform(0.4, 1.3), 240 / (highlight.clamp(min=0) + 1))
    tint = (fields.draw_normal(3, 1, 1) * fields.draw_log_uniform(0.01, 0.12)).exp()
    return images * (exposure * tint) * (fields.draw_uniform(0, 0.15) * fields.draw_noise(220).clamp(max=0.7)).exp()


def blur_images(fields: RandomFields, images: Tensor) -> Tensor:
    """Imitate a soft lens."""
    return apply_gaussian_blur(images, fields.draw_shared(0.45, 1.5))


def sharpen_images(fields: RandomFields, images: Tensor) -> Tensor:
    """Imitate a camera's unsharp mask, which leaves bright fringes beside dark lines."""
    return torch.lerp(apply_gaussian_blur(images, fields.draw_shared(0.7, 2)), images, fields.draw_uniform(1.3, 2.6))


def add_sensor_noise(fields: RandomFields, images: Tensor) -> Tensor:
    """Add brightness noise, and coarser color noise."""
    color_noise = fields.draw_noise(fields.draw_shared(2, 6), channels=3) * fields.draw_uniform(0, 0.7)
    return images + (fields.draw_noise(fields.draw_shared(1, 2)) + color_noise) * fields.draw_log_uniform(0.6, 4.5)


def compress_images(fields: RandomFields, images: Tensor) -> Tensor:
    """Imitate JPEG: quantize the 8 x 8 cosine transform of the brightness, and halve the resolution of the color."""
    gray = images.mean(1, keepdim=True)
    color = F.interpolate(F.avg_pool2d(images - gray, 2), scale_factor=2.0, mode="bilinear")
    frequency = torch.arange(8, device=images.device)
    basis = F.normalize(torch.cos(frequency[:, None] * (frequency + 0.5) * math.pi / 8), dim=1)
    basis = torch.kron(basis, basis)
    step = (10 + 1.5 * (frequency[:, None] ** 2 + frequency**2)).view(1, 64, 1, 1) * fields.draw_log_uniform(0.1, 0.7)
    coefficients = torch.einsum("fp,nphw->nfhw", basis, F.pixel_unshuffle(gray, 8))
    return color + F.pixel_shuffle(torch.einsum("fp,nfhw->nphw", basis, (coefficients / step).round() * step), 8)
