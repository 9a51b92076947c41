"""The data-parallel training loop that each Ray Train worker runs."""

import math
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from torch import distributed

from cracksys.errors import UsageError
from cracksys.storage.locations import open_store
from cracksys.system import get_cpu_count
from cracksys.training.batch_builder import Batch
from cracksys.training.batch_specs import BatchSpec, get_eval_batch_specs, get_training_batch_specs
from cracksys.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from cracksys.training.data_loader import iter_batches
from cracksys.training.history import EpochRecord, TrainingMetrics
from cracksys.training.plan import TrainingPlan
from cracksys.training.progress_reporting import ProgressReport, ProgressReporter
from cracksys.training.splits import Split
from cracksys.training.tensorboard_events import write_tensorboard_events
from cracksys.training.trainer import Trainer, select_precision, sum_across_workers


def train_loop_per_worker(config: dict[str, Any]) -> None:
    """Train the epochs that the checkpoint lacks. `config` has the object references `plan` and `initial_weights`."""
    plan: TrainingPlan = ray.get(config["plan"])
    output_store = open_store(plan.settings.out)
    checkpoint = load_checkpoint(output_store)
    epoch_indices = range(checkpoint.completed_epoch_count, plan.settings.epochs)
    if not epoch_indices:  # The workers were restarted after the last checkpoint.
        return

    context = ray.train.get_context()
    rank, worker_count = context.get_world_rank(), context.get_world_size()
    device = ray.train.torch.get_device()
    core_count = max(1, get_cpu_count() // context.get_local_world_size())
    torch.set_num_threads(core_count if device.type == "cpu" else 1)
    torch.backends.cudnn.benchmark = True
    trainer = Trainer(plan, ray.get(config["initial_weights"]), device, select_precision(device))
    if checkpoint.history:
        trainer.restore_checkpoint(checkpoint)

    device_sampler = trainer.create_device_sampler(rank)
    validation_specs = get_eval_batch_specs(plan, Split.VALIDATION, rank, worker_count)

    def iter_batch_specs() -> Iterator[BatchSpec]:
        """Yield the specs in the order in which the loop below consumes their batches."""
        for epoch_index in epoch_indices:
            if not device_sampler:
                yield from get_training_batch_specs(plan, epoch_index, rank, worker_count)
            yield from validation_specs
        yield from get_eval_batch_specs(plan, Split.TEST, rank, worker_count)

    batches = iter_batches(
        config["plan"],
        iter_batch_specs(),
        loader_task_count=max(1, core_count // 3 if device.type == "cpu" else core_count - 1),
        sample_bytes=plan.task.get_sample_bytes(plan.card),
    )
    reporter = ProgressReporter(initial_step=epoch_indices.start * plan.steps_per_epoch)
    node_count = _count_worker_nodes(worker_count)
    for epoch_index in epoch_indices:
        training_batches = device_sampler.iter_batches(epoch_index) if device_sampler else batches
        training_metrics = _train_epoch(trainer, training_batches, checkpoint.history, reporter)
        trainer.average_batch_norm_stats()
        validation = trainer.evaluate_split(islice(batches, len(validation_specs)))
        record: EpochRecord = {
            "epoch": epoch_index + 1,
            **training_metrics,
            "validation_loss": validation.loss,
            "validation_accuracy": validation.accuracy,
            "confusion": validation.confusion.tolist(),
            "choice": plan.task.get_selection_key(epoch_index, validation.loss, validation.accuracy),
            "workers": worker_count,
            "nodes": node_count,
            "device": device.type,
        }
        _update_checkpoint(checkpoint, trainer, record)
        if epoch_index == epoch_indices[-1] and len(plan.samples.get_split_indices(Split.TEST)):
            trainer.network.load_state_dict(checkpoint.best_weights)
            checkpoint.best_epoch["test_confusion"] = trainer.evaluate_split(batches).confusion.tolist()
        if rank == 0:
            write_tensorboard_events(output_store, record)
            save_checkpoint(output_store, checkpoint)


def _count_worker_nodes(worker_count: int) -> int:
    """Return the number of distinct nodes on which the `worker_count` workers run."""
    node_ids: list[str | None] = [None] * worker_count
    if worker_count > 1:
        distributed.all_gather_object(node_ids, ray.get_runtime_context().get_node_id())
    return len(set(node_ids))


def _train_epoch(
    trainer: Trainer,
    batches: Iterator[Batch | dict[str, torch.Tensor]],
    history: list[EpochRecord],
    reporter: ProgressReporter,
) -> TrainingMetrics:
    """Train the epoch that follows `history` on the next `batches`, and return its metrics over all workers."""
    plan = trainer.plan
    first_step = len(history) * plan.steps_per_epoch
    latest_epoch = history[-1] if history else None
    totals = torch.zeros(3, device=trainer.device)
    data_wait_s = 0.0
    start_time = time.perf_counter()
    for step in range(first_step, first_step + plan.steps_per_epoch):
        request_time = time.perf_counter()
        batch = next(batches)
        data_wait_s += time.perf_counter() - request_time
        totals += trainer.train_step(batch, step)
        reporter.report_progress(ProgressReport(step + 1, latest_epoch))

    total_loss, correct_count, sample_count = sum_across_workers(totals).tolist()
    if not math.isfinite(total_loss):
        raise UsageError(
            f"the training loss is {total_loss} in epoch {len(history) + 1} with learning rate "
            f"{plan.settings.learning_rate:g}: train into a new --out with a lower --learning-rate"
        )
    elapsed_s = time.perf_counter() - start_time
    return {
        "training_loss": total_loss / sample_count,
        "training_accuracy": correct_count / sample_count,
        "samples_per_s": sample_count / elapsed_s,
        "waiting_share": data_wait_s / elapsed_s,
    }


def _update_checkpoint(checkpoint: Checkpoint, trainer: Trainer, record: EpochRecord) -> None:
    """Add the `record` of a completed epoch, and the current state of `trainer`, to `checkpoint`."""
    checkpoint.history.append(record)
    if checkpoint.best_epoch is record:
        checkpoint.best_weights = trainer.copy_weights()
    can_resume = checkpoint.completed_epoch_count < trainer.plan.settings.epochs
    checkpoint.weights = trainer.copy_weights() if can_resume else {}
    checkpoint.optimizer_state = trainer.get_optimizer_state() if can_resume else {}
