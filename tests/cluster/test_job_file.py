"""Reading job files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cracksys.cluster.job_file import read_job_file
from cracksys.errors import UsageError

SCAN_JOB = "job: scan\nsource: s3://a/010\nout: s3://b/no\nmm_per_px: 0.2\n"
YAML_TOKENS = [
    "job",
    "scan",
    ": ",
    "\n",
    "- ",
    "[",
    "]",
    "&a ",
    "*a",
    "!!python/name:os.system ",
    "---",
    "\t",
    "?",
    "'",
]


def read_job_text(directory, text, encoding="utf-8"):
    path = directory / "job.yaml"
    path.write_bytes(text.encode(encoding))
    return read_job_file(str(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        SCAN_JOB,
        SCAN_JOB.replace("\n", " \r\n\r\n"),
        "---\n# Brücken\n" + SCAN_JOB.replace("mm_per_px", "MM-per-px").replace("scan", "Scan") + "model:\n",
    ],
    ids=["plain", "CRLF", "comment, case and null"],
)
def test_read_job_file_ignores_encoding_and_formatting(tmp_path, text, encoding):
    expected_values = {"source": "s3://a/010", "out": "s3://b/no", "mm_per_px": 0.2}
    assert read_job_text(tmp_path, text, encoding) == ("scan", expected_values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["Brücken 😀", "é №", "桥", "Мост"])
def test_read_job_file_preserves_non_ascii_values(tmp_path, name, encoding):
    _, values = read_job_text(tmp_path, f"job: status\nout:\xa0s3://b/{name}\n", encoding)
    assert values == {"out": f"s3://b/{name}"}


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("treshold: 0.5", "did you mean 'threshold'"),
        ("out: s3://c", "line 5 sets 'out' a second time"),
        ("threshold: 0,5", "threshold = '0,5'"),
        ("path_pattern: {bridge_id}", "quote a value"),
        ("model: ${NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE"),
        ("aws_secret_access_key: hunter2", "unknown setting"),
        ("key: hunter2: x", "line 5 is not valid YAML"),
    ],
)
def test_read_job_file_names_the_error_without_quoting_a_secret(tmp_path, line, expected_text):
    with pytest.raises(UsageError, match=expected_text) as raised:
        read_job_text(tmp_path, SCAN_JOB + line)
    assert "hunter2" not in str(raised.value)


@given(st.lists(st.sampled_from(YAML_TOKENS)))
def test_fuzz_read_job_file_raises_only_usage_error(tmp_path_factory, tokens):
    with pytest.raises(UsageError, match=r"job\.yaml"):
        read_job_text(tmp_path_factory.getbasetemp(), "".join(tokens))
