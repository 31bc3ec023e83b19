"""`python -m tests.browser.screenshots FOLDER` pictures each page, light and dark, wide and narrow."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.benchmarks.support import running_server
from tests.support import fleet
from tests.support.server import Namespace, result

LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "narrow": ("light", 375)}


def pages(namespace):
    example = fleet.fill(namespace)
    notes = namespace.create("notes", description="What the agents keep")
    files = {"README.md": "# Notes\n", "tools/count.js": fleet.CODE, "data/lamps.json": '{"red": 10}\n'}
    notes.commit(
        [
            *({"path": path, "content": text} for path, text in files.items()),
            {"path": "wall.bin", "base64": "AAEC/2xhbXBz" * 40},
        ]
    )
    namespace.create("empty")
    notes.request("PATCH", json={"protected": ["main"]})
    notes.fork("notes-ada", ttl=86_400).commit({"README.md": "# Notes\n\nRed lamps flow best.\n"})
    namespace.request("PUT", "/limits", json={"max_bytes": 10**6, "max_repos": 50, "keep_runs_days": 90})
    token = result(namespace.request("POST", "/tokens", json={"repo": "*", "label": "The nightly judge"}))[
        "id"
    ]
    namespace.mint("agent-*", "append", examples=["lamps"])
    learner = result(namespace.get(f"/examples/{example}/descendants"))[1]
    failed = result(namespace.get("/runs", status="error"))[0]
    notes.commit({"README.md": "# Notes\n\nBlue lamps flow best.\n"})
    drafted = notes.fork("notes-bob")
    drafted.commit({"README.md": "# Notes\n\nBlue lamps flow best.\nGreen ones are slow.\n"})
    fleet.hold_out(namespace)
    return {
        "review": "demo/_review",
        "sessions": "demo/_sessions",
        "by-version": "demo?by=label:version",
        "scope": "demo/_scopes/lamps",
        "blame": "demo/agent-ada/blame?path=run.js",
        "history": "demo/notes-bob/commits?path=README.md",
        "clean-merge": "demo/notes-bob/merge",
        "namespaces": "",
        "namespace": "demo",
        "by-model": "demo?by=model",
        "by-connector": "demo?by=connector&span=day",
        "all-runs": "demo/_runs",
        "filtered-runs": "demo/_runs?search=mailbox&since=2d&label=version=A",
        "session": "demo/_session?session=ticket-20&repo=*",
        "compare": "demo/_compare?"
        + "&".join(f"run={run['repo']}@{run['sha']}" for run in (learner, failed)),
        "fork": "demo/notes-ada",
        "merge": "demo/notes-ada/merge",
        "revoke": f"demo/_tokens/{token}/revoke",
        "repo": "demo/agent-ada",
        "run": f"demo/{learner['repo']}/runs/{learner['sha']}",
        "failed-run": f"demo/{failed['repo']}/runs/{failed['sha']}",
        "files": "demo/notes/files",
        "file": "demo/notes/files?path=tools/count.js",
        "binary": "demo/notes/files?path=wall.bin",
        "branches": "demo/notes/branches",
        "commits": "demo/agent-ada/commits",
        "commit": f"demo/{failed['repo']}/commits/{failed['sha']}",
        "examples": "demo/_examples",
        "search": "demo/_examples?question=How many blue lamps are off%3F",
        "example": f"demo/_examples/{example}",
        "tokens": "demo/_tokens",
        "empty": "demo/empty",
        "missing": "demo/missing",
        "sign-in": "_sign-in",
    }


def main(folder):
    with running_server() as server, sync_playwright() as playwright:
        browser, paths = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")),
            pages(Namespace(server)),
        )
        for look, (scheme, width) in LOOKS.items():
            page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 860})
            page.request.post(f"{server.url}/ui/_sign-in", form={"token": server.admin})
            for name, path in paths.items():
                assert page.goto(f"{server.url}/ui/{path}").status < 500, server.log.read_text()[-3000:]
                page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
