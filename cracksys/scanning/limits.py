"""The sizes and retry limits that a benchmark or a test may override in `run_scan`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScanLimits:
    """The defaults are those of the scan command. None of them changes a result."""

    max_files_per_execution: int = 1_000_000
    """Bounds the driver's memory, because a Ray Data execution needs all of its inputs in advance."""
    max_files_per_actor: int = 32_000
    """The same bound for a small pool, whose batches are smaller and so more numerous."""
    max_actors_per_gpu: int = 16
    """Actors that share a GPU overlap their decoding, tracing and copies with each other's inference."""
    min_cpu_batch_bytes: int = 16 << 20
    """The size of a batch for a small pool of CPU actors: a few seconds of work."""
    min_gpu_batch_bytes: int = 64 << 20
    """The same for GPU actors."""
    max_consecutive_errors: int = 200
    """One actor with this many transient errors in a row ends the scan, even while other nodes succeed."""
    max_failed_self_tests: int = 8
    """One actor that fails this many self-tests in a row ends the scan."""
    self_test_backoff_s: float = 1
    """The pause after a failed self-test. It lets a brief fault pass, and slows a faulty node's intake."""
    max_starts_without_progress: int = 6
    """One actor that starts more often without completing a batch ends the scan.

    Two concurrent batches that each contain a file that crashes the actor need 6 starts.
    """
