"""A run, a session and a pair of runs."""

import re

import pytest

from artifacts_server.server.kernel.web import listings
from tests.support.server import result
from tests.support.site import links, section, text


def page_of(site, repo, sha, **query):
    return site.get(f"{repo.full_name}/runs/{sha}", params=query)


def test_the_diff_is_of_the_code_whatever_its_language_and_shows_line_endings(site, repo):
    repo.record(code="same\nold\n")
    python, crlf = (repo.record(code=code, language="python") for code in ("same\nnew\n", "same\r\nnew\n"))
    assert " same\n-old\n+new\n" in section(page_of(site, repo, python), "diff")
    assert "-same\n+same\\r\n" in section(page_of(site, repo, crlf), "diff")


def test_a_rollback_shows_on_both_runs_and_in_lists(site, repo):
    done, later = repo.record(id="e", code="undone()"), repo.record(code="kept()")
    rollback, last = repo.record(id="e", code="undone()", status="rolled_back"), repo.record(code="kept()")
    page = page_of(site, repo, done)
    assert "since rolled back" in text(page) and "since rolled back" not in text(page_of(site, repo, later))
    undoing = site.follow(page, "rolled back")
    assert undoing.url.path.endswith(rollback) and "+undone" not in text(undoing)
    assert site.follow(undoing, "an earlier run").url == page.url
    assert "The code is the same" in section(page_of(site, repo, last), "diff")
    assert text(site.get(repo.full_name)).count("since rolled back") == 1


def test_neighbours_follow_the_branch(site, repo):
    first = repo.record()
    result(repo.request("POST", "/refs", json={"name": "side"}), 201)
    side = repo.record(branch="side")
    repo.commit({"note": "between"})
    second = repo.record()

    def neighbours(sha):
        found = {words: address[-40:] for address, words in links(page_of(site, repo, sha))}
        return found.get("Run before"), found.get("Run after")

    assert [*map(neighbours, (first, side, second))] == [(None, second), (first, None), (first, None)]


@pytest.mark.parametrize(
    ("value", "shown"),
    [("null", '"null"'), (None, "null"), ("", '""'), ("7", '"7"'), ("a\nb", "a\nb\n\nThis is text.")],
)
def test_a_result_shows_its_type_and_an_error_has_its_label(site, repo, value, shown):
    outcome = section(page_of(site, repo, repo.record(result=value, error="boom")), "result")
    assert outcome.split() == ["Error", "boom", "Result", *shown.split()]


def test_failed_calls_come_first_and_a_traceback_keeps_its_last_line(site, repo):
    trace = "Traceback:\n" + '  File "a.py", line 1\n' * 5000 + "KeyError: 'lamp'"
    log = [{"connector": "c", "method": f"m{n}", "result": "error"} for n in range(180)]
    for number in range(120, 180):
        log[number]["error"] = trace if number == 120 else "refused"
    sha = repo.record(log=log, status="error", error=trace, result={"trace": trace.replace("lamp", "wax")})
    page = page_of(site, repo, sha)
    assert page.text.index('id="result"') < page.text.index('id="failures"') < page.text.index('id="code"')
    assert "KeyError: 'lamp'" in section(page, "failures") and "c.m120" in section(page, "failures")
    assert all(f"KeyError: '{name}'" in section(page, "result") for name in ("lamp", "wax"))
    failed = site.follow(page, "60 failed calls")
    names = [
        re.findall(r"c\.m(\d+)", section(each, "calls"))
        for each in (failed, site.follow(failed, "Later calls"))
    ]
    assert [int(number) for each in names for number in each] == [*range(120, 180)]
    assert (
        re.search(r'open id="match">.*?c\.m(\d+)', site.follow(page, "Call 120").text, re.DOTALL)[1] == "120"
    )


@pytest.mark.parametrize(("search", "marked"), [("zebras", "zebra"), ("CAFE", "café"), ("happy", "happy")])
def test_a_hit_has_an_excerpt_and_opens_at_its_call(site, repo, search, marked):
    log = [{"connector": "c", "method": f"m{n}", "result": "zeb cafeteria happen"} for n in range(70)]
    log[63]["result"] = "word " * 200 + "a happy zebra\nin a café " + "word " * 200
    repo.record(log=log, intent="The hit")
    found = site.get(repo.full_name, params={"search": search})
    assert f"<mark>{marked}</mark>" in found.text and "In call 63" in text(found)
    assert (
        re.search(r'open id="match">.*?c\.m(\d+)', site.follow(found, "The hit").text, re.DOTALL)[1] == "63"
    )


def test_judging_twice_says_the_same(visit, repo):
    sha, site = repo.record(), visit(repo.mint("append"))
    page = page_of(site, repo, sha)
    for verdict, stored in (("wrong", "wrong"), ("wrong", "wrong"), ("right", "right"), ("none", None)):
        assert site.send_form(page, page.url, verdict=verdict, note="a\r\nb").status_code == 200
        run = result(repo.get(f"/runs/{sha}"))
        assert (run["verdict"], run["verdict_note"]) == (stored, stored and "a\nb")
    assert site.send_form(page, page.url).status_code == 400
    reader = visit(repo.mint("read"))
    assert "Wrong" not in text(page := page_of(reader, repo, sha))
    assert reader.send_form(page, page.url, verdict="right").status_code == 403


def test_a_session_reads_in_order_and_is_judged_whole(site, namespace):
    name, one, two = "a/b ?&", namespace.create("one"), namespace.create("two")
    first = one.record(session=name, question="Question one?", code="step0()", intent="i")
    for number in range(1, 22):
        one.record(session=name, code=f"step{number}()", intent="i", answer=f"Answer {number}.")
    one.record(session=name, question="Question two?", code="step22()", intent="i", answer="Answer last.")
    one.fork("twin")
    two.record(session=name, code="step99()", intent="i")
    page = site.follow(page_of(site, one, first), "Its session")
    story = text(page) + text(site.follow(page, "Later steps"))
    said = re.findall(r"Question \w+\?|step\d+|Answer \w+\.", story)
    steps = [f"step{number}" for number in range(22)]
    assert said == [
        "Question one?",
        *steps[:20],
        "Answer 19.",
        "Answer last.",
        *steps[20:],
        "Answer 21.",
        "Question two?",
        "step22",
        "Answer last.",
    ]
    assert "23 judged right" in text(site.send_form(page, page.url, verdict="right"))


def test_two_runs_of_different_repos_are_compared(site, namespace):
    call = {"connector": "shop", "method": "pay", "state": "applied"}
    old = namespace.create("one").record(code="a\nb\nc\n", result="first", log=[call])
    new = namespace.create("two").record(
        code="a\nB\nB2\nc\n", language="python", status="error", error="second"
    )
    page = site.get(f"{namespace.name}/_compare", params={"run": [f"two@{new}", f"one@{old}"]})
    assert text(page).index("first") < text(page).index("second")
    assert re.findall(r'<code class="line (\w*)">(\w*)<', page.text) == [
        *(("", "a"), ("", "a"), ("removed", "b"), ("added", "B")),
        *(("absent", ""), ("added", "B2"), ("", "c"), ("", "c")),
    ]


def test_a_run_is_compared_with_one_from_any_list_with_the_results_of_their_calls(site, namespace):
    one, two = namespace.create("one"), namespace.create("two")
    sha = one.record(log=[{"connector": "c", "method": "m", "result": "eleven"}])
    two.record(intent="Wanted", log=[{"connector": "c", "method": "m", "result": "twelve"}])
    listing = site.follow(page_of(site, one, sha), "Compare with another run")
    page = site.follow(site.get(listing.url.copy_add_param("search", "wanted")), "Compare")
    assert '"eleven"' in text(page) and '"twelve"' in text(page)


def test_a_row_has_its_session_the_failure_that_was_asked_for_and_the_error_of_the_run(site, repo):
    log = [{"connector": name, "method": "m", "error": f"{name} broke"} for name in ("a", "b", "c", "stripe")]
    repo.record(log=log, status="error", error="gave up", session="ticket-9", question="Why so?", intent="i")
    listed = text(site.get(f"{repo.full_name}?failed_in=stripe"))
    for shown in ("stripe broke", "gave up", "ticket-9", "Why so?"):
        assert shown in listed


def test_a_saved_step_is_no_call_and_what_is_cut_has_a_link(site, repo):
    log = [{"connector": "__step", "method": "now", "result": 1}, {"connector": "c", "method": "m"}]
    sha = repo.record(session="s", log=log, status="error", error="It burst", result="x" * 2_000_000)
    page = page_of(site, repo, sha)
    assert "1 call and 1 saved step" in text(page)
    story = site.follow(page, "Its session")
    assert "1 call:" in text(story) and "It burst" in text(story)
    for each in (page, story):
        assert len(site.follow(each, "See all of it").json()["result"]) == 2_000_000


def test_a_search_does_not_find_the_keys_of_a_record(repo):
    call = {"connector": "c", "method": "m", "args": {}, "state": "applied", "result": 1}
    usual = {"log": [call], "logs": ["x"], "session": "s", "usage": {"input_tokens": 1}, "result": 1}
    repo.record(**usual)
    wanted = repo.record(**usual | {"result": {"status": "result method session tokens execution"}})
    for word in ("status", "result", "method", "session", "tokens", "execution"):
        assert [each["sha"] for each in result(repo.get("/runs", search=word))] == [wanted], word


@pytest.mark.parametrize(
    ("milliseconds", "shown"),
    [(999.4, "999 ms"), (999.7, "1.0 s"), (59_990, "1.0 min"), (3_599_000, "1.0 h"), (0.5, "0.5 ms")],
)
def test_a_duration_is_rounded_into_the_next_unit(milliseconds, shown):
    assert listings.duration(milliseconds) == shown
