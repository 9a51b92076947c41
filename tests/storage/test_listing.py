import gzip
import io
import json
import os
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cracksys.errors import UsageError
from cracksys.storage.listing import list_source_files
from cracksys.storage.locations import open_store
from cracksys.storage.s3 import get_s3_client
from tests.support.s3_servers import upload_files

PATHS = ["_DSC0001.JPG", ".hidden.jpg", "pier #2/a+b.jpg", "100%20/桥.jpg", "a?b=c&d.jpg", " space .jpg", "x/y/z/a.jpg"]
INVENTORY_COLUMNS = ["key", "is_latest", "size", "e_tag", "storage_class"]
INVENTORY_ROWS = [
    *((f"survey/{path}", True, 5, "etag", "STANDARD") for path in PATHS),
    ("survey/archived.jpg", True, 5, "etag", "GLACIER"),
    ("survey/archived.jpg", False, 4, "previous-etag", "STANDARD"),
    ("survey/directory-marker/", True, 0, "etag", "STANDARD"),
    ("survey-old/a.jpg", True, 5, "etag", "STANDARD"),
]


def encode_csv_inventory():
    lines = (
        f'"bucket","{quote_plus(key, safe="/")}","{str(is_latest).lower()}","{size}","{etag}","{storage_class}"\n'
        for key, is_latest, size, etag, storage_class in INVENTORY_ROWS
    )
    return gzip.compress("".join(lines).encode())


def encode_parquet_inventory():
    buffer = io.BytesIO()
    pq.write_table(pa.table(list(zip(*INVENTORY_ROWS, strict=True)), INVENTORY_COLUMNS), buffer)
    return buffer.getvalue()


def upload_inventory(bucket, file_format, data):
    """Upload an inventory of `bucket` whose only data file is `data`, and return the URI of its manifest."""
    bucket_name = bucket.removeprefix("s3://")
    manifest = {
        "sourceBucket": bucket_name,
        "destinationBucket": f"arn:aws:s3:::{bucket_name}",
        "fileFormat": file_format,
        "fileSchema": "Bucket, Key, IsLatest, Size, ETag, StorageClass",
        "files": [{"key": "inventory/1"}],
    }
    upload_files(bucket, {"inventory/1": data, "manifest.json": json.dumps(manifest).encode()})
    return f"{bucket}/manifest.json"


def list_rows(source_location, output_location, inventory_location=None):
    tables = list_source_files(open_store(source_location), open_store(str(output_location)), inventory_location)
    return [row for table in tables for row in table.to_pylist()]


def test_list_source_files_excludes_output_inside_source(tmp_path):
    source_location = upload_files(tmp_path, {"a.jpg": b"1", "out/_run/run.json": b"1", "outside/b.jpg": b"1"})
    assert sorted(row["path"] for row in list_rows(source_location, tmp_path / "out")) == ["a.jpg", "outside/b.jpg"]


@pytest.mark.s3
@pytest.mark.parametrize(
    ("file_format", "encode_inventory"), [("CSV", encode_csv_inventory), ("Parquet", encode_parquet_inventory)]
)
def test_list_source_files_returns_current_objects_of_inventory(bucket, tmp_path, file_format, encode_inventory):
    inventory_location = upload_inventory(bucket, file_format, encode_inventory())
    assert list_rows(f"{bucket}/survey", tmp_path, inventory_location) == [
        {"path": path, "size": 5, "version": "etag", "archived": False} for path in [*PATHS, "archived.jpg"]
    ]


@pytest.mark.skipif(os.environ.get("CRACKSYS_TEST_S3") == "minio", reason="MinIO has no cold storage")
def test_list_source_files_marks_inventory_object_as_archived_until_restore(bucket, tmp_path):
    inventory_location = upload_inventory(bucket, "CSV", encode_csv_inventory())
    object_arguments = {"Bucket": bucket.removeprefix("s3://"), "Key": "survey/archived.jpg"}

    def list_archived_paths():
        return [row["path"] for row in list_rows(f"{bucket}/survey", tmp_path, inventory_location) if row["archived"]]

    get_s3_client().put_object(**object_arguments, Body=b"12345", StorageClass="GLACIER")
    assert list_archived_paths() == ["archived.jpg"]
    get_s3_client().restore_object(**object_arguments, RestoreRequest={"Days": 1})
    assert list_archived_paths() == []


@pytest.mark.s3
def test_list_source_files_rejects_inventory_of_another_bucket(bucket, tmp_path):
    inventory_location = upload_inventory(bucket, "CSV", encode_csv_inventory())
    with pytest.raises(UsageError, match="not of s3://another"):
        list_rows("s3://another", tmp_path, inventory_location)


@pytest.mark.s3
def test_list_source_files_rejects_truncated_inventory_file(bucket, tmp_path):
    inventory_location = upload_inventory(bucket, "CSV", encode_csv_inventory()[:-20])
    with pytest.raises(UsageError, match="inventory/1 is corrupt"):
        list_rows(f"{bucket}/survey", tmp_path, inventory_location)
