"""A repo's files, commits and settings, and what a fork would merge."""

import html
import re
from urllib.parse import unquote

import pytest

from tests.support.server import result
from tests.support.site import links, section, text, total


def test_commits_has_merged_branches_and_keeps_the_one_that_is_browsed(site, repo, git):
    work = git.init()
    work.commit({"a": "0"})
    for branch in ("side", "work"):
        work("checkout", "-b", branch, "main")
        for number in range(26):
            work.commit({branch: str(number)})
    work("merge", "side", "-m", "Merged")
    work("push", repo.remote(), "main", "work")
    first = site.get(f"{repo.full_name}/commits?ref=work")
    pages = [first, site.follow(first, "Older")]
    listed = [
        found[1] for page in pages for to, _ in links(page) if (found := re.search(r"commits/(\w{40})", to))
    ]
    assert sorted(listed) == sorted(work("rev-list", "HEAD").split()) and total(first) == 54
    for page in (site.follow(first, "Files"), site.follow(first, "Merged"), site.follow(first, "Branches")):
        assert total(site.follow(page, "Commits")) == 54


def test_a_large_file_hides_no_other_diff(site, repo):
    files = {
        "a-huge": "x\n" * 3_000_000,
        "b-long": "y\n" * 90_000,
        "c-wide": "z" * 900_000,
        "small": "wanted\n",
    }
    page = site.get(f"{repo.full_name}/commits/{result(repo.commit(files))['hash']}")
    assert (
        "+wanted" in text(page) and text(page).count("not shown below") == 1 and len(page.content) < 200_000
    )
    alone = site.get(next(to for to, words in links(page) if words == "Diff"))
    assert "+x" in text(alone) and "+wanted" not in text(alone)


@pytest.mark.parametrize("name", ["Makefile", " ", 'é "b".bin'])
def test_a_file_opens_and_is_saved_under_its_name(site, repo, name):
    result(repo.commit({name: "contents", "other": ""}))
    page = site.follow(site.get(repo.full_name), name if name.strip() else '" "')
    saved = site.follow(page, "Download")
    assert "contents" in text(page) and saved.headers["Content-Type"] == "application/octet-stream"
    for reply in (saved, site.follow(page, "Raw")):
        assert saved_name(reply) == name and reply.text == "contents"


def saved_name(reply):
    return unquote(reply.headers["Content-Disposition"].partition("filename*=UTF-8''")[2])


def test_an_lfs_file_is_shown_in_place_of_its_pointer(site, repo):
    repo.put_lfs("model.txt", b"weights")
    page = site.get(f"{repo.full_name}/files?path=model.txt")
    assert "weights" in text(page) and site.follow(page, "Raw").text == "weights"
    assert "7 Bytes, in LFS" in text(site.get(f"{repo.full_name}/files"))


def test_a_repo_shows_its_rules_and_a_fork_what_it_would_merge(site, visit, repo):
    repo.commit({"shared": "base\n"})
    fork = repo.fork("fork", ttl=7200)
    result(repo.request("PATCH", json={"protected": ["refs/heads/main"]}))
    upstream = {"url": "https://example.com/project.git", "username": "me", "password": "hunter2"}
    result(repo.request("PUT", "/upstream", json=upstream))
    shown = text(site.get(repo.full_name))
    assert re.search(r"Protected refs\s*refs/heads/main", shown) and upstream["url"] in shown
    assert "hunter2" not in shown and "$TOKEN is any token" in shown and "No runs yet" not in shown
    home = site.get(fork.full_name)
    assert re.search(r"Expires\s*in 2 h", text(home))
    assert "no commits to merge" in text(site.follow(home, "What it would merge"))

    fork.commit({"new": "from the fork\n"})
    repo.commit({"other": "from the parent\n"})
    page = site.follow(home, "What it would merge")
    assert (
        "merges cleanly" in text(page) and "+from the fork" in text(page) and "the parent" not in text(page)
    )
    command = html.unescape(re.search(r"\nartifacts ([^<]*)", page.text)[1])
    repo.server.cli(*command.split())
    assert repo.read("new") == b"from the fork\n"

    for each in (repo, fork):
        each.commit({"shared": each.name})
    page = site.follow(home, "What it would merge")
    assert re.search(r"1 conflict\.\s*shared.*<<< main\nagent\n=+\nfork\n>>>", text(page), re.DOTALL)
    assert [site.get(to).text for to, words in links(page) if words == "this version"] == ["agent", "fork"]
    option = re.findall(r"--put-id .*", text(page))[0]
    repo.server.cli(*re.search(r"\nartifacts (.*)", text(page))[1].split(), *option.split())
    assert repo.read("shared") == b"agent" and "no commits to merge" in text(site.get(page.url))
    assert "What it would merge" not in text(visit(fork.mint("read")).get(fork.full_name))


def test_refs_are_paged_both_ways(site, repo, git):
    work = git.init()
    work.commit()
    work("push", repo.remote(), *(f"main:refs/heads/b{number:03}" for number in range(130)))
    first = site.get(f"{repo.full_name}/branches")
    second = site.follow(first, "Next")
    assert re.findall(r"\bb(\d{3})\b", text(first) + text(second)) == [
        f"{number:03}" for number in range(130)
    ]
    assert "130 refs" in text(second) and "b000" in text(site.follow(second, "Previous"))


def test_a_preview_lists_only_what_the_merge_then_changes(site, repo):
    repo.commit({"both": "old\n", "joined": "a\n" + "-\n" * 9 + "z\n"})
    repo.record(code="base()")
    fork = repo.fork("fork")
    fork.commit({"squashed": "early\n"})
    result(repo.merge("main", source_repo="fork", strategy="squash"))
    repo.commit({"both": "same\n", "joined": "A\n" + "-\n" * 9 + "z\n"})
    fork.commit({"both": "same\n", "joined": "a\n" + "-\n" * 9 + "Z\n"})
    for each in (repo, fork):
        each.record(code=f"{each.name}()")
    page = text(site.get(f"{fork.full_name}/merge"))
    merged = result(repo.merge("main", source_repo="fork"))
    assert [each["path"] for each in result(repo.get("/diff", to=merged["hash"]))["files"]] == ["joined"]
    assert "1 file changed" in page and "-z\n+Z" in page and "the target's are kept" in page


def test_a_file_has_its_history_and_a_line_leads_to_its_run(site, repo):
    first = repo.record(code="one()\ntwo()\n", intent="The first")
    repo.commit({"other": ""})
    second = repo.record(code="one()\nthree()\n", intent="The second")
    file = site.get(f"{repo.full_name}/files?path=run.js")
    history = site.follow(file, "History")
    assert [to[-52:] for to, words in links(history) if words.startswith("The ")] == [
        f"{sha}?path=run.js" for sha in (second, first)
    ]
    wrote = [text(site.get(to)) for to, words in links(site.follow(file, "Blame")) if words == "Its run"]
    assert [first[:12] in wrote[0], second[:12] in wrote[1], len(wrote)] == [True, True, 2]
    assert "No commit has changed that path" in text(site.get(f"{repo.full_name}/commits?path=none"))


def test_a_diff_keeps_a_rename_and_tells_odd_bytes_apart(site, repo, git):
    work = git.init()
    work.commit({"old": "a line\n" * 20, "latin": b"caf\xe9\n"})
    work("mv", "old", "new")
    work.commit({"latin": b"caf\xe8\n"})
    work("push", repo.remote(), "main")
    commit = f"{repo.full_name}/commits/{work('rev-parse', 'HEAD').strip()}"
    for path in ("new", "old"):
        alone = text(site.get(commit, params={"path": path}))
        assert "renamed, +0" in alone and "+a line" not in alone and "latin" not in alone
    assert "-caf\\xe9\n+caf\\xe8" in text(site.get(commit))


def test_searches_take_any_case_a_full_name_and_a_description(site, namespace, git):
    repo = namespace.create("Lamps", description="Für die ÉCOLE [50%]")
    namespace.create("other")
    namespace.mint("lamps", label="Équipe")
    for search in (f"{namespace.name.upper()}/lamp", "école [50%", "FÜR"):
        assert "1 repo" in section(site.get(namespace.name, params={"search": search}), "repos"), search
    for search in ("éQUIPE", f"{namespace.name}/LAMPS"):
        assert "Équipe" in text(site.get(f"{namespace.name}/_tokens", params={"search": search}))
    assert "0 repos" in text(site.get(namespace.name, params={"search": "l*s"}))
    work = git.init()
    work.commit()
    work("push", repo.remote(), "main", "main:refs/heads/Fix-a", "main:refs/heads/b")

    def branches(**query):
        return re.findall(
            r'class="strong" href[^>]*>([^<]*)', site.get(f"{repo.full_name}/branches", params=query).text
        )

    assert (branches(), branches(search="fIX")) == (["main", "Fix-a", "b"], ["Fix-a"])
