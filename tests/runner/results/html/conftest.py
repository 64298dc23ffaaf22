import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.results import command
from support.servers import require


@pytest.fixture(scope="module")
def chromium():
    require(program := shutil.which("chromium"), "the page is tested in Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(chromium, project):
    """Makes the project's page and loads it afresh. It must raise no error, and ask for nothing but itself."""
    page, problems = chromium.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url.endswith("/page.html") or problems.append(request.url))

    def open_page(link="", run="eval.toml"):
        command(project, "report", run, "--html", "page.html")
        page.goto("about:blank")
        page.goto((project.folder / "page.html").as_uri() + "".join(link.partition("#")[1:]))
        return page

    yield open_page
    page.close()
    assert not problems
