"""Minting and revoking, by somebody who clicks twice."""

import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.server import result
from tests.support.site import links, text


def mint(site, form, **fields):
    return site.send_form(form, form.url, **{"repo": "*", "scope": "append", "ttl": "3600", **fields})


def token_on(page):
    assert page.status_code == 201, page.text
    return re.search(r'id="minted"[^>]*>([^<]*)', page.text)[1]


def test_a_form_mints_one_token_however_often_it_is_sent(site, visit, repo):
    form = site.get(f"{repo.namespace.name}/_tokens")
    with ThreadPoolExecutor() as pool:
        [token] = set(pool.map(lambda _: token_on(mint(site, form, label="once")), range(4)))
    assert repo.post_run(token).status_code == 201
    for changed in ({"scope": "admin"}, {"ttl": "86400"}, {"create": "on"}, {"examples": "s"}):
        assert "already minted" in text(mint(site, form, label="once", **changed), 409)
    assert "out of date" in text(mint(site, form, draft="admin"), 409)
    assert [each["label"] for each in result(repo.namespace.get("/tokens"))].count("once") == 1
    other = visit(repo.namespace.mint("*", "admin"))
    draft = re.search(r'name="draft" value="([^"]*)', form.text)[1]
    assert mint(other, other.get(form.url), draft=draft, label="once").status_code == 409


def test_the_form_gives_no_more_than_it_says_and_says_when_it_gives_less(visit, repo):
    namespace = repo.namespace
    site = visit(namespace.mint("*", "admin", ttl=7200))
    for box, status in (({}, 429), ({"create": "on"}, 201)):
        page = mint(site, site.get(f"{namespace.name}/_tokens"), **box)
        assert "sooner" not in text(page, 201) and repo.post_run(token_on(page)).status_code == 201
        assert namespace.repo("new").post_run(token_on(page)).status_code == status
    assert "expires sooner than was asked" in text(mint(site, page, ttl="31536000"), 201)


def test_revoking_asks_first_and_keeps_the_place_in_the_list(site, namespace):
    minter = namespace.mint("*", "admin", label="The Minter")
    for number in range(32):
        result(namespace.request("POST", "/tokens", minter, json={"repo": "*", "label": f"Nightly {number}"}))
    second = site.follow(site.get(f"{namespace.name}/_tokens?search=nightly"), "Next")
    assert "32 tokens" in text(second) and re.findall(r"Nightly \d+", text(second)) == [
        "Nightly 1",
        "Nightly 0",
    ]
    question = site.follow(second, "Revoke")
    assert (
        "Nightly 1" in text(question) and namespace.get("/tokens").json()["result_info"]["total_count"] == 33
    )
    for _ in range(2):
        assert "is revoked" in text(done := site.send_form(question, question.url))
    assert [each["label"] for each in result(namespace.get("/tokens", state="revoked"))] == ["Nightly 1"]
    assert re.findall(r"Nightly \d+", text(site.follow(done, "Back to the tokens"))) == ["Nightly 0"]

    its_minter = next(to for to, words in links(question) if re.fullmatch(r"\w{16}", words))
    assert "33 tokens" in text(site.get(its_minter))
    question = site.follow(site.get(f"{namespace.name}/_tokens?search=the minter"), "Revoke")
    assert "31 in all" in text(question)
    site.send_form(question, question.url)
    question = site.follow(site.get(f"{namespace.name}/_tokens?search=the minter&state=all"), "What it made")
    assert "Revoke all that it made" in text(question)
    site.send_form(question, question.url, descendants="true")
    assert result(namespace.get("/tokens")) == []


def test_the_command_after_minting_works_or_is_not_shown(site, namespace):
    namespace.create("other")
    page = mint(site, site.get(f"{namespace.name}/_tokens"), repo="bot-*")
    assert "curl" not in text(page, 201) and "cannot create repos" in text(page, 201)
    repo = namespace.create("bot-7")
    page = mint(site, page, repo="bot-*")
    assert "/repos/bot-7/runs" in text(page, 201) and repo.post_run(token_on(page)).status_code == 201


def test_a_pasted_token_is_found_and_stays_out_of_the_address(site, namespace):
    token, form = namespace.mint("*", label="Pasted"), site.get(f"{namespace.name}/_tokens")
    for typed in (token, f"Bearer {token} ", namespace.server.admin):
        sent = site.send_form(form, f"{form.url}/search", search=typed, state="active")
        for page in (sent, site.get(form.url, params={"search": typed})):
            assert "art_" not in f"{page.url} {page.text}" and ("Pasted" in page.text) == (token in typed)
