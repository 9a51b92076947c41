"""Print benchmark results as Markdown."""

import platform
from pathlib import Path

from cracksys.system import get_cpu_count


def print_row(*cells: object) -> None:
    """Print `cells` as one table row, with three significant digits for floats and nothing for None."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*column_names: str) -> None:
    """Start a table with `column_names`."""
    print()
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_machine() -> None:
    """Print the CPU count, the CPU model and the Python version."""
    cpu_info_path = Path("/proc/cpuinfo")
    lines = cpu_info_path.read_text().splitlines() if cpu_info_path.exists() else []
    cpu_models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cpu_model = next(cpu_models, platform.machine())
    print(f"Machine: {get_cpu_count()} cores of {cpu_model}, Python {platform.python_version()}", flush=True)
