import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium: `make test-browser` does that on Debian"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_site(browser):
    """Gives a signed-in page. No page may break its policy, open a dialog or call another host."""
    contexts, faults = [], []

    def sign_in(base, token, path="", **options):
        contexts.append(context := browser.new_context(base_url=f"{base}/ui/", **options))
        context.set_default_timeout(15_000)
        page = context.new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("http://127.0.0.1:", base)) or faults.append(request.url),
        )
        page.goto(f"{base}/ui{path}")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").wait_for()
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert faults == []
