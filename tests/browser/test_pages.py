"""The site, in Chromium."""

import base64
import re
from urllib.parse import quote, urldefrag, urlsplit

import pytest
from playwright.sync_api import expect

from tests.codemode.agents.conftest import TOOLS
from tests.support import fleet
from tests.support.agent_host import Agent, Host
from tests.support.server import Namespace, result

pytestmark = pytest.mark.browser

MARKUP = "\"'></title></pre></svg><img id=x class=injected src=x onerror=alert(1)>{{7*7}}"
# What a git name or a path may hold of it.
NAME_MARKUP = "\"'><img_class=injected>&amp;#%41"


@pytest.fixture(scope="module")
def filled(server):
    namespace = Namespace(server, "fleet")
    return namespace, fleet.fill(namespace)


def test_reading_a_trajectory(open_site, server, filled):
    page = open_site(server.url, filled[0].mint("*", "read"))
    totals = [int(text.split()[0]) for text in page.locator(".legend a").all_inner_texts()]
    drawn = page.locator("figure").first.locator("title").all_text_contents()
    assert sum(totals) == sum(int(title.split()[-1]) for title in drawn) == 300
    page.locator("figure").first.locator("rect").last.click()
    expect(page.locator("#total")).to_contain_text(f"{drawn[-1].split()[-1]} run")
    page.go_back()
    page.get_by_label("Find a repo").fill("ADA")
    page.keyboard.press("Enter")
    expect(page.locator("#repos li")).to_have_count(1)
    page.get_by_role("link", name="agent-ada").click()
    expect(page.locator(".command")).to_contain_text(f"clone {server.url}/git/fleet/agent-ada.git")
    page.get_by_label("Status").select_option("error")
    page.get_by_role("button", name="Search").click()
    failed = result(filled[0].repo("agent-ada").get("/runs", status="error"))
    expect(page.locator(".timeline a.grow")).to_have_text([run["intent"] for run in failed])
    page.locator(".timeline a").first.click()
    expect(page.locator("#code .kd").first).to_have_text("let")
    expect(page.locator("#calls details[open]").first).to_contain_text(
        re.compile('failed.*TIMEOUT.*"cursor": "24"', re.DOTALL)
    )
    page.get_by_role("link", name="Run before").click()
    expect(page.locator("#diff .added").first).to_contain_text("+ ")
    page.get_by_role("link", name="Run after").click()
    assert page.url.endswith(failed[0]["sha"])


def test_marking_an_example_wrong_shows_what_came_of_it(open_site, server, filled):
    namespace, example_id = filled
    example, descendants = (
        result(namespace.get(f"/examples/{example_id}{rest}")) for rest in ("", "/descendants")
    )
    page = open_site(server.url, namespace.mint("*", "append"))
    page.get_by_role("link", name="Examples").click()
    page.get_by_label("Question").fill(example["question"])
    page.get_by_role("button", name="Search").click()
    shown = result(
        namespace.request(
            "POST", "/examples/search", json={"scope": "lamps", "question": example["question"]}
        )
    )
    expect(page.locator(".score")).to_have_text([f"{each['score']:.3f}" for each in shown])
    page.locator(f"article:has(a[href$='{example_id}'])").get_by_role("button", name="Mark wrong").click()
    expect(page.get_by_role("status")).to_contain_text("no longer shown")
    expect(page.get_by_role("button", name="Marked wrong")).to_be_disabled()
    expect(page.get_by_role("button", name="Offer it again")).to_be_hidden()
    assert result(namespace.get(f"/examples/{example_id}"))["ok"] is False
    assert page.locator(".graph a").count() == page.locator(".graph path").count() == len(descendants) > 5
    page.locator(".graph a").first.click()
    expect(page.locator("#shown li")).to_contain_text([example["question"]])
    page.goto(f"fleet/{example['repo']}/runs/{example['sha']}")
    expect(page.locator("#learners li")).to_have_count(sum(each["depth"] == 1 for each in descendants))


def test_minting_and_revoking_by_keyboard_alone(open_site, repo):
    page = open_site(repo.server.url, repo.namespace.mint("*", "admin"))

    def tab_to(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                with page.expect_navigation():
                    return page.keyboard.press("Enter")
        pytest.fail(f"the keyboard does not reach {text}")

    tab_to("Tokens")
    tab_to("Mint a token")
    token = page.locator("#minted").inner_text()
    reader = open_site(repo.server.url, token)
    [cookie] = reader.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/ui")
    assert cookie["expires"] == pytest.approx(int(token.partition("=")[2]), abs=5)
    page.reload()
    expect(page.locator("#minted")).to_have_text(token)
    tab_to("Revoke")
    tab_to("Revoke the token")
    assert repo.get(token=token).status_code == 401
    reader.reload()
    expect(reader.get_by_role("status")).to_contain_text("revoked")
    tab_to("Sign out")
    assert page.context.cookies() == []


def test_another_site_cannot_post_a_form(open_site, repo):
    page, action = (
        open_site(repo.server.url, repo.server.admin),
        f"{repo.server.url}/ui/{repo.namespace.name}/_tokens",
    )
    form = (
        f'<html><form method=post action="{action}"><input name=repo value=*><input name=scope '
        f"value=admin><input name=ttl value=3600><button>Go</button></form>"
    )
    # On another port of the same host, where SameSite alone would not help.
    page.route("http://127.0.0.1:8/", lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto("http://127.0.0.1:8/")
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("another site")
    assert [each["scope"] for each in result(repo.namespace.get("/tokens"))] == ["write"]


def fill_with_markup(namespace, git):
    repo = namespace.create(description=MARKUP)
    call = {
        "connector": MARKUP,
        "method": MARKUP,
        "args": {MARKUP: MARKUP},
        "result": MARKUP,
        "error": MARKUP,
        "state": MARKUP,
    }
    fields = {
        "id": MARKUP,
        "code": MARKUP,
        "intent": MARKUP,
        "result": [MARKUP],
        "error": MARKUP,
        "logs": [MARKUP],
        "log": [call],
        **dict.fromkeys(("session", "model", "question", "answer"), MARKUP),
        "labels": {MARKUP.replace("=", ""): MARKUP},
    }
    first = repo.record(**fields, example={"scope": "s", "task": MARKUP, "question": MARKUP})
    cited = f"agent@{first[:12]}, {MARKUP}"
    repo.record(
        **fields | {"id": None, "code": f"// {MARKUP}"},
        connectors=[MARKUP],
        trailers={"Codemode-Examples": cited, "Other": MARKUP},
    )
    repo.request("PUT", f"/runs/{first}/verdict", json={"verdict": "right", "note": MARKUP, "judge": "j"})
    repo.record(**fields | {"id": None, "session": "other", "model": "other", "verdict": "right"})
    namespace.mint("*", label=MARKUP)
    work = git.clone(repo)
    work.commit(
        {
            f"{NAME_MARKUP}/{NAME_MARKUP}.js": MARKUP,
            "page.html": MARKUP,
            "drawing.svg": MARKUP,
            "odd": b"\0" + MARKUP.encode(),
        },
        MARKUP,
    )
    work(
        "commit",
        "--allow-empty",
        "-m",
        f"x\n\n{MARKUP}",
        GIT_AUTHOR_NAME="\"'&amp;x",
        GIT_AUTHOR_EMAIL="\"'&amp;x",
    )
    work("push", "origin", "main", f"main:refs/heads/{NAME_MARKUP}", f"main:refs/tags/{NAME_MARKUP}")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 340)])
def test_markup_stays_text_on_every_page_and_each_fits_the_screen(open_site, namespace, git, scheme, width):
    fill_with_markup(namespace, git)
    page = open_site(
        namespace.server.url,
        namespace.mint("*", "admin"),
        color_scheme=scheme,
        viewport={"width": width, "height": 700},
    )
    assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 21, 24)") == (
        scheme == "dark"
    )
    home, typed = page.url, quote(MARKUP)
    waiting = [
        home,
        f"{home}?search={typed}",
        f"{home}/agent?search={typed}",
        f"{home}/_runs?search=injected",
        f"{home}/_examples?question={typed}&exclude_task={typed}x",
    ]
    seen, with_markup = set(waiting), set()
    while waiting:
        response = page.goto(url := waiting.pop())
        assert (
            response.status == 200 and "default-src 'none'" in response.headers["content-security-policy"]
        ), url
        assert page.locator(".injected, script:not([nonce]), [style], [onerror]").count() == 0, url
        assert page.evaluate("document.documentElement.scrollWidth") <= width, url
        if MARKUP in page.locator("main").inner_text():
            with_markup.add(
                re.sub(r"/\w{16,40}$", "/ID", urlsplit(url).path.removeprefix(urlsplit(home).path))
            )
        links = page.locator("main a, .tabs a").evaluate_all(
            "all => all.map((a) => new URL(a.getAttribute('href'), location).href)"
        )
        found = {
            urldefrag(link).url
            for link in links
            if not re.search(
                r"since=|span=|state=|call=|failed=|&search=|/raw\?|compare=|baseline=|ref=[0-9a-f]{40}|ref=refs%2F(tags|heads%2Fmain)",
                link,
            )
        } - seen
        waiting += found
        seen |= found
    assert with_markup >= {
        "",
        "/_runs",
        "/_session",
        "/_sessions",
        "/_review",
        "/agent/blame",
        "/_compare",
        "/_tokens",
        "/_examples",
        "/_examples/ID",
        "/agent",
        "/agent/runs/ID",
        "/agent/files",
        "/agent/commits",
        "/agent/commits/ID",
    }
    for path in ("page.html", "drawing.svg"):
        assert (
            page.goto(f"{home}/agent/raw?ref=main&path={path}")
            .headers["content-type"]
            .startswith("text/plain")
        )
    assert page.goto(f"{home}/agent/files?ref={typed}").status == 404
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    page.goto(f"{home}/_tokens")
    page.get_by_label("Repo or pattern").fill(MARKUP)
    page.get_by_role("button", name="Mint").click()
    expect(page.get_by_role("alert")).to_contain_text("Invalid repo name")
    expect(page.get_by_label("Repo or pattern")).to_have_value(MARKUP)


def test_an_image_is_shown(open_site, repo):
    page = open_site(repo.server.url, repo.mint("read"))
    repo.commit([{"path": "shot.png", "base64": base64.b64encode(page.screenshot()).decode()}])
    page.goto(f"{repo.full_name}/files?path=shot.png")
    assert page.locator(".picture").evaluate("image => image.naturalWidth") == 1280


def test_filters_stay_through_paging_and_searching_and_two_ticked_runs_are_compared(
    open_site, server, filled
):
    page = open_site(server.url, filled[0].mint("*", "read"))
    page.get_by_role("link", name="Model").click()
    page.locator(".legend a", has_text="large").click()
    page.get_by_role("link", name="Older").click()
    page.get_by_label("Search runs").fill("timeout")
    page.keyboard.press("Enter")
    wanted = result(filled[0].get("/runs", model="large", search="timeout"))
    expect(page.locator("#total")).to_have_text(f"{len(wanted)} runs")
    expect(page.get_by_label("Model")).to_have_value("large")
    page.locator(".timeline a").first.click()
    expect(page.locator("#match mark").first).to_be_in_viewport()
    page.go_back()
    for run in wanted[:2]:
        page.get_by_label(f"Compare {run['sha'][:7]}").check()
    page.get_by_role("button", name="Compare").click()
    left, right = (page.locator(".outcome").nth(side).bounding_box() for side in (0, 1))
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_runs_that_the_agent_host_failed_or_rolled_back(open_site, server, tmp_path):
    host = Host(server, tmp_path, "hosted", TOOLS).start()
    try:
        agent = Agent(host, "ada")
        agent.decide("rollback", agent.run("async () => bank.hold({ amount: 2 })")).raise_for_status()
        agent.run("async () => test.fail({ code: 'SHUT' })")
        assert agent.committed() == ["completed", "rolled_back", "error"]
    finally:
        host.finish()
    phone = {"width": 375, "height": 667}
    page = open_site(server.url, host.token, "/hosted/agent-ada", viewport=phone)
    expect(page.locator(".timeline .status")).to_have_text(["error", "rolled back", "since rolled back"])
    page.locator(".timeline a").first.click()
    expect(page.locator("#result .code")).to_be_in_viewport()
    expect(page.locator("#failures")).to_contain_text("as asked")
    page.get_by_role("link", name="Run before").click()
    expect(page.locator("#code h2")).to_have_text("Code that was taken back")
    page.get_by_role("link", name="an earlier run").click()
    expect(page.locator(".notice")).to_contain_text("This run was rolled back")


def test_an_empty_server_leads_to_a_token(open_site, new_server):
    server = new_server()
    page = open_site(server.url, server.admin)
    page.get_by_role("link", name="Tokens").click()
    page.get_by_role("button", name="Mint").dblclick()
    token = page.locator("#minted").inner_text()
    assert len(result(Namespace(server).get("/tokens"))) == 1
    assert Namespace(server).repo().post_run(token).status_code == 201


def test_a_file_is_saved_under_its_own_name(open_site, repo):
    repo.commit([{"path": "Makefile", "content": "all:\n"}, {"path": "wall.bin", "base64": "AAEC"}])
    page = open_site(repo.server.url, repo.mint("read"))
    for name, link in (("Makefile", "Download"), ("wall.bin", "Raw")):
        page.goto(f"{repo.full_name}/files?path={name}")
        with page.expect_download() as saved:
            page.get_by_role("link", name=link).click()
        assert saved.value.suggested_filename == name


def test_reviewing_takes_one_key_or_one_click(open_site, repo):
    for number in range(4):
        repo.record(session=f"s{number}", question=f"Question {number}?")
    page = open_site(repo.server.url, repo.mint("append"))
    page.get_by_role("link", name="Review").first.click()

    def answer(act):
        question = page.locator(".question .code").inner_text().strip()
        with page.expect_navigation():
            act()
        return question

    right, skipped = (answer(lambda key=key: page.keyboard.press(key)) for key in "rs")
    page.keyboard.type("nwrong sum")
    page.keyboard.press("Escape")
    wrong = answer(lambda: page.keyboard.press("w"))
    clicked = answer(page.get_by_role("button", name="Right").click)
    expect(page.locator(".empty")).to_contain_text("Nothing else waits")
    found = {run["question"]: (run["verdict"], run["verdict_note"]) for run in result(repo.get("/runs"))}
    assert found == {
        right: ("right", None),
        skipped: (None, None),
        wrong: ("wrong", "wrong sum"),
        clicked: ("right", None),
    }
    page.get_by_role("link", name="Change that").click()
    page.get_by_label("Note").fill("On second thoughts")
    page.get_by_role("button", name="Save the note").click()
    assert "On second thoughts" in [run["verdict_note"] for run in result(repo.get("/runs"))]


def test_deciding_on_a_phone(open_site, namespace):
    fleet.fill(namespace, 40)
    namespace.repo("agent-ada").record(session="rtl", question="كم عدد المصابيح الحمراء؟")
    page = open_site(
        namespace.server.url, namespace.mint("*", "admin"), viewport={"width": 360, "height": 640}
    )
    page.get_by_role("button", name="Start a holdout").click()
    expect(page.get_by_label("Holdout")).to_have_value("20")
    fleet.hold_out(namespace, 50)
    page.get_by_role("link", name="the overview").click()
    expect(page.locator("#memory b")).to_have_text("Yes.")
    page.get_by_role("link", name="Model").click()
    expect(page.locator("#comparison .interval").first).to_be_visible()
    for cell in page.locator(".figures td:visible, .tiles p > *").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 360 and box["height"] < 45, cell.inner_text()
    page.goto(f"{namespace.name}/_sessions?session=rtl&since=1d")
    expect(first := page.locator("#sessions a").first).to_be_in_viewport()
    assert first.evaluate("(a) => getComputedStyle(a).direction") == "rtl"


def test_a_line_leads_to_its_run_and_a_conflict_shows_both_sides(open_site, repo):
    repo.record(code="kept()\nold()\n", intent="The first")
    repo.record(code="kept()\nnew()\n", intent="The second")
    fork = repo.fork("fork")
    for each in (repo, fork):
        each.commit({"notes": f"from {each.name}\n"})
    page = open_site(repo.server.url, repo.server.admin, f"/{repo.full_name}/files?path=run.js")
    page.get_by_role("link", name="Blame").click()
    page.get_by_role("link", name="Its run").first.click()
    expect(page.locator("h1")).to_have_text("The first")
    page.goto(f"{fork.full_name}/merge")
    expect(page.locator(".conflict .removed, .conflict .added")).to_have_text(["from agent", "from fork"])
