"""Write a run's metrics for TensorBoard."""

import tempfile
from pathlib import Path

from tensorboardX import SummaryWriter

from cracksys.storage.base import Store
from cracksys.training.history import EpochRecord
from cracksys.training.model_directory import EVENTS_FILE_PREFIX, TENSORBOARD_DIRECTORY


def write_tensorboard_events(output_store: Store, record: EpochRecord) -> None:
    """Write the float metrics of `record` to `tensorboard/` in `output_store`.

    Each epoch has its own file, because S3 cannot append and a repeated epoch must replace its earlier events.
    """
    with tempfile.TemporaryDirectory() as temp_directory:
        with SummaryWriter(temp_directory) as writer:
            for name, value in record.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, record["epoch"])
        events_path = next(Path(temp_directory).iterdir())
        output_store.write(f"{TENSORBOARD_DIRECTORY}/{EVENTS_FILE_PREFIX}{record['epoch']:06d}", events_path)
