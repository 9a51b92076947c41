import boto3
import pytest

from tests.compatibility.stored_files import SOURCE_BUCKET, SOURCE_LOCATION, V1_DIRECTORY, read_files
from tests.support.s3_servers import upload_files


@pytest.fixture(scope="session")
def source_location(s3_environment):
    """The S3 location that the stored scans and verdicts refer to, filled with the photos that it held."""
    boto3.Session().client("s3").create_bucket(Bucket=SOURCE_BUCKET)
    upload_files(SOURCE_LOCATION, read_files(V1_DIRECTORY / "photos"))
    return SOURCE_LOCATION
