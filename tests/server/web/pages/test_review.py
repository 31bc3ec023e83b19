"""The review page, and the list of sessions."""

import html
import re

from tests.support.server import result
from tests.support.site import text


def answer(site, page, verdict, **fields):
    action = html.unescape(re.search(r'class="judge pinned" method="post" action="([^"]*)', page.text)[1])
    return site.send_form(page, page.url.join(action), verdict=verdict, **fields)


def asked(page):
    return re.search(r"Question (\d+)\?", text(page))[1]


def test_it_follows_the_queue_and_a_skipped_session_stays_out_of_the_way(site, repo):
    for number, session in enumerate(["a/b ?&", None, "two\nlines", "last"]):
        offered = (
            {"example": {"scope": "s", "task": f"t{number}", "question": "Which?"}} if number < 2 else {}
        )
        repo.record(session=session, question=f"Question {number}?", **offered)
    queue, page = result(repo.namespace.get("/review")), site.get(f"{repo.namespace.name}/_review")
    assert queue[0]["why"] in text(page) and len(queue) == 4
    skipped, given = asked(page), {}
    page = answer(site, page, "skip", note="Ask <b>finance</b>")
    for verdict in ("right", "wrong", "right"):
        given[f"Question {asked(page)}?"] = verdict
        page = answer(site, page, verdict, note="Checked\r\nby hand")
        assert "Checked\nby hand" in text(site.follow(page, "Change that"))
    found = {each["question"]: each["verdict"] for each in result(repo.namespace.get("/sessions"))}
    assert found == given | {f"Question {skipped}?": None} and "Nothing else waits" in text(page)
    page = site.follow(page, "Go back to those that you skipped")
    assert asked(page) == skipped and "Skipped by a reviewer: Ask &lt;b&gt;finance" in page.text


def test_a_long_session_shows_its_last_answer_and_a_reader_can_only_skip(visit, repo):
    call = {"connector": "tools", "method": "look", "args": {"at": "the wall"}, "result": "twelve lamps"}
    repo.record(session="s", question="Question 0?", code="", log=[call])
    for number in range(21):
        repo.record(session="s", answer=f"Answer {number}.")
    reader = visit(repo.mint("read"))
    page = reader.get(f"{repo.namespace.name}/_review")
    for shown in ("the wall", "twelve lamps", "2 more steps", "Answer 20."):
        assert shown in text(page)
    assert 'value="right"' not in page.text and answer(reader, page, "right").status_code == 403
    assert "Nothing else waits" in text(answer(reader, page, "skip"))


def test_sessions_are_listed_with_their_questions(site, repo):
    for number in range(5):
        repo.record(session=f"s{number}", question=f"Question {number}?")
        repo.record(session=f"s{number}", verdict="wrong" if number % 2 else None)
    first = site.get(f"{repo.namespace.name}/_sessions?limit=3")
    assert re.findall(r"Question (\d)", text(first) + text(site.follow(first, "Older"))) == [*"43210"]
    wrong = site.get(f"{repo.namespace.name}/_sessions?verdict=wrong")
    assert re.findall(r"Question (\d)", text(wrong)) == [*"31"]
    assert "2 steps" in text(site.follow(wrong, "Question 3?"))
    assert "Invalid since" in text(site.get(f"{repo.namespace.name}/_sessions?since=x"), 400)
