import re

import pytest

from artifacts_server.client import render_examples
from artifacts_server.wire.examples import Example
from tests.support.server import result
from tests.support.site import section, text


def offer(repo, sha, question, scope="s"):
    fields = {"repo": repo.name, "sha": sha, "scope": scope, "task": question[:20], "question": question}
    return result(repo.namespace.request("POST", "/examples", json=fields))["id"]


@pytest.mark.parametrize("padding", [0, 3000])
def test_a_search_is_of_the_question_as_it_was_typed(site, repo, padding):
    question = f"\nHow many lamps\nare {'très ' * padding}red?"
    offer(repo, repo.record(), question), offer(repo, repo.record(), "How many lamps are blue?")
    form = site.get(f"{repo.namespace.name}/_examples")
    page = site.send_form(form, form.url, question=question.replace("\n", "\r\n"), scope="s")
    asked = {"scope": "s", "question": question, "min_score": 0.35}
    wanted = result(repo.namespace.request("POST", "/examples/search", json=asked))
    assert re.findall(r"</meter>([\d.]+)", page.text) == [f"{each['score']:.3f}" for each in wanted] != []
    assert f">\n{question}</textarea>" in page.text
    assert "16000" in text(site.send_form(form, form.url, question="x" * 16_001), 400).replace(",", "")


def test_marking_wrong_withdraws_the_commit_and_only_what_can_come_back_is_offered_again(site, repo):
    home, sha = repo.namespace.name, repo.record(id="e")
    ids = [offer(repo, sha, "One?"), offer(repo, sha, "Two?"), offer(repo, sha, "Three?", "other")]
    offer(repo, verified := repo.record(), "Four?")
    repo.request("PUT", f"/runs/{verified}/verdict", json={"verdict": "right"})

    def listed(**query):
        return sorted(re.findall(r"\w+(?=\?\s)", text(site.get(f"{home}/_examples", params=query))))

    page = site.get(f"{home}/_examples/{ids[0]}")
    for _ in range(2):
        assert "it was marked wrong" in text(site.send_form(page, page.url, ok="false"))
    assert listed(state="offered") == listed(state="verified") == ["Four"]
    assert listed(state="marked_wrong", scope="s") == ["One", "Two"] and listed(scope="other") == ["Three"]
    assert "no longer shown" not in text(site.send_form(page, page.url, ok="true"))
    assert listed(state="offered") == ["Four", "One", "Three", "Two"]
    assert [each["mark"] for each in result(repo.namespace.get("/examples"))] == [None] * 4
    failed = site.get(f"{home}/_examples/{offer(repo, repo.record(status='error'), 'Five?')}")
    site.send_form(failed, failed.url, ok="false")
    assert "its run failed" in text(site.send_form(failed, failed.url, ok="true"))
    repo.record(id="e", status="rolled_back")
    assert "Take that back" not in text(site.get(page.url))
    assert "rolled back" in text(site.send_form(page, page.url, ok="true"), 409)


def test_an_example_shows_how_its_runs_fared_and_lists_them_all(site, repo):
    example = offer(repo, taught := repo.record(), "Taught?")
    learner = repo.namespace.create("a-learner-whose-name-is-longer-than-twenty-characters")
    run = {"code": "1", "status": "completed", "trailers": {"Codemode-Examples": f"agent@{taught}"}}
    batch = [run | {"intent": f"Run {number}."} for number in range(160)]
    shas = [each["sha"] for each in result(learner.request("POST", "/runs/batch", json={"runs": batch}))]
    for sha, verdict in zip(shas, ("right", "wrong", "wrong"), strict=False):
        offer(learner, sha, "Learned?")
        learner.request("PUT", f"/runs/{sha}/verdict", json={"verdict": verdict})
    pages = [site.get(f"{repo.namespace.name}/_examples/{example}")]
    assert re.findall(r"Run \d+", section(site.follow(pages[0], "2"), "runs")) == ["Run 1", "Run 2"]
    assert (
        re.search(r"shown it\s*1 right, 2 wrong", text(pages[0]))
        and f">{learner.name}</text>" in pages[0].text
    )
    assert re.findall(r">([\w ]+), (?:right|wrong)</text>", pages[0].text) == [
        "still offered",
        *["no longer offered"] * 2,
    ]
    assert pages[0].text.count('<svg class="wrong"') == 2
    while "Next" in text(pages[-1]):
        pages.append(site.follow(pages[-1], "Next"))
    assert len({name for page in pages for name in re.findall(r"Run \d+", section(page, "runs"))}) == 160


def test_an_example_is_shown_as_its_prompt_with_its_evidence(site, namespace):
    question, code = "What does maria@example.com owe?", 'crm.owes("maria@example.com")'
    for name in ("one", "two"):
        offered = {"scope": "s", "task": "t", "question": question}
        namespace.create(name).record(code=code, answer="7", example=offered)
    example = result(namespace.get("/examples"))[0]
    page = site.get(f"{namespace.name}/_examples/{example['id']}")
    assert render_examples([Example.model_validate(example)]).strip() in section(page, "prompt")
    assert f"{example['confidence']:.0%}" in section(page, "confidence") and "1 agree" in text(page)
    assert "maria" not in text(page) and "No run was shown it." in text(page)


def test_a_scope_shows_and_changes_its_settings_and_shows_the_judges(site, visit, repo):
    offer(repo, sha := repo.record(), "One?")
    for ruling in ({"verdict": "right", "judge": "lenient"}, {"verdict": "wrong"}):
        result(repo.request("PUT", f"/runs/{sha}/verdict", json=ruling))
    page = site.follow(site.get(f"{repo.namespace.name}/_examples"), "s")
    assert re.findall(r'data-title="[^"]*">(\d)<', page.text.partition('id="judges"')[2]) == [*"11010"]
    assert "Brier" in section(page, "calibration") and "It has no holdout" in text(page)
    action, changed = f"{repo.namespace.name}/_scopes", {"scope": "s", "values": "shown", "holdout": "7"}
    assert "7% of the sessions" in text(site.send_form(page, action, **changed))
    assert "holdout" in text(site.send_form(page, action, **changed | {"holdout": "51"}), 400)
    writer = visit(repo.namespace.mint("*", "write"))
    assert "Save" not in text(theirs := writer.get(page.url))
    assert writer.send_form(theirs, action, **changed | {"holdout": "0"}).status_code == 403
    [scope] = result(repo.namespace.get("/scopes"))
    assert (scope["values"], scope["holdout"]) == ("shown", 0.07)
