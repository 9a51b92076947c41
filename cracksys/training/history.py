"""The metrics that a run records for each epoch."""

from typing import NotRequired, TypedDict


class TrainingMetrics(TypedDict):
    """The metrics of one epoch's training steps. `waiting_share` is the fraction of time spent waiting for data."""

    training_loss: float
    training_accuracy: float
    samples_per_s: float
    waiting_share: float


class EpochRecord(TrainingMetrics):
    """One entry of a checkpoint's history. The keys are stored in the checkpoint and in `curves.csv`."""

    epoch: int
    """Counts from 1."""
    validation_loss: float
    validation_accuracy: float
    confusion: list[list[int]]
    """The confusion matrix of the validation split. Rows are true classes and columns are predictions."""
    choice: list[float]
    """The result of TrainingTask.get_selection_key."""
    workers: int
    nodes: int
    device: str
    test_confusion: NotRequired[list[list[int]]]
    """Only in the best epoch of a finished run that has a test split."""
