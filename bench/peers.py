"""Run one baseline of `python -m bench` in its own process: another framework, the published method or one stage.

Each framework runs the cracksys weights at the same resolution, with batch norm folded, channels-last layout, and half
precision where the device has it. Each stops at boxes, whereas cracksys also traces, measures and writes tables.

The libraries that only some runs use are imported by those runs, because import time counts in the wall time.
"""

import argparse
import io
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product

import cv2
import numpy as np
from PIL import Image

from bench.completion_log import record_completion
from cracksys.inference.centerlines import compute_logit
from cracksys.models.bundle import ModelBundle
from cracksys.storage.locations import open_store
from cracksys.system import get_cpu_count

CPU_COUNT = get_cpu_count()
WINDOWS_PER_BATCH = {"cpu": 8, "cuda": 128}
MIN_COMPONENT_CELLS = 16


@dataclass(frozen=True)
class RunConfig:
    source: str
    model: str
    device: str
    actors_per_gpu: int

    @property
    def actor_count(self) -> int:
        return CPU_COUNT if self.device == "cpu" else self.actors_per_gpu

    @property
    def gpus_per_actor(self) -> float:
        """Rounded down, so that all actors fit on one GPU."""
        return 0.0 if self.device == "cpu" else (1000 // self.actors_per_gpu) / 1000

    def list_paths(self) -> list[str]:
        return [file.path for file in open_store(self.source).list_files()]


class TorchDetector:
    """The model's network in PyTorch. Unless `is_optimized`, it runs in plain fp32."""

    def __init__(self, config: RunConfig, thread_count: int, is_optimized: bool = True) -> None:
        import torch

        from cracksys.models.weights import fold_batch_norm, load_network
        from cracksys.training.trainer import select_precision

        torch.set_num_threads(thread_count)
        cv2.setNumThreads(thread_count)
        model = ModelBundle.load(config.model)
        self.card, self.device = model.card, config.device
        self.network = load_network(model.card, model.weights).to(self.device)
        self.dtype, self.memory_format = torch.float32, torch.contiguous_format
        if is_optimized:
            self.dtype, self.memory_format = select_precision(torch.device(self.device)), torch.channels_last
            self.network = fold_batch_norm(self.network).to(self.dtype, memory_format=self.memory_format)

    def compute_logits(self, batch: np.ndarray) -> np.ndarray:
        import torch

        from cracksys.models.weights import normalize_pixels

        with torch.inference_mode():
            inputs = normalize_pixels(torch.as_tensor(batch).to(self.device), self.card)
            return self.network(inputs.to(self.dtype, memory_format=self.memory_format)).float().cpu().numpy()

    def detect_boxes(self, half_size_pixels: np.ndarray) -> np.ndarray:
        """Return the x, y, width and height in `half_size_pixels` of each connected area above the threshold."""
        height, width = half_size_pixels.shape[:2]
        grid_px = self.card.tile_geometry.grid_px
        padded = cv2.copyMakeBorder(half_size_pixels, 0, -height % grid_px, 0, -width % grid_px, cv2.BORDER_REPLICATE)
        mask = self.compute_logits(padded[None])[0, 0] > compute_logit(self.card.threshold)
        component_stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
        return component_stats[component_stats[:, 2:4].max(1) >= MIN_COMPONENT_CELLS, :4] * 2

    def count_boxes(self, images: list[np.ndarray]) -> list[int]:
        """Return the number of boxes in each of the full-size `images`, and record their completion."""
        box_counts = [len(self.detect_boxes(downsample_2x(image))) for image in images]
        record_completion(len(box_counts))
        return box_counts


class BackendDetector(TorchDetector):
    """The same detector on the backend that a scan uses."""

    def __init__(self, config: RunConfig, thread_count: int) -> None:
        from cracksys.inference.predictor import Predictor

        predictor = Predictor.from_device(config.device, ModelBundle.load(config.model), None, "half", thread_count)
        self.card, self.backend = predictor.card, predictor.backend

    def compute_logits(self, batch: np.ndarray) -> np.ndarray:
        from cracksys.inference.segmentation import compute_score_map

        return compute_score_map(self.backend, self.backend.to_device(batch[0]))[None]


def downsample_2x(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(np.asarray(pixels), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def decode_half_size(data: bytes) -> np.ndarray:
    """Decode the JPEG `data` at half DCT scale, which is the fastest method in Pillow."""
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", (image.width // 2, image.height // 2))
    return np.array(image.convert("RGB"))


def extract_published_windows(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the 256-px windows of the three published passes over `pixels`, resized to 224 px."""
    height, width = pixels.shape[:2]
    return [
        cv2.resize(pixels[y : y + 256, x : x + 256], (224, 224), interpolation=cv2.INTER_AREA)
        for origin in (0, 96, 176)
        for y, x in product(range(origin, height - 255, 256), range(origin, width - 255, 256))
    ]


def run_ray_data_pipeline(
    config: RunConfig, actor_class: type, batch_size: int, split_photo: Callable | None = None
) -> None:
    """Run `read_images`, then `flat_map(split_photo)` if given, then `map_batches(actor_class)`."""
    import pyarrow.fs
    import ray.data

    from cracksys.cluster.session import open_ray_session
    from cracksys.settings import ClusterSettings

    with open_ray_session(ClusterSettings(device=config.device)) as connection:
        connection.connect()
        dataset = ray.data.read_images(
            config.source.removeprefix("s3://"),
            filesystem=pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1"),
            mode="RGB",
            num_cpus=0.25,
            override_num_blocks=len(config.list_paths()),
        )
        if split_photo:
            dataset = dataset.flat_map(split_photo, num_cpus=0.25)
        dataset.map_batches(
            actor_class,
            batch_size=batch_size,
            compute=ray.data.ActorPoolStrategy(size=config.actor_count),
            num_cpus=0.75,
            num_gpus=config.gpus_per_actor,
        ).materialize()


def run_ray_data(config: RunConfig) -> None:
    class PhotoActor:
        def __init__(self) -> None:
            self.detector = TorchDetector(config, 1)

        def __call__(self, batch: dict) -> dict:
            return {"box_count": self.detector.count_boxes(batch["image"])}

    run_ray_data_pipeline(config, PhotoActor, batch_size=1)


def run_published_on_ray_data(config: RunConfig) -> None:
    """Run the published method on stock Ray Data, with one row per window, in plain fp32."""

    class WindowActor:
        def __init__(self) -> None:
            self.detector = TorchDetector(config, 1, is_optimized=False)

        def __call__(self, batch: dict) -> dict:
            predictions = self.detector.compute_logits(batch["window"].copy()).argmax(1)
            record_completion(len(predictions))
            return {"class_index": predictions}

    def split_photo(row: dict) -> list[dict]:
        return [{"window": window} for window in extract_published_windows(row["image"])]

    run_ray_data_pipeline(config, WindowActor, WINDOWS_PER_BATCH[config.device], split_photo)


def run_published_network(config: RunConfig) -> None:
    """Run only the published network on 20 batches of windows, in plain fp32 on all cores."""
    detector = TorchDetector(config, CPU_COUNT, is_optimized=False)
    data = open_store(config.source).read(config.list_paths()[0])
    windows = np.stack(extract_published_windows(np.asarray(Image.open(io.BytesIO(data)))))
    for _ in range(20):
        record_completion(len(detector.compute_logits(windows[: WINDOWS_PER_BATCH[config.device]])))


def run_daft(config: RunConfig) -> None:
    import daft

    @daft.cls(max_concurrency=config.actor_count, gpus=config.gpus_per_actor, use_process=True)
    class PhotoActor:
        def __init__(self) -> None:
            self.detector = TorchDetector(config, 1)

        @daft.method.batch(return_dtype=daft.DataType.int64(), batch_size=1)
        def count_boxes(self, images):
            return self.detector.count_boxes(images.to_pylist())

    s3_config = daft.io.S3Config(
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        region_name="us-east-1",
        use_ssl=False,
        key_id=os.environ["AWS_ACCESS_KEY_ID"],
        access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
    )
    io_config = daft.io.IOConfig(s3=s3_config)
    images = daft.functions.decode_image(daft.functions.download(daft.col("path"), io_config=io_config), mode="RGB")
    files = daft.from_glob_path(f"{config.source}/*", io_config=io_config)
    files.into_batches(2).select(PhotoActor().count_boxes(images)).collect()


def run_sahi(config: RunConfig) -> None:
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    class CrackDetectionModel(DetectionModel):
        def load_model(self) -> None:
            self.model = TorchDetector(config, CPU_COUNT)

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = self.model.detect_boxes(image)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list=None, full_shape_list=None
        ) -> None:
            shift, shape = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
            boxes = [[x, y, x + width, y + height] for x, y, width, height in self._original_predictions.tolist()]
            self._object_prediction_list_per_image = [
                [ObjectPrediction(box, 0, "crack", score=1.0, shift_amount=shift, full_shape=shape) for box in boxes]
            ]

    detection_model = CrackDetectionModel(device=config.device)
    with ThreadPoolExecutor(1) as prefetch_pool:
        for data in prefetch_pool.map(open_store(config.source).read, config.list_paths()):
            get_sliced_prediction(
                decode_half_size(data),
                detection_model,
                slice_height=768,
                slice_width=1024,
                overlap_height_ratio=0.02,
                overlap_width_ratio=0.02,
                perform_standard_pred=False,
                verbose=0,
            )
            record_completion()


class PhotoDataset:
    """The photos of `config.source` at half size."""

    def __init__(self, config: RunConfig) -> None:
        self.store = open_store(config.source)
        self.paths = config.list_paths()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return decode_half_size(self.store.read(self.paths[index]))


def run_data_loader(config: RunConfig, detector_class: type[TorchDetector] = TorchDetector) -> None:
    from torch.utils.data import DataLoader

    from cracksys.storage.s3 import clear_s3_client_cache

    detector = detector_class(config, CPU_COUNT)
    loader = DataLoader(
        PhotoDataset(config),
        batch_size=None,
        num_workers=max(1, CPU_COUNT // 4) if config.device == "cpu" else CPU_COUNT,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: clear_s3_client_cache(),  # A forked worker must not share connections.
        pin_memory=config.device == "cuda",
    )
    for half_size_pixels in loader:
        detector.detect_boxes(half_size_pixels.numpy())
        record_completion()


def prepare_fetch_stage(config: RunConfig, paths: list[str]) -> tuple[Callable, list]:
    return open_store(config.source).read, paths * 3  # One pass would be too short to time.


def prepare_decode_stage(config: RunConfig, paths: list[str]) -> tuple[Callable, list]:
    from cracksys.imaging.decode import open_header

    backend = BackendDetector(config, 1).backend
    return lambda data: backend.decode(data, open_header(data)), list(map(open_store(config.source).read, paths))


def prepare_network_stage(config: RunConfig, paths: list[str]) -> tuple[Callable, list]:
    from cracksys.inference.segmentation import compute_score_map

    backend = BackendDetector(config, 1).backend
    pixels = backend.to_device(decode_half_size(open_store(config.source).read(paths[0])))
    return partial(compute_score_map, backend), [pixels] * len(paths)


def run_stage_worker(prepare_stage: Callable, config: RunConfig, paths: list[str], start_barrier) -> None:
    """Warm up the stage that `prepare_stage` returns, wait at `start_barrier`, and apply it to each of its inputs."""
    process_item, items = prepare_stage(config, paths)
    process_item(items[0])
    start_barrier.wait()
    for item in items:
        process_item(item)
        record_completion()


def run_stage(prepare_stage: Callable, config: RunConfig, gpu_process_count: int = CPU_COUNT) -> None:
    """Divide the photos among processes that run one stage: one per core, or `gpu_process_count` on a GPU."""
    paths = config.list_paths()
    process_count = min(len(paths), CPU_COUNT if config.device == "cpu" else gpu_process_count)
    context = multiprocessing.get_context("spawn")
    start_barrier = context.Barrier(process_count, timeout=120)
    workers = [
        context.Process(
            target=run_stage_worker, args=(prepare_stage, config, paths[index::process_count], start_barrier)
        )
        for index in range(process_count)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit(f"the stage's processes exited with statuses {[worker.exitcode for worker in workers]}")


RUNS = {
    "ray_data": run_ray_data,
    "daft": run_daft,
    "sahi": run_sahi,
    "data_loader": run_data_loader,
    "data_loader_on_cracksys_backend": partial(run_data_loader, detector_class=BackendDetector),
    "fetch_only": partial(run_stage, prepare_fetch_stage),
    "decode_only": partial(run_stage, prepare_decode_stage),
    "network_only": partial(run_stage, prepare_network_stage, gpu_process_count=4),
    "published_network_only": run_published_network,
    "published_on_ray_data": run_published_on_ray_data,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    parser.add_argument("name", choices=RUNS)
    parser.add_argument("source", help="s3:// prefix with the photos")
    parser.add_argument("--model", required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--actors-per-gpu", type=int, required=True)
    options = parser.parse_args()
    os.environ.update(DO_NOT_TRACK="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0")
    RUNS[options.name](RunConfig(options.source, options.model, options.device, options.actors_per_gpu))


if __name__ == "__main__":
    # Objects of `__main__` would be pickled by value. Under the module's own name, workers can import them.
    from bench import peers

    peers.main()
