from dataclasses import replace

import pytest

from cracksys.errors import FileMissingError
from cracksys.settings import StatusSettings
from cracksys.tables.stage_timings import write_stage_timings
from cracksys.tables.summary import ScanSummary, get_status, summarize_scan


def test_get_status_counts_files_statuses_and_reasons(output):
    assert get_status(StatusSettings(out=output.store.location)) == ScanSummary(
        out=output.store.location,
        files=5,
        counts={"ok": 2, "unassessable": 0, "skipped": 0, "failed": 2, "unavailable": 0},
        reasons={"failed": {"truncated image": 2}},
        cracks=2,
        stage_seconds={},
        problems=[
            "1 listed files have no result yet (missing: photos/00000001.parquet, cracks/00000001.parquet).",
            "The last scan has not finished, so results may be missing or outdated.",
            "Run the same `cracksys scan` again to complete OUT.",
        ],
    )


def test_get_status_raises_file_missing_error_without_scan(tmp_path):
    with pytest.raises(FileMissingError, match="contains no scan"):
        get_status(StatusSettings(out=str(tmp_path)))


def test_summary_text_shows_seconds_by_stage(output):
    write_stage_timings(output, {"fetch": 1.5, "inference": 1234.0}, file_count=4, elapsed_seconds=20)
    assert "fetch 1.5, decode 0.0, inference 1,234.0, tracing 0.0, commit 0.0\n" in str(summarize_scan(output))


def test_summary_text_omits_stages_without_timings(output):
    assert "stage" not in str(replace(summarize_scan(output), out="out"))


@pytest.mark.parametrize(
    ("scanned", "expected"),
    [
        (None, "out: 4 of 5 files have their row; 2 cracks."),
        (0, "Nothing to scan."),
        (1200, "Scanned 1,200 files in 3.0 s."),
    ],
)
def test_summary_first_line_depends_on_scanned_count(output, scanned, expected):
    summary = replace(summarize_scan(output), out="out", scanned=scanned, seconds=3)
    assert str(summary).splitlines()[0] == expected
