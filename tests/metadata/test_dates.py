from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cracksys.metadata.dates import parse_date_candidates

DATE_TOKENS = st.sampled_from([*"0129-/.: T+", "2024", "13", "May", "pm", "Z", "٣", "²", "inf"])


@pytest.mark.parametrize(
    "text",
    ["2024:05:07 14:30:00", "2024-05-07T14:30:00+02:00", "7 May 2024 2:30 pm", "20240507_143000", "7.5.24 14:30"],
)
def test_parse_date_candidates_keeps_local_time(text):
    assert parse_date_candidates(text).unambiguous_date == datetime(2024, 5, 7, 14, 30)


@pytest.mark.parametrize("text", ["2024", "45429", "24-05-17", "2024-02-30", "7 May", "14:30", "Tuesday", "10-May-12x"])
def test_parse_date_candidates_returns_no_date_for_incomplete_or_invalid_text(text):
    assert parse_date_candidates(text).unambiguous_date is None


def test_parse_date_candidates_returns_both_orders_for_ambiguous_text():
    candidates = parse_date_candidates("01/02/2024")
    assert (candidates.day_first, candidates.month_first) == (datetime(2024, 2, 1), datetime(2024, 1, 2))
    assert candidates.unambiguous_date is None


@settings(max_examples=1000, deadline=10_000)
@given(st.lists(DATE_TOKENS, max_size=12).map("".join))
def test_fuzz_parse_date_candidates_never_returns_time_zone(text):
    assert all(date is None or date.tzinfo is None for date in parse_date_candidates(text))
