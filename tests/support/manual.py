"""Reads the manual's examples, and runs them as a reader would type them."""

import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.support.server import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Block(NamedTuple):
    note: str
    language: str
    text: str


def fenced(page):
    return [Block(*each) for each in FENCE.findall((ROOT / page).read_text())]


def blocks(page, language):
    """Without those whose note says that they are not run."""
    return [each.text for each in examples(page) if each.language == language]


def examples(page):
    return [each for each in fenced(page) if not each.note.startswith("Not run here: ")]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@contextmanager
def running(command, ready, folder, environment):
    """Yields once the command has printed the text `ready`."""
    options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-c", f"exec {command}"], **options) as process:
        try:
            assert any(ready in line for line in process.stdout)
            yield
        finally:
            process.send_signal(signal.SIGTERM)


def run(chosen, folder, environment, stand_ins):
    """Runs the blocks in one shell, and returns what they printed. `stand_ins` replaces texts in them."""
    # Or an example would pass although the server had refused it.
    script = 'curl() { command curl --silent --show-error --fail-with-body "$@"; }\n'
    with ExitStack() as started:
        for note, language, text in chosen:
            for written, used in stand_ins.items():
                text = text.replace(written, used)
            if note == "Keeps running.":
                started.enter_context(running(text, "Serving", folder, environment))
            elif note.startswith("Saved as "):
                (folder / note.removeprefix("Saved as ").removesuffix(".")).write_text(text)
            elif language == "python":
                script += f"cat > example.py <<'PYTHON'\n{text}PYTHON\npython example.py\n"
            elif language == "sh":
                script += text
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
