"""Signing in and out: behind a proxy, across nodes, and with the Back button."""

import pytest
from playwright.sync_api import expect

from tests.browser.firefox import firefox
from tests.support.nginx import behind_nginx
from tests.support.server import Namespace, wait_until

pytestmark = pytest.mark.browser


def test_behind_tls_and_a_path_prefix_a_deep_link_survives(open_site, new_server, authority, tmp_path):
    with behind_nginx("artifacts.conf", "/artifacts", new_server, authority, tmp_path) as server:
        repo, base = Namespace(server).create(), server.settings["public_url"]
        repo.record(intent="The first"), repo.record()
        page = open_site(base, server.admin, "/demo/agent/runs/HEAD~1#code", ignore_https_errors=True)
        assert page.url == f"{base}/ui/demo/agent/runs/HEAD~1#code"
        [cookie] = page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/artifacts/ui")
        page.get_by_role("button", name="Right").click()
        expect(page.locator(".facts")).to_contain_text("judged right")
        page.locator(".crumbs a", has_text="demo").click()
        page.locator(".tiles .right a").click()
        expect(page.locator("#sessions a")).to_have_count(1)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_contain_text("signed out")
        assert page.url.startswith(f"{base}/ui/") and page.context.cookies() == []


def test_one_sign_in_serves_two_nodes_and_leaves_another_servers_alone(
    open_site, new_server, services, server
):
    cluster = services.new_cluster()
    one, two = (new_server(environment=cluster) for _ in range(2))
    sha = Namespace(one).create().record()
    page = open_site(one.url, one.admin)
    page.goto(f"{server.url}/ui")
    page.get_by_label("Token").fill(server.admin)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    page.goto(f"{two.url}/ui/demo/agent/runs/{sha}")
    page.get_by_role("button", name="Wrong").click()
    expect(page.locator(".facts")).to_contain_text("judged wrong")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("status")).to_be_visible()
    for url, is_signed_in in ((one.url, False), (server.url, True)):
        page.goto(f"{url}/ui/")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(int(is_signed_in))


def test_back_after_signing_out_shows_nothing(open_site, repo):
    repo.record(intent="Private intent")
    page = open_site(repo.server.url, repo.mint("read"), f"/{repo.full_name}")
    page.get_by_role("link", name="Private intent").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("status")).to_contain_text("signed out")
    for _ in range(2):
        page.go_back()
        expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_back_after_signing_out_shows_nothing_in_firefox(repo, tmp_path):
    repo.record(intent="Private intent")
    with firefox(tmp_path) as browser:
        browser.goto(f"{repo.server.url}/ui/{repo.full_name}#main")
        browser.run(f"document.forms[0].token.value = '{repo.mint('read')}'; document.forms[0].submit()")
        browser.wait_for("Private intent")
        assert browser.run("location.hash") == "#main"
        browser.run("document.querySelector('.timeline a').click()")
        browser.wait_for("About this run")
        browser.run("document.querySelector('.who button').click()")
        browser.wait_for("You have signed out")
        for wanted in ("runs", repo.name):
            left = browser.run("location.href")
            browser.run("history.back()")
            wait_until(lambda left=left: browser.run("location.href") not in (left, None))
            browser.wait_for("artifacts")
            assert "Private" not in browser.run("document.body.innerText") and wanted in browser.run(
                "location.href"
            )
