"""Real git, cut off from the machine's own configuration."""

import subprocess
from itertools import count

from tests.support.server import clean_environment


class Git:
    def __init__(self, path, home):
        self.path = path
        self.home = home
        self._numbers = count()

    def attempt(self, *arguments, input=None, **environment):
        identity = {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in _WHO}
        isolation = {"HOME": self.home, "XDG_CONFIG_HOME": self.home, "GIT_CONFIG_NOSYSTEM": 1}
        return subprocess.run(
            ["git", "-c", "init.defaultBranch=main", "-c", "gc.auto=0", *arguments],
            cwd=self.path,
            env=clean_environment(GIT_TERMINAL_PROMPT=0, LC_ALL="C", **isolation, **identity | environment),
            input=input.encode() if isinstance(input, str) else input or b"",
            capture_output=True,
        )

    def raw(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout

    def __call__(self, *arguments, **options):
        return self.raw(*arguments, **options).decode(errors="surrogateescape").strip()

    def fails(self, *arguments, **options):
        """What git told its user."""
        done = self.attempt(*arguments, **options)
        assert done.returncode != 0
        return done.stderr.decode(errors="replace")

    def at(self, path):
        return Git(path, self.home)

    def _new_folder(self):
        return self.path / f"copy-{next(self._numbers)}"

    def init(self, *options):
        folder = self._new_folder()
        self("init", *options, folder)
        return self.at(folder)

    def clone(self, repo, *options, token=None):
        folder = self._new_folder()
        self("clone", *options, repo.remote(token), folder)
        return self.at(folder)

    def commit(self, files=None, message="change"):
        for name, contents in (files or {"counter": str(next(self._numbers)) + str(self.path)}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        self("add", "-A")
        self("commit", "-m", message)
        return self("rev-parse", "HEAD")

    def refs(self, repo):
        lines = self("ls-remote", "--refs", repo.remote()).splitlines()
        return {name: oid for oid, name in (line.split("\t") for line in lines)}

    def verified_clone(self, repo):
        mirror = self.clone(repo, "--mirror")
        mirror("fsck", "--strict", "--no-dangling")
        return mirror


_WHO = (("NAME", "Test"), ("EMAIL", "test@example.com"))
