import os

import pytest

from cracksys.errors import FileUnavailableError, Unfinished, UsageError
from cracksys.storage.s3 import S3Store, get_s3_client
from tests.support.fault_proxy import TRANSIENT_FAULTS, Fault
from tests.support.s3_servers import upload_files


@pytest.fixture
def store(bucket):
    """A store that contains the file `digits`."""
    return S3Store(upload_files(bucket, {"digits": b"0123456789"}))


@pytest.mark.s3
def test_list_files_returns_all_pages_and_prefixes(bucket):
    paths = [f"flat/{index}" for index in range(1010)] + [f"{index}/{index % 3}/a" for index in range(40)]
    upload_files(bucket, dict.fromkeys(paths, b"1"))
    assert sorted(file.path for file in S3Store(bucket).list_files()) == sorted(paths)


@pytest.mark.s3
def test_list_files_omits_directory_markers(store):
    store.write("empty-directory/", b"")
    assert [file.path for file in store.list_files()] == ["digits"]


@pytest.mark.skipif(os.environ.get("CRACKSYS_TEST_S3") == "minio", reason="MinIO has no cold storage")
def test_list_files_marks_archived_objects(store):
    get_s3_client().put_object(Bucket=store.bucket, Key="archived", Body=b"1", StorageClass="DEEP_ARCHIVE")
    assert {file.path: file.is_archived for file in store.list_files()} == {"archived": True, "digits": False}


@pytest.mark.s3
@pytest.mark.parametrize("fault", [Fault.STALL, Fault.TRUNCATED_BODY])
def test_list_files_retries_a_page_that_breaks_off(store, fault_proxy, fault):
    pending_faults = [fault]
    fault_proxy.select_fault = lambda *_: pending_faults.pop() if pending_faults else None
    assert [file.path for file in store.list_files()] == ["digits"]
    assert not pending_faults


@pytest.mark.s3
@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_read_retries_transient_s3_error(store, fault_proxy, fault, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    pending_faults = [fault]
    fault_proxy.select_fault = lambda *_: pending_faults.pop() if pending_faults else None
    assert store.read("digits") == b"0123456789"
    assert not pending_faults


@pytest.mark.s3
@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_read_raises_unfinished_after_max_attempts(store, fault_proxy, fault, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    fault_proxy.select_fault = lambda *_: fault
    with pytest.raises(Unfinished):
        store.read("digits")


@pytest.mark.s3
@pytest.mark.parametrize(
    ("fault", "error_type", "message"),
    [
        (Fault.ACCESS_DENIED, FileUnavailableError, "^access denied"),
        (Fault.ARCHIVED, FileUnavailableError, "^archived in cold storage"),
        (Fault.EXPIRED_TOKEN, Unfinished, "^S3 answered 400 ExpiredToken"),
        (Fault.INVALID_ACCESS_KEY, UsageError, "^S3 refused the credentials"),
        (Fault.CLOCK_SKEW, Unfinished, "clock"),
        (Fault.KMS_DISABLED, Unfinished, "KMS.DisabledException"),
        (Fault.THROTTLING, Unfinished, "ThrottlingException"),
        (Fault.ACCOUNT_DISABLED, Unfinished, "AllAccessDisabled"),
    ],
)
def test_read_error_names_cause_without_secret(
    bucket, fault_proxy, s3_environment, monkeypatch, fault, error_type, message
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    fault_proxy.select_fault = lambda *_: fault
    with pytest.raises(error_type, match=message) as error_info:
        S3Store(bucket).read("digits")
    assert s3_environment["AWS_SECRET_ACCESS_KEY"] not in str(error_info.value)


@pytest.mark.s3
def test_range_read_raises_unfinished_when_object_is_replaced(store):
    with store.open("digits") as file:
        store.write("digits", b"9876543210")
        with pytest.raises(Unfinished, match="replaced"):
            file.read()


@pytest.fixture
def aws_config_path(s3_environment, tmp_path, monkeypatch):
    """The AWS configuration file, which does not exist yet, and is the only source of credentials."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def write_profile(config_path, s3_environment, **values):
    """Write a default profile with the server's keys and `values` to `config_path`."""
    values = {name.lower(): s3_environment[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")} | values
    config_path.write_text("[default]\n" + "".join(f"{name} = {value}\n" for name, value in values.items()))


def test_read_raises_unfinished_when_kms_denies_decryption(store, fault_proxy):
    fault_proxy.select_fault = lambda *_: Fault.ACCESS_DENIED
    fault_proxy.error_message = "User: arn:aws:iam::111122223333:user/a is not authorized to perform: kms:Decrypt"
    with pytest.raises(Unfinished, match="kms:Decrypt"):
        store.read("digits")


def test_read_uses_credentials_that_appear_after_first_request(store, aws_config_path, s3_environment):
    with pytest.raises(UsageError, match="no AWS credentials"):
        store.read("digits")
    write_profile(aws_config_path, s3_environment)
    assert store.read("digits") == b"0123456789"


def test_read_reloads_credentials_when_token_expires(store, fault_proxy, aws_config_path, s3_environment):
    write_profile(aws_config_path, s3_environment, aws_session_token="expired")
    get_s3_client()
    write_profile(aws_config_path, s3_environment)
    fault_proxy.select_fault = lambda *_: (
        Fault.EXPIRED_TOKEN if "X-Amz-Security-Token" in fault_proxy.last_request_headers else None
    )
    assert store.read("digits") == b"0123456789"
    assert len(fault_proxy.requests) > 1


def test_read_names_login_command_when_sso_token_is_missing(store, aws_config_path):
    aws_config_path.write_text(
        "[default]\nsso_start_url = http://127.0.0.1/start\nsso_region = us-east-1\n"
        "sso_account_id = 111122223333\nsso_role_name = reader\n"
    )
    with pytest.raises(Unfinished, match="aws sso login"):
        store.read("digits")


def test_write_uses_retry_settings_of_profile(store, fault_proxy, aws_config_path, s3_environment):
    write_profile(aws_config_path, s3_environment, max_attempts=2, retry_mode="adaptive")
    fault_proxy.select_fault = lambda *_: Fault.INTERNAL_ERROR
    with pytest.raises(Unfinished, match="500"):
        store.write("new", b"1")
    assert (len(fault_proxy.requests), get_s3_client().meta.config.retries["mode"]) == (2, "adaptive")


@pytest.mark.s3
def test_write_retries_server_errors_and_conflicts(store, fault_proxy):
    pending_faults = [Fault.INTERNAL_ERROR] * 4 + [Fault.CONFLICT]
    fault_proxy.select_fault = lambda *_: pending_faults.pop() if pending_faults else None
    store.write("new", b"content", create_only=True)
    assert (store.read("new"), pending_faults) == (b"content", [])


@pytest.mark.s3
def test_list_files_accepts_charges_only_with_request_payer_variable(store, fault_proxy, monkeypatch):
    fault_proxy.select_fault = lambda *_: (
        None if fault_proxy.last_request_headers["x-amz-request-payer"] == "requester" else Fault.ACCESS_DENIED
    )
    with pytest.raises(FileUnavailableError, match="AWS_REQUEST_PAYER=requester"):
        list(store.list_files())
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    assert [store.read(file.path) for file in store.list_files()] == [b"0123456789"]
