"""Parquet files that carry a checksum of all their bytes.

Parquet's page checksums cover neither page headers nor the footer, and verifying them requires decoding. So the footer
also has a CRC-32 of the whole file, computed with zeros in place of its own digits.
"""

import base64
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

TAIL_BYTES = 32 << 10
"""Only the serialized schema follows the checksum in the footer, so it is within this many bytes of the end."""

CHECKSUM_PREFIX = "file-crc32:"
CHECKSUM_PLACEHOLDER = b"00000000"
CHECKSUM_REGEX = re.compile(CHECKSUM_PREFIX.encode() + rb"([0-9a-f]{8})")
CHUNK_BYTES = 4 << 20


class CorruptFileError(Exception):
    """A file does not match its checksum, or is not valid Parquet."""


def encode_parquet(table: pa.Table, key_values: dict[str, str]) -> bytes:
    """Return `table` as a Parquet file with `key_values` and checksums. Equal inputs give equal bytes."""
    # The serialized schema follows the checksum, so it must not contain values of unbounded length.
    schema_values = {key: value for key, value in key_values.items() if key == "format_version"}
    table = table.combine_chunks().replace_schema_metadata(schema_values)
    buffer = io.BytesIO()
    with pq.ParquetWriter(buffer, table.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(key_values | {"checksum": CHECKSUM_PREFIX + CHECKSUM_PLACEHOLDER.decode()})
    data = buffer.getbuffer()
    match = _find_checksum(bytes(data[-TAIL_BYTES:]))
    assert match is not None
    buffer_offset = max(0, len(data) - TAIL_BYTES) + match.start(1)
    data[buffer_offset : buffer_offset + len(CHECKSUM_PLACEHOLDER)] = b"%08x" % zlib.crc32(data)
    return bytes(data)


def verify_checksum(file: BinaryIO) -> None:
    """Read `file` in chunks, and raise CorruptFileError if it has a checksum and does not match it."""
    tail_offset = file.seek(max(0, file.seek(0, io.SEEK_END) - TAIL_BYTES))
    tail = file.read()
    match = _find_checksum(tail)
    if match is None:
        return
    file.seek(0)
    checksum = 0
    for offset in range(0, tail_offset, CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(CHUNK_BYTES, tail_offset - offset)), checksum)
    checksum = zlib.crc32(tail[: match.start(1)] + CHECKSUM_PLACEHOLDER + tail[match.end(1) :], checksum)
    if checksum != int(match[1], 16):
        raise CorruptFileError


def has_checksum(parquet_metadata: pq.FileMetaData) -> bool:
    """Return whether the footer `parquet_metadata` has a checksum that `verify_checksum` recognizes."""
    return CHECKSUM_REGEX.fullmatch((parquet_metadata.metadata or {}).get(b"checksum", b"")) is not None


def encode_version_1(parquet_file: pq.ParquetFile) -> bytes | None:
    """Return the bytes that format version 1 hashed for the rows of `parquet_file`.

    Return None if another release of pyarrow wrote the file, because its encoding cannot be reproduced.
    """
    if parquet_file.metadata.created_by != f"parquet-cpp-arrow version {pa.cpp_version}":
        return None
    stored_schema = pa.py_buffer(base64.b64decode(parquet_file.metadata.metadata[b"ARROW:schema"]))
    schema = pa.ipc.read_schema(stored_schema).with_metadata({"format_version": "1"})
    table = pa.Table.from_arrays(parquet_file.read(use_threads=False).columns, schema=schema)
    buffer = io.BytesIO()
    pq.write_table(table.combine_chunks(), buffer, compression="zstd")
    return buffer.getvalue()


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Convert an error from parsing bytes that are in memory to CorruptFileError."""
    try:
        yield
    except MemoryError:  # Arrow's is also an ArrowException, and says nothing about the file.
        raise
    except pa.ArrowException, OSError, ValueError, KeyError, TypeError:
        raise CorruptFileError from None


def _find_checksum(tail: bytes) -> re.Match[bytes] | None:
    """Return the last match in `tail`. An earlier one is part of a column's data."""
    return CHECKSUM_REGEX.match(tail, max(0, tail.rfind(CHECKSUM_PREFIX.encode())))
