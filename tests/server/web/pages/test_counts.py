"""A count on the overview opens exactly its runs, and a list keeps its filters."""

import re
import time

import pytest

from artifacts_server.wire.run_queries import RunFilters
from tests.support import fleet
from tests.support.server import Namespace, result, wait_until
from tests.support.site import links, listed_runs, section, text, total


@pytest.fixture(scope="module")
def filled(server):
    """With all that makes two ways of counting differ."""
    fleet.fill(namespace := Namespace(server, "counted"), 130)
    repo = namespace.repo("agent-ada")
    for status in ("completed", "rolled_back"):
        repo.record(id="undone", status=status, usage={"cost_usd": 5}, labels={"version": " "}, model="a&b=c")
    repo.fork("agent-twin").record()
    repo.record(updatedAt=86_400_000, intent="Badly dated")
    repo.record(updatedAt=4_000_000_000_000)
    return namespace


def test_a_rollback_counts_once_even_if_it_is_the_last_run_and_forks_have_it(visit, repo):
    repo.record(id="a", updatedAt=int(time.time()) * 1000 - 9000), repo.record(id="a", status="rolled_back")
    repo.fork("twin")
    site = visit(repo.namespace.mint("*", "read"))
    [(address, count)] = [each for each in links(site.get(repo.namespace.name)) if "rolled_back" in each[0]]
    assert int(count) == total(site.get(address)) == 1


@pytest.mark.parametrize(
    "query",
    ["", "span=hour", "span=day&by=model", "span=week&by=connector", "by=label:version", "by=label:customer"],
)
@pytest.mark.parametrize("pattern", ["*", "agent-t*"])
def test_every_count_opens_its_runs(visit, filled, query, pattern):
    site = visit(filled.mint(pattern, "read"))
    page = site.get(f"counted?{query}")
    counts = {
        address: int(number[1].replace(",", ""))
        for address, words in links(page)
        if "/_runs?" in address and (number := re.match(r"([\d,]+)(?: [^:]*)?$", words))
    }
    # The marks of the first two plots are counts too.
    for figure in re.findall(r"<figure>.*?</figure>", page.text, re.DOTALL)[:2]:
        marks = re.findall(r'href="([^"]*)" tabindex="-1"><title>[^<]*: (\d+)<', figure)[::7]
        counts |= {
            str(page.url.join(address.replace("&amp;", "&"))): int(number) for address, number in marks
        }
    assert len(counts) > 5
    for address, number in [*counts.items()][:15] + [*counts.items()][15::4]:
        assert total(site.get(f"{address}&limit=1")) == number, address


def test_the_overview_agrees_with_stats_and_sets_a_stray_date_aside(site, filled):
    page = site.get("counted")
    [stats] = result(filled.get("/stats"))
    assert f"{stats['runs']} runs" in text(page)
    assert f"${stats['cost_usd']:.2f}cost" in text(page)
    assert "one mark for each hour" in text(page) and "Badly dated" in text(site.follow(page, "1 run"))
    failed = len(result(filled.get("/runs", failed_in="mail.send")))
    twins = len(result(filled.repo("agent-twin").get("/runs", failed_in="mail.send")))
    assert re.search(rf"mail\.send\s+failed in {failed - twins} runs", text(page))


def test_a_large_period_is_summed_whole_and_its_kept_sums_never_outlast_a_purge(new_server, visit):
    server = new_server(False)
    server.python_arguments = (
        "-c",
        "from artifacts_server.server.features.figures import overviews; "
        "overviews.FEW_RUNS, overviews.MANY_RUNS, overviews.QUICK_SECONDS = 20, 40, 0; "
        "from artifacts_server.server.features.runs import browsing; browsing.QUICKLY_COUNTED = 50; "
        "from artifacts_server.cli import main; main()",
    )
    fleet.fill(namespace := Namespace(server.start()), 60)
    site, repo = visit(server.admin, server), namespace.repo("agent-ada")
    first = site.get("demo")
    assert "is summing" in text(first) and first.headers["Refresh"]
    wait_until(lambda: "60 runs" in text(site.get("demo")))
    assert "were summed" not in text(site.get("demo"))
    assert "More than 50 runs" in text(listing := site.get("demo/_runs"))
    assert total(site.follow(listing, "Count them all")) == 60

    repo.record(status="error", error="the zebra has left")
    outdated = text(site.get("demo"))
    assert "were summed" in outdated and "60 runs" in outdated
    wait_until(lambda: "zebra" in text(site.get("demo")))
    assert "zebra" not in text(visit(namespace.mint("agent-b*", "read"), server).get("demo"))
    result(repo.request("POST", "/purge", json={"text": "zebra", "confirm": True}))
    assert "zebra" not in text(site.get("demo"))
    wait_until(lambda: "61 runs" in text(site.get("demo")))


def test_the_overview_says_what_the_comparison_says_and_not_what_runs_suggest(site, repo):
    """B has more right runs and cheaper runs, and yet fewer right sessions, each of which costs more."""
    batch = [
        {"code": "1", "status": "completed", "session": f"{version}{number}", "labels": {"v": version}}
        | {"verdict": "right" if is_right else "wrong", "usage": {"cost_usd": cost + number / 1000}}
        for version, right, steps, cost in (("A", 24, 1, 2), ("B", 9, 12, 1))
        for number in range(30)
        for is_right in [number < right]
        for _ in range(steps if is_right else 2)
    ]
    result(repo.request("POST", "/runs/batch", json={"runs": batch}))
    page = site.follow(site.get(repo.namespace.name), "label:v")
    said = repo.server.cli("run", "compare", repo.namespace.name, "--by", "label:v").stdout.splitlines()[0]
    assert "and so worse" in said and said in section(page, "comparison") and "dearer" in text(page)
    assert "60sessions" in text(page) and "55.0%right, of 60 judged" in text(page)
    assert page.text.count('<svg class="interval wrong"') == 2
    assert "and so better" in text(site.follow(page, "Take B as the baseline"))
    assert "no session has it" in text(site.get(f"{repo.namespace.name}?by=label:v&baseline=C"))


def test_the_overview_offers_a_holdout_and_then_says_whether_the_memory_helps(site, visit, namespace):
    fleet.fill(namespace, 1)
    assert "have an admin" in section(visit(namespace.mint("*", "read")).get(namespace.name), "memory")
    page = site.get(namespace.name)
    assert "Start a holdout" in section(page, "memory")
    site.send_form(page, f"{namespace.name}/_scopes", scope="lamps", holdout="20")
    assert "too early to tell" in section(site.get(namespace.name), "memory")
    fleet.hold_out(namespace, 50)
    assert "Yes." in section(site.get(namespace.name), "memory")


def test_an_old_label_is_offered_and_a_connector_is_not_taken_for_a_method(site, repo):
    def calling(connector, method):
        return {
            "code": "1",
            "status": "completed",
            "log": [{"connector": connector, "method": method, "error": "no"}],
        }

    batch = [calling("api.github", "get") | {"labels": {"early": 1}}, *[calling("api", "github")] * 210]
    result(repo.request("POST", "/runs/batch", json={"runs": batch}))
    page = site.get(f"{repo.namespace.name}?by=connector")
    assert "label:early" in section(page, "comparison") and total(site.follow(page, "1 api.github")) == 1
    failing = next(to for to, _ in links(page) if "failed_in=api.github&calls_are=method" in to)
    assert total(site.get(failing)) == 210


def test_a_list_shows_and_keeps_every_filter_and_pages_both_ways(site, filled):
    every = {
        "status": "completed",
        "verdict": "none",
        "connector": "lamps",
        "search": "lamps",
        "since": "9d",
        "until": "0s",
        "session": "s",
        "model": "m",
        "label": ["a=1", "b=2"],
        "called": "c",
        "failed_in": "f",
        "error": "e",
    }
    assert every.keys() == RunFilters.model_fields.keys()
    page = site.get("counted/_runs", params=every)
    assert "No run matches" in text(page) and "label: a=1, b=2" in text(page)
    for name, given in every.items():
        for value in given if isinstance(given, list) else [given]:
            assert f'name="{name}" value="{value}"' in page.text or f'value="{value}" selected' in page.text

    query = {"called": "lamps", "label": "version=A", "search": "flowing", "limit": 9}
    wanted = [f"{run['repo']}@{run['sha']}" for run in result(filled.get("/runs", **query | {"limit": 200}))]
    pages = [site.get("counted/_runs", params=query)]
    while "Older" in text(pages[-1]):
        pages.append(site.follow(pages[-1], "Older"))
    assert [run for each in pages for run in listed_runs(each)] == wanted and len(pages) > 2
    assert {*map(total, pages)} == {len(wanted)}
    page = pages.pop()
    while pages:
        assert listed_runs(page := site.follow(page, "Newer")) == listed_runs(pages.pop())
    assert "Newer" not in text(page)


def test_a_wrong_filter_is_named(site, filled):
    page = site.get("counted/_runs", params={"since": "yesterday", "model": "large"})
    assert "Invalid since" in text(page, 400) and 'value="yesterday"' in page.text
    assert "Ignored 'modle'" in text(site.get("counted/_runs?modle=large"))
    assert "did you mean 'counted'" in text(site.get("countde/_runs"), 404).lower()


def test_use_is_shown_against_the_limits(site, repo):
    repo.record(updatedAt=time.time() * 1000)
    result(
        repo.namespace.request(
            "PUT", "/limits", json={"max_repos": 1, "max_bytes": 10**6, "keep_runs_days": 1}
        )
    )
    shown = " ".join(text(site.get(repo.namespace.name)).split())
    assert "of 1.0 MB" in shown and "1 of 1 full" in shown and "kept for1 day " in shown
