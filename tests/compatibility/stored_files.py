"""The locations of the files that cracksys 0.1.0 wrote, and functions that read them without cracksys."""

from pathlib import Path

import pyarrow.parquet as pq

V1_DIRECTORY = Path(__file__).parent / "v1"
MODEL_DIRECTORY = V1_DIRECTORY / "model"
MODEL_ID = "cifar-240e14b8c5d3"
SOURCE_BUCKET = "cracksys-v1-fixtures"
SOURCE_LOCATION = f"s3://{SOURCE_BUCKET}/photos"


def read_files(directory):
    """Return the content of each file under `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def get_file_versions(directory):
    """Return the inode and modification time of each file under `directory`. Any rewrite of a file changes them."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def read_rows(output_directory, table_name):
    """Return the rows of the table `table_name` in `output_directory` as dictionaries, sorted by path."""
    return pq.read_table(output_directory / table_name).sort_by("path").to_pylist()
