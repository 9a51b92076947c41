"""DuckDB connections for queries over local files."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect_database(temp_directory: Path, memory_limit: str = "2GB") -> DuckDBPyConnection:
    """Return an in-memory database that spills to `temp_directory` above `memory_limit`.

    Extensions are neither installed nor loaded automatically, so a query never uses the network.
    """
    import duckdb  # Slow to import, and a first scan without a manifest does not need it.

    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": memory_limit,
            "temp_directory": str(temp_directory / "spill"),
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database
