"""The base class that turns sample indices into batches of pixels and targets."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cracksys.errors import InvalidImageError
from cracksys.imaging.geometry import Box
from cracksys.labels.label_map import DecodedImage, load_labeled_image
from cracksys.training.sample_table import SampleTable

IMAGE_CACHE_BYTES = 256 << 20

Batch = dict[str, np.ndarray]
"""Arrays whose first axis is the sample: `pixels` (uint8, height x width x 3), `label` (the class index), and any
that a task adds. All batches of one task have the same keys."""

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Sample:
    """The window `box` of a decoded `image`, and its class."""

    image: DecodedImage
    box: Box
    class_name: str

    @property
    def center(self) -> np.ndarray:
        """The (x, y) center of `box`."""
        return np.array([self.box.left + self.box.right, self.box.top + self.box.bottom]) / 2

    @property
    def longest_side_px(self) -> int:
        return max(self.box.width, self.box.height)


class BatchBuilder(ABC):
    """Builds batches from `samples`, with an LRU cache of decoded images. `augment=False` disables augmentation."""

    def __init__(self, samples: SampleTable, *, augment: bool) -> None:
        self.samples = samples
        self._augment = augment
        self._cached_images: OrderedDict[int, DecodedImage] = OrderedDict()
        self._cached_bytes = 0

    def build_batch(self, sample_indices: np.ndarray, seeds: Sequence[Seed] | None = None) -> Batch:
        """Return the batch of `sample_indices`.

        `seeds` has one entry per sample and is the only source of randomness, so a batch is the same in any process.
        Without `seeds`, the samples are not augmented and appear as they would in a scan.
        """
        if seeds and self._augment:
            return self.build_augmented_batch(sample_indices, [np.random.default_rng(seed) for seed in seeds])
        return stack_samples([self.build_unaugmented_sample(self.load_sample(index)) for index in sample_indices])

    @abstractmethod
    def build_unaugmented_sample(self, sample: Sample) -> dict[str, np.ndarray]:
        """Return the arrays of `sample`, without a batch axis."""

    @abstractmethod
    def build_augmented_batch(self, sample_indices: np.ndarray, rngs: Sequence[Generator]) -> Batch:
        """Return the augmented batch of `sample_indices`. `rngs` has one generator per sample."""

    def load_sample(self, sample_index: int) -> Sample:
        """Return the sample at `sample_index`, decoding its image unless it is cached."""
        image = self._load_image(int(self.samples.image_indices[sample_index]))
        class_name = self.samples.classes[self.samples.class_indices[sample_index]]
        return Sample(image, self.samples.get_box(sample_index), class_name)

    def encode_label(self, class_name: str) -> np.ndarray:
        """Return the index of `class_name` as a 0-dimensional array."""
        return np.array(self.samples.classes.index(class_name))

    def _load_image(self, image_index: int) -> DecodedImage:
        if image_index not in self._cached_images:
            while self._cached_bytes > IMAGE_CACHE_BYTES:
                _, evicted_image = self._cached_images.popitem(last=False)
                self._cached_bytes -= evicted_image.pixels.nbytes
            image = self.samples.images[image_index]
            try:
                self._cached_images[image_index] = load_labeled_image(image)
            except InvalidImageError as error:  # Every image in the table was valid when it was indexed.
                raise InvalidImageError(
                    f"{image.location} changed during training ({error}): restore the file and rerun to resume"
                ) from error
            self._cached_bytes += self._cached_images[image_index].pixels.nbytes
        self._cached_images.move_to_end(image_index)
        return self._cached_images[image_index]


def stack_samples(samples: Sequence[dict[str, np.ndarray]]) -> Batch:
    """Stack the arrays of `samples` along a new batch axis."""
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
