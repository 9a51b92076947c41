"""A shared scan, and a headless browser."""

import os
import shutil

import pytest

from cracksys.reporting.report import run_report
from cracksys.settings import ReportSettings
from tests.reporting.scan_factory import SURVEY_PHOTOS, write_scan


@pytest.fixture(scope="session")
def survey_scan(tmp_path_factory):
    """The location of a scan of SURVEY_PHOTOS. Tests must not modify it."""
    return write_scan(tmp_path_factory.mktemp("survey") / "out", SURVEY_PHOTOS)


@pytest.fixture(scope="session")
def survey_report(survey_scan, tmp_path_factory):
    """The directory that contains the default report of `survey_scan`."""
    report_directory = tmp_path_factory.mktemp("report")
    run_report(ReportSettings(out=survey_scan, to=report_directory))
    return report_directory


@pytest.fixture(scope="package")
def browser_tab():
    """An offline tab in headless Chromium. All tests share it, because each new tab starts a renderer process."""
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium_path:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.path.realpath(chromium_path), args=["--disable-gpu"])
        tab = browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
        tab.set_default_timeout(20_000)
        yield tab


@pytest.fixture
def open_page(browser_tab):
    """A function that opens a local HTML file. A script error, a dialog or an HTTP request fails the test."""
    errors = []

    def record_script_error(error):
        errors.append(error.message)

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_http_request(request):
        if request.url.startswith("http"):
            errors.append(request.url)

    def open_local_page(path):
        browser_tab.goto(f"file://{path}")
        return browser_tab

    listeners = {
        "pageerror": record_script_error,
        "dialog": record_dialog,
        "console": record_console_error,
        "request": record_http_request,
    }
    for event_name, listener in listeners.items():
        browser_tab.on(event_name, listener)
    yield open_local_page
    if browser_tab.url.startswith("file:"):
        browser_tab.evaluate("localStorage.clear()")  # Stored verdicts must not reach the next test.
    for event_name, listener in listeners.items():
        browser_tab.remove_listener(event_name, listener)
    assert not errors
