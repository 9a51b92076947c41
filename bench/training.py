"""Compare the training throughput of cracksys with that of a plain PyTorch ImageFolder loop.

Both train the published network at full size from random weights, with the six augmentations.
"""

import argparse
import csv
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import cracksys
from bench.output import print_header, print_machine, print_row
from bench.paper_model import build_paper_card
from cracksys.models.weights import build_network
from cracksys.system import get_cpu_count

DEFAULT_STEP_COUNTS = {"cpu": 2, "cuda": 200}


class Throughput(NamedTuple):
    images_per_second: float
    data_wait_fraction: float


def measure_cracksys(data_directory: str, device: str, step_count: int, batch_size: int) -> Throughput:
    """Train two epochs of `step_count` steps, and return the throughput of the second."""
    with tempfile.TemporaryDirectory() as output_directory:
        cracksys.train(
            data_directory,
            output_directory,
            arch="paper",
            from_scratch=True,
            device=device,
            workers=1,
            epochs=2,
            batch_size=batch_size,
            epoch_size=batch_size * step_count,
            validation_share=0.005,
        )
        *_, last_epoch = csv.DictReader(Path(output_directory, "curves.csv").read_text().splitlines())
    return Throughput(float(last_epoch["samples_per_s"]), float(last_epoch["waiting_share"]))


def measure_pytorch_loop(data_directory: str, device: str, step_count: int, batch_size: int) -> Throughput:
    """Train a warm-up and then `step_count` steps in fp32, and return the throughput of those steps."""
    transforms = [
        v2.RandomAffine(12, (0.05, 0.05)),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomResizedCrop(224, (0.85, 1)),
        v2.ColorJitter(0.15, 0.3),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
    ]
    dataset = ImageFolder(data_directory, v2.Compose(transforms))
    loader = DataLoader(
        dataset,
        batch_size,
        sampler=RandomSampler(dataset, replacement=True, num_samples=2 * batch_size * step_count),
        num_workers=1 if device == "cpu" else get_cpu_count(),
        pin_memory=device == "cuda",
    )
    batches = iter(loader)
    network = build_network(build_paper_card()).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4)

    def train_steps(count: int) -> Throughput:
        start_time = step_end_time = time.perf_counter()
        data_wait_s = 0.0
        for pixels, labels in islice(batches, count):
            data_wait_s += time.perf_counter() - step_end_time
            loss = torch.nn.functional.cross_entropy(network(pixels.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()  # Waits for the GPU.
            step_end_time = time.perf_counter()
        elapsed_s = step_end_time - start_time
        return Throughput(batch_size * count / elapsed_s, data_wait_s / elapsed_s)

    train_steps(max(1, step_count // 3))
    return train_steps(step_count)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    parser.add_argument("data", help="directory with two class directories")
    parser.add_argument("device", nargs="?", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--steps", type=int, help=f"timed steps (default: {DEFAULT_STEP_COUNTS})")
    parser.add_argument("--batch-size", type=int, default=32, help="images per step (default: 32)")
    options = parser.parse_args()
    step_count = options.steps or DEFAULT_STEP_COUNTS[options.device]

    print_machine()
    print_header("Loop", "Images per second", "Fraction of time waiting for data")
    for title, measure_loop in (("cracksys train", measure_cracksys), ("ImageFolder loop", measure_pytorch_loop)):
        print_row(title, *measure_loop(options.data, options.device, step_count, options.batch_size))


if __name__ == "__main__":
    main()
