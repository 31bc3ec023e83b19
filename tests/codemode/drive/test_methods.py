"""Each method of the drive, through a real MCP client."""

import json
import random
import re
import shutil
import time

import httpx
import pytest

from tests.support.server import result

HELLO = "ce013625030ba8dba906f756967f9e9ca394464a"
TREE = {"a.txt": "hello\n", "docs/b.md": "# B\nHello again\n", "docs/deep/c.json": '{"n": 1}'}


def test_listing(disk):
    disk.fill(TREE)
    [file, folder] = disk.value("ls(M)")
    assert file | {"modified": 0} == {
        "name": "a.txt",
        "path": f"{disk.path}/a.txt",
        "type": "file",
        "size": 6,
        "modified": 0,
        "etag": HELLO,
    }
    assert (folder["type"], disk.value("drive.stat(M + '/a.txt')")) == ("folder", file)
    names = "(await ls(M, %s)).map((each) => each.name)"
    assert disk.value(names % "{recursive: true}") == ["a.txt", "docs", "b.md", "deep", "c.json"]
    assert disk.value(names % "{recursive: true, limit: 3}") == ["a.txt", "docs", "b.md"]
    assert disk.value("du(M)") == {"objects": 3, "bytes": 30}
    assert disk.value(
        "Promise.all([M, M + '/docs/../a.txt', M + '/x', '/nowhere/x'].map((each) => exists(each)))"
    ) == [True, True, False, False]
    assert disk.value("(await mounts()).find((each) => each.path === M).writable") is True
    assert disk.value("(await ls('/')).some((each) => each.path === N)") is True
    assert disk.value("ls(N)") == []


def test_modified_is_the_last_commit_that_changed_it(disk, git):
    work = git.path / "work"
    git("init", "-b", "main", work)
    for year, path in ((2001, "old/a"), (2011, "1234"), (2021, "new/:b")):
        (work / path).parent.mkdir(exist_ok=True)
        (work / path).write_text(path)
        git("-C", work, "add", ".")
        git("-C", work, "commit", "-m", path, GIT_COMMITTER_DATE=f"{year}-01-01T00:00:00Z")
    git("-C", work, "push", disk.repo.remote(), "main")
    dated = disk.value(
        "(await ls(M, {recursive: true})).map((each) => each.name + ' ' + each.modified.slice(0, 4))"
    )
    assert dated == ["1234 2011", "new 2021", ":b 2021", "old 2001", "a 2001"]
    between = "{modifiedAfter: '2005-01-01', modifiedBefore: new Date('2015-01-01')}"
    assert disk.value(f"(await find(M, {between})).map((each) => each.name)") == ["1234"]


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ("{name: '*.md'}", ["b.md"]),
        ("{name: '*.MD'}", []),
        ("{name: '**/*.{md,txt}'}", ["a.txt", "b.md"]),
        ("{iname: '*.MD'}", ["b.md"]),
        ("{type: 'folder'}", ["docs", "deep"]),
        ("{type: 'file', minSize: 7, maxSize: 8}", ["c.json"]),
        ("{type: 'f', limit: 2}", ["a.txt", "b.md"]),
    ],
)
def test_find(disk, filters, names):
    assert disk.fill(TREE).value(f"(await find(M, {filters})).map((each) => each.name)") == names


def test_grep_sees_the_runs_own_writes(disk):
    disk.fill({**TREE, "windows.txt": "\ufeffhello\r\n", "binary": "hello\0"})
    found = disk.run(
        """await write(M + "/new.txt", "x\\nhello."); await mv(M + "/docs", M + "/moved");
        const short = async (...given) => (await grep(...given)).map((m) =>
        `${m.path.slice(M.length)}:${m.line}:${m.text}`);
        return [await short("^hello$", M), await short(/hello/i, M, {include: "*.md"}),
          await short("o.", M, {fixed: true}), await short("HELLO", M, {ignoreCase: true, maxMatches: 1})]"""
    )["value"]
    assert found == [
        ["/a.txt:1:hello", "/windows.txt:1:hello"],
        ["/moved/b.md:2:Hello again"],
        ["/new.txt:2:hello."],
        ["/a.txt:1:hello"],
    ]


def test_reading_and_writing(disk):
    disk.fill({"é.txt": "héllo wörld", "bom.json": '\ufeff{"a": 1}\r\n', "crlf": "one\r\ntwo\r\n"})
    ran = disk.run(
        """await write(M + "/new/data.json", {a: [1]}); await write(M + "/bytes", new Uint8Array([0, 255]));
        await append(M + "/log", "a"); await append(M + "/log", {b: 1}); await mkdir(M + "/empty/inner");
        await mkdir(M + "/full"); await write(M + "/full/x", ""); await edit(M + "/crlf", "one\\ntwo",
        "1\\n2");
        console.log("done");
        return [await cat(M + "/é.txt", {offset: 1, length: 5}), await readJson(M + "/bom.json"),
          [...await readBytes(M + "/bytes", {offset: 1})], await readJson(M + "/new/data.json"),
          (await edit(M + "/é.txt", "l", "L", {replaceAll: true})).replacements]"""
    )
    assert ran["value"] == ["éllo", {"a": 1}, [255], {"a": [1]}, 3]
    assert (ran["console"], ran["calls"], len(ran["commits"])) == (["done"], 13, 1)
    assert disk.files() == {
        "bom.json": b'\xef\xbb\xbf{"a": 1}\r\n',
        "bytes": b"\0\xff",
        "crlf": b"1\r\n2\r\n",
        "empty/inner/.gitkeep": b"",
        "full/x": b"",
        "log": b'a\n{"b":1}\n',
        "new/data.json": b'{\n  "a": [\n    1\n  ]\n}\n',
        "é.txt": "héLLo wörLd".encode(),
    }
    assert disk.value("[await ls(M + '/empty/inner'), await rm(M + '/empty/inner')]") == [
        [],
        {"objects": 0, "bytes": 0, "failures": []},
    ]


def test_large_files_are_read_in_parts(disk):
    disk.fill({"large": "x" * (5 << 20) + "end"})
    assert disk.value(
        "[await read(M + '/large', {offset: 5 << 20}), await read(M + '/large', {offset: 6 << 20})]"
    ) == ["end", ""]
    assert disk.refusal("await read(M + '/large')").startswith("TOO_LARGE: ")


def test_refusals_start_with_a_code_and_change_nothing(disk):
    attempts = {
        "read(M + '/none')": "NOT_FOUND",
        "write('/nowhere/a', '')": "NOT_FOUND",
        "read(M + '/docs')": "IS_A_FOLDER",
        "cp(M + '/docs', M + '/copy')": "IS_A_FOLDER",
        "write(M + '/a.txt/b', '')": "NOT_A_FOLDER",
        "write(M + '/.git/config', '')": "INVALID_PATH",
        "write(M + '/a\\0', '')": "INVALID_PATH",
        "mv(M + '/docs', M + '/docs/deep')": "INVALID_PATH",
        "write(M + '/a.txt', '', {createOnly: true})": "ALREADY_EXISTS",
        "mv(M + '/docs/b.md', M + '/a.txt')": "ALREADY_EXISTS",
        "write(M + '/a.txt', '', {ifMatch: 'stale'})": "PRECONDITION_FAILED",
        "edit(M + '/a.txt', 'bye', '')": "NO_MATCH",
        "edit(M + '/a.txt', 'l', '')": "AMBIGUOUS_MATCH",
        "rm(M + '/docs')": "NOT_EMPTY",
        "rm(M, {recursive: true})": "PERMISSION_DENIED",
        "readJson(M + '/a.txt')": "INVALID_JSON",
        "ls(M, {recursiv: true})": "INVALID_ARGUMENTS",
        "write(M + '/half', '\\ud800')": "INVALID_ARGUMENTS",
        "grep('(', M)": "INVALID_ARGUMENTS",
        "grep('(a{9999}){9999}', M)": "TOO_LARGE",
    }
    calls = ", ".join(f"await {call}.catch((error) => error.code)" for call in attempts)
    ran = disk.fill(TREE).run(f"return [{calls}]")
    assert (dict(zip(attempts, ran["value"], strict=True)), ran["commits"]) == (attempts, [])
    assert disk.value(f"(await write(M + '/a.txt', 'new', {{ifMatch: '{HELLO}'}})).size") == 3


def test_a_run_that_doubles_a_folder_for_ever_is_stopped(disk):
    assert (
        disk.fill(TREE)
        .refusal(
            "await write(M + '/d/x', 'x'.repeat(9999)); for (let n = 0; ; n++) { await cp(M + "
            "'/d', M + '/t', {recursive: true}); await mv(M + '/t', M + '/d/' + n) }"
        )
        .startswith("TOO_LARGE: ")
    )


def test_copying_and_moving(disk):
    disk.fill({**TREE, "into/docs/b.md": "mine"})
    counts = disk.value(
        """[await cp(M + "/a.txt", M + "/fresh/"), await cp(M + "/docs", N, {recursive: true}),
        await mv(M + "/docs", M + "/into"), await mv(M + "/a.txt", M + "/into/docs/b.md",
        {overwrite: true})]"""
    )
    assert [(each["objects"], each["bytes"]) for each in counts] == [(1, 6), (2, 24), (1, 8), (1, 6)]
    [failure] = counts[2]["failures"]
    assert failure["path"].endswith("/docs/b.md") and failure["error"].startswith("ALREADY_EXISTS: ")
    assert sorted(disk.files()) == ["docs/b.md", "fresh/a.txt", "into/docs/b.md", "into/docs/deep/c.json"]
    assert sorted(disk.files(disk.other)) == ["docs/b.md", "docs/deep/c.json"]


def test_moving_a_folder_moves_no_bytes(disk):
    noise = random.Random(0).randbytes(2 << 20).hex()
    disk.fill([{"path": "a/big", "content": noise}, {"path": "a/run", "content": "#!", "mode": "100755"}])
    before, size = result(disk.repo.get("/tree"))["entries"][0], result(disk.repo.get())["size"]
    disk.run("await cp(M + '/a', M + '/b', {recursive: true}); await mv(M + '/a', M + '/c')")
    assert [(each["name"], each["hash"]) for each in result(disk.repo.get("/tree"))["entries"]] == [
        ("b", before["hash"]),
        ("c", before["hash"]),
    ]
    assert result(disk.repo.get())["size"] - size < 1000


def test_links(disk):
    down, up = disk.fill({"a b/é?.html": "<b>"}).value(
        "[await url(M + '/a b/é?.html'), await uploadUrl(M + '/in')]"
    )
    got = httpx.get(down)
    assert (got.text, got.headers["Content-Type"]) == ("<b>", "text/plain; charset=utf-8")
    assert httpx.put(up, content=b"\0" * 200_000).status_code == 201
    assert disk.files()["in"] == b"\0" * 200_000
    assert httpx.put(up, content=b"", headers={"If-None-Match": "*"}).status_code == 409
    for refused in (
        httpx.put(down, content=b""),
        httpx.get(up),
        httpx.put(up.replace("/in?", "/out?")),
        httpx.put(up[:-4]),
    ):
        assert refused.status_code == 403


def test_links_expire_and_end_with_their_token(repo):
    repo.commit({"a": "1"})
    token = repo.mint("read")
    assert repo.request("POST", "/links", token, json={"path": "a", "method": "PUT"}).status_code == 403
    short, long = (
        result(repo.request("POST", "/links", token, json={"path": "a", "ttl": ttl}))["url"]
        for ttl in (1, 600)
    )
    assert repo.get(token="art_v1_" + long.partition("=")[2]).status_code == 401
    time.sleep(2)
    assert (httpx.get(short).status_code, httpx.get(long).status_code) == (403, 200)
    repo.namespace.request(
        "DELETE",
        f"/tokens/{result(repo.get('/tokens'))[0]['id']}",
    )
    assert httpx.get(long).status_code == 403


def test_the_shell_works_on_the_same_files(disk):
    disk.fill(
        [*({"path": path, "content": text} for path, text in TREE.items()), {"path": "bin", "base64": "AP8="}]
    )
    done, seen = disk.value(
        """[await write(M + "/n.txt", "2\\n1\\n").then(() =>
          sh(`sort n.txt > s.txt; jq .n docs/deep/c.json; mv bin docs/; rm -r docs/deep; chmod +x a.txt;
          mkdir e; cp s.txt ${N}/; cat nothing`, {cwd: M})),
        await read(M + "/s.txt")]"""
    )
    assert (done["stdout"], done["exitCode"], seen) == ("1\n", 1, "1\n2\n") and "nothing" in done["stderr"]
    files = disk.files()
    assert sorted(files) == ["a.txt", "docs/b.md", "docs/bin", "e/.gitkeep", "n.txt", "s.txt"]
    assert (files["docs/bin"], disk.files(disk.other)) == (b"\0\xff", {"s.txt": b"1\n2\n"})
    assert result(disk.repo.get("/tree"))["entries"][0]["type"] == "exec"


def test_the_shell_is_never_the_hosts(disk, session, tmp_path):
    (tmp_path / "private").write_text("on the host")
    done = session.call(
        "drive_sh",
        command=f"cat {tmp_path}/private; env; echo x > {tmp_path}/made; python3 -V",
        cwd=disk.path,
    )
    assert "on the host" not in done["stdout"] and "ARTIFACTS" not in done["stdout"] and done["exitCode"]
    assert not (tmp_path / "made").exists()
    for command, code in (
        ("echo > a; while true; do :; done", "LIMIT_EXCEEDED"),
        ("echo > a; mkdir /typo", "NOT_FOUND"),
    ):
        assert session.refusal("drive_sh", command=command, cwd=disk.path).startswith(f"{code}: ")
    assert disk.files() == {}


def test_a_file_too_large_for_the_shell_is_left_alone(disk, session):
    disk.fill({"d/large": "x" * (9 << 20), "d/small": "s", "dev/random": "r", "new\nline": "n"})
    assert "d/large is not here" in session.call("drive_sh", command="rm -r d", cwd=disk.path)["stderr"]
    assert session.refusal("drive_sh", command="mkdir -p d; echo >> d/large", cwd=disk.path).startswith(
        "PERMISSION_DENIED"
    )
    assert {path: len(data) for path, data in disk.files().items()} == {
        "d/large": 9 << 20,
        "dev/random": 1,
        "new\nline": 1,
    }


def test_python_programs(disk, session):
    code = (
        f"await write('{disk.path}/a', b'bytes')\n[await drive.read('{disk.path}/a', offset=1), await "
        f"exists(path='{disk.path}')]"
    )
    assert session.value(code, language="python") == ["ytes", True]


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_end_as_on_a_real_disk_and_roll_back(disk, session, tmp_path, seed):
    chance, first = random.Random(seed), {"a/a": "1", "a/b/c": "2", "b/a": "3", "c": "4"}
    for path, text in first.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    steps = []
    for number in range(40):
        there = sorted(str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*"))
        new, old = "/".join(chance.choices("abc", k=chance.randint(1, 3))), chance.choice(there or ["a"])
        source, target = tmp_path / old, tmp_path / new
        verb = chance.choice(["write", "write", "rm", "cp", "mv", "mv"] if there else ["write"])
        is_blocked = any(each.is_file() for each in target.parents) or target.is_dir()
        if verb == "rm":
            shutil.rmtree(source) if source.is_dir() else source.unlink()
            steps.append(f"await rm(M + '/{old}', {{recursive: true}})")
        elif verb == "write" and not is_blocked:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(str(number))
            steps.append(f"await write(M + '/{new}', '{number}')")
        elif not (is_blocked or target.exists() or target.is_relative_to(source)):
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.move if verb == "mv" else shutil.copytree if source.is_dir() else shutil.copy)(
                source, target
            )
            steps.append(f"await {verb}(M + '/{old}', M + '/{new}', {{recursive: true}})")
    ran = disk.fill(first).run(";".join(steps))
    assert disk.files() == {
        str(each.relative_to(tmp_path)): each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()
    }, json.dumps(steps)
    session.call("drive_rollback", executionId=ran["executionId"])
    assert disk.files() == {path: text.encode() for path, text in first.items()}


def test_calls_that_are_not_awaited_never_leave_half_the_work(disk):
    each = "(await ls(M)).forEach(async (file) => { await rm(file.path); await write(%s, 'n') })"
    assert disk.fill({"a": "1", "b": "2"}).refusal(each % "'/nowhere/x'").startswith("NOT_FOUND: ")
    disk.run(each % "file.path + '.new'")
    assert disk.files() == {"a.new": b"n", "b.new": b"n"}


def test_slips_that_would_spoil_a_file_are_refused(disk):
    disk.fill([{"path": "latin", "base64": "Y2Fm6Qp4Cg=="}])
    for slip, code in {
        "write(M + '/latin', read(M + '/latin'))": "INVALID_ARGUMENTS",
        "write(M + '/latin', '', 'an etag')": "INVALID_ARGUMENTS",
        "write(M + '/latin', await read(M + '/latin'))": "NOT_TEXT",
        "write(M + '/\\ud800', '')": "INVALID_PATH",
    }.items():
        assert disk.refusal(f"await {slip}").startswith(f"{code}: "), slip
    disk.run("await edit(M + '/latin', 'x', 'y')")
    assert disk.files() == {"latin": b"caf\xe9\ny\n"}


@pytest.mark.parametrize("pattern", ["^$", "b$", "a.*b", r"a\sb", "[^x]b", r"\Ab", "x*"])
def test_grep_finds_the_lines_that_trying_each_would(disk, pattern):
    lines = ["a", "b", "", "a b", "", "xb", "b"]
    found = disk.fill({"f": "\n".join(lines) + "\n"}).value(f"grep({json.dumps(pattern)}, M)")
    assert [(each["line"], each["text"]) for each in found] == [
        (n, line) for n, line in enumerate(lines, 1) if re.search(pattern, line)
    ]


def test_mv_in_the_shell(disk, session):
    disk.fill({"a": "A", "b": "B", "c": "C", "d/e/f": "F", "t/keep": ""})
    command = f"mv -n a b; mv b none/; mv -t t a; mv d /{disk.other.name}/; mv --backup b c; cp c /tmp"
    assert len(session.call("drive_sh", command=command, cwd=disk.path)["stderr"].splitlines()) == 3
    assert disk.files() == {"b": b"B", "c": b"C", "t/a": b"A", "t/keep": b""}
    assert disk.files(disk.other) == {"d/e/f": b"F"}
