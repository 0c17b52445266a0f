import pytest

from pytest_llmeval.reports.html import render_html


@pytest.fixture
def width():
    """Of the window. A test under `at_both_widths` has a phone's too."""
    return 1280


@pytest.fixture
def show(browser, tmp_path, width):
    """Opens a report in a new tab. It must log no error, and ask for nothing but itself."""
    context = browser.new_context(offline=True, viewport={"width": width, "height": 700})
    file = tmp_path / "report.html"
    context.set_default_timeout(15_000)
    problems, requests = [], set()
    context.on("weberror", lambda error: problems.append(str(error.error)))
    context.on("console", lambda message: problems.append(message.text))
    context.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def show(report, address=""):
        file.write_bytes(report if isinstance(report, bytes) else render_html(report))
        page = context.new_page()
        page.goto(file.as_uri() + address)
        return page

    yield show
    context.close()
    assert (problems, requests) == ([], {file.as_uri()})
