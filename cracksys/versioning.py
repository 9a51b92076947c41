"""The format-version check for every file that cracksys stores."""

from cracksys.errors import UsageError


def check_format_version(stored_version: int, max_version: int, location: str) -> None:
    """Raise UsageError if the file at `location` has a `stored_version` that is newer than `max_version`."""
    if stored_version > max_version:
        raise UsageError(
            f"{location} has format version {stored_version}, and this release reads up to {max_version}: "
            "upgrade cracksys to open it"
        )
