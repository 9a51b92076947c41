"""Measure scans of inputs other than 12 MP JPEGs, and the start-up times of small jobs."""

import argparse
import io
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import tifffile
from PIL import Image

import cracksys
from bench.data import encode_photo, find_data_directory, load_survey_photos, repeat_files
from bench.measurement import measure_command, poll_in_background
from bench.output import print_header, print_machine, print_row
from cracksys.imaging.read import decode_image
from cracksys.system import override_environment
from tests.support.fault_proxy import FaultProxy
from tests.support.s3_servers import create_bucket, run_s3_server, upload_files

MIN_FILES_FOR_STEADY_STATE = 10
CROP_PX = 256
TIFF_TILE_PX = 512
ADDED_LATENCY_S = 0.05


@dataclass(frozen=True)
class CaseContext:
    photos: list[bytes]
    temp_directory: Path
    size_fraction: float

    def scale_count(self, full_count: int) -> int:
        """Return `size_fraction` of `full_count`, and at least 1."""
        return max(1, round(full_count * self.size_fraction))


def write_copies(directory: Path, contents: list[bytes], file_count: int, suffix: str = "jpg") -> Path:
    """Fill `directory` with `file_count` files that cycle through `contents`. Repeats are hard links."""
    directory.mkdir(exist_ok=True)
    for index in range(file_count):
        path = directory / f"{index}.{suffix}"
        if index < len(contents):
            path.write_bytes(contents[index])
        else:
            path.hardlink_to(directory / f"{index % len(contents)}.{suffix}")
    return directory


def measure_scan(title: str, source: str | Path, environment: Mapping[str, str] | None = None) -> None:
    """Scan `source` with the additional variables in `environment`, and print the row `title`."""
    with tempfile.TemporaryDirectory() as output_directory:
        result = measure_command("-m", "bench.timed_scan", source, output_directory, environment=environment)
    seconds_per_file = result.steady_seconds_per_item if result.item_count >= MIN_FILES_FOR_STEADY_STATE else None
    print_row(title, result.item_count, result.wall_time_s, seconds_per_file, result.peak_memory_gb)


def measure_small_jobs(context: CaseContext) -> None:
    source = write_copies(context.temp_directory / "source", context.photos, 1)
    scan_command = ("-m", "cracksys", "scan", source, context.temp_directory / "out")
    print_row("One photo from a cold start", 1, measure_command(*scan_command).wall_time_s)
    print_row("A rerun with no work", 0, measure_command(*scan_command).wall_time_s)
    print_row("`--help`", 0, min(measure_command("-m", "cracksys", "--help").wall_time_s for _ in range(3)))

    start_time = time.perf_counter()
    detector = cracksys.Detector()
    detector.detect(context.photos[0])
    print_row("`Detector`: loading and the first photo", 1, time.perf_counter() - start_time)

    photos = context.photos[: context.scale_count(len(context.photos))]
    start_time = time.perf_counter()
    for photo in photos:
        detector.detect(photo)
    print_row("`Detector`: each further photo", 1, (time.perf_counter() - start_time) / len(photos))

    if data_directory := find_data_directory("sdnet-photos"):
        result = measure_command("-m", "cracksys", "evaluate", data_directory)
        print_row("`evaluate` on 16 MP photos", len(context.photos), result.wall_time_s)


def measure_crops(context: CaseContext) -> None:
    image = Image.open(io.BytesIO(context.photos[0]))
    crops = [
        encode_photo(image.crop((x, y, x + CROP_PX, y + CROP_PX)))
        for x in range(0, image.width - CROP_PX, CROP_PX)
        for y in range(0, image.height - CROP_PX, CROP_PX)
    ]
    measure_scan(f"Crops of {CROP_PX} px", write_copies(context.temp_directory, crops, context.scale_count(20_000)))


def measure_large_jpegs(context: CaseContext) -> None:
    quadrants = [decode_image(photo) for photo in context.photos[:4]]
    pixels = np.vstack([np.hstack(quadrants[:2]), np.hstack(quadrants[2:])])
    contents = [encode_photo(Image.fromarray(pixels))]
    measure_scan("48 MP JPEG", write_copies(context.temp_directory, contents, context.scale_count(12)))


def measure_lossless_formats(context: CaseContext) -> None:
    for image_format in ("PNG", "TIFF"):
        contents = [encode_photo(Image.open(io.BytesIO(photo)), image_format) for photo in context.photos[:2]]
        directory = context.temp_directory / image_format
        write_copies(directory, contents, context.scale_count(20), image_format.lower())
        measure_scan(f"12 MP {image_format}", directory)


def write_tiled_tiff(path: Path, pixels: np.ndarray, side_px: int) -> None:
    """Write a square TIFF of `side_px` to `path` by repeating `pixels`, without holding the TIFF in memory."""
    period_y, period_x = (size // TIFF_TILE_PX * TIFF_TILE_PX for size in pixels.shape[:2])
    tiles = (
        pixels[y % period_y :, x % period_x :][:TIFF_TILE_PX, :TIFF_TILE_PX]
        for y in range(0, side_px, TIFF_TILE_PX)
        for x in range(0, side_px, TIFF_TILE_PX)
    )
    tifffile.imwrite(
        path,
        tiles,
        shape=(side_px, side_px, 3),
        dtype="uint8",
        tile=(TIFF_TILE_PX, TIFF_TILE_PX),
        bigtiff=True,
        compression="zlib",
        compressionargs={"level": 1},
        maxworkers=2,
    )


def read_child_peak_memory_gb() -> list[float]:
    """Return the peak resident set size of each running descendant of this process."""
    peaks_gb = []
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):  # The process has exited.
            status_lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peaks_gb += [int(line.split()[1]) * 1024 / 1e9 for line in status_lines if line.startswith("VmHWM")]
    return peaks_gb


def measure_gigapixel_tiff(context: CaseContext) -> None:
    side_px = max(1, round(62 * context.size_fraction**0.5)) * TIFF_TILE_PX
    write_tiled_tiff(context.temp_directory / "mosaic.tif", decode_image(context.photos[0]), side_px)
    peaks_gb = [0.0]
    with poll_in_background(lambda: peaks_gb.extend(read_child_peak_memory_gb())):
        measure_scan(f"Tiled TIFF of {side_px**2 / 1e9:.3f} gigapixels", context.temp_directory)
    print_row("Its largest process", None, None, None, max(peaks_gb))


def measure_s3_latency(context: CaseContext) -> None:
    with (
        run_s3_server("minio") as s3_environment,
        override_environment(s3_environment),
        FaultProxy(s3_environment["AWS_ENDPOINT_URL"], delay_s=ADDED_LATENCY_S) as proxy,
    ):
        source = upload_files(create_bucket(), repeat_files(context.photos, context.scale_count(45)))
        title = f"12 MP from S3, with {ADDED_LATENCY_S * 1000:.0f} ms added to each request"
        measure_scan(title, source, {"AWS_ENDPOINT_URL": proxy.url})


CASES = {
    "small": measure_small_jobs,
    "crops": measure_crops,
    "large": measure_large_jpegs,
    "formats": measure_lossless_formats,
    "gigapixel": measure_gigapixel_tiff,
    "latency": measure_s3_latency,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.inputs", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="cases to run (default: all)")
    parser.add_argument("--size-fraction", type=float, default=1, help="fraction of each case's input (default: 1)")
    options = parser.parse_args()

    print_machine()
    photos = load_survey_photos()
    print_header("Case", "Files", "Wall time, s", "Steady state, s per file", "Peak memory, GB")
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as temp_directory:
            CASES[case](CaseContext(photos, Path(temp_directory), options.size_fraction))


if __name__ == "__main__":
    main()
