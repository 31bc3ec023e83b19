"""The real coding agents. Each has an empty environment, its own home, a dummy key and a scripted model."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.agents import models

PACKAGES = Path(__file__).with_name("node_modules")


class Program:
    def __init__(self, folder, model):
        self.home, self.project, self.model = folder / "home", folder / "project", model
        self.settings = self.home / self.settings_file
        self.settings.parent.mkdir(parents=True)
        self.project.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            **{f"GIT_{role}_NAME": "Agent" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "agent@example.com" for role in ("AUTHOR", "COMMITTER")},
        }
        self.run("git", "init", "--quiet")
        self.prepare()

    def run(self, *command):
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, question, *replies, resume=False):
        self.model.replies += replies
        printed = self.run(*self.command(question, resume))
        assert not self.model.replies, printed
        return printed

    def trust_hooks(self):
        pass


class ClaudeCode(Program):
    name, settings_file, Model = "claude-code", ".claude/settings.json", models.Anthropic
    sessions = ".claude/projects"

    def prepare(self):
        quiet = (
            "DISABLE_AUTOUPDATER DISABLE_TELEMETRY DISABLE_ERROR_REPORTING "
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
        )
        self.environment |= {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": "unused"}
        self.environment |= dict.fromkeys(quiet.split(), "1")

    def command(self, question, resume):
        program = ["node", PACKAGES / "@anthropic-ai/claude-code/cli-wrapper.cjs"]
        return [*program, "-p", question, "--allowedTools", "Bash,Agent", *["--continue"] * resume]

    def shell(self, command):
        return "Bash", {"command": command}

    def delegating(self, question, task, *replies):
        arguments = {
            "description": "Help",
            "prompt": task,
            "subagent_type": "general-purpose",
            "run_in_background": False,
        }
        return [("Agent", arguments), *replies, "Done."]


class Codex(Program):
    name, settings_file, Model = "codex", ".codex/hooks.json", models.Responses
    sessions = ".codex/sessions"

    def prepare(self):
        self.environment["SCRIPTED_KEY"] = "unused"
        (self.home / ".codex/config.toml").write_text(
            'model = "scripted"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
            'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
            "[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\nplugins = "
            "false\napps = false\n"
            f'[model_providers.scripted]\nname = "Scripted"\nbase_url = "{self.model.url}/v1"\n'
            'env_key = "SCRIPTED_KEY"\nwire_api = "responses"\n'
        )

    def command(self, question, resume):
        return [PACKAGES / ".bin/codex", "exec", *["resume", "--last"] * resume, question]

    def shell(self, command):
        return "exec_command", {"cmd": command}

    def delegating(self, question, task, *replies):
        def waiting(model):
            return "multi_agent_v1.wait_agent", {
                "targets": re.findall(r'agent_id[\\": ]+([0-9a-f-]{36})', "".join(model.prompts))[-1:]
            }

        self.model.of_subagent, self.model.parents_question = [*replies, "Done."], question
        return [("multi_agent_v1.spawn_agent", {"message": task}), waiting]

    def trust_hooks(self):
        """Does what the user does in `/hooks`, in this test's own home."""
        asked = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.project)]}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [PACKAGES / ".bin/codex", "app-server"]
        with subprocess.Popen(command, cwd=self.project, env=self.environment, text=True, **pipes) as server:
            print(*map(json.dumps, asked), sep="\n", file=server.stdin, flush=True)
            listed = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
            server.communicate()
        with (self.home / ".codex/config.toml").open("a") as config:
            for hook in listed["result"]["data"][0]["hooks"]:
                config.write(
                    f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
                )


class Gemini(Program):
    name, settings_file, Model = "gemini", ".gemini/settings.json", models.Gemini
    sessions = ".gemini/tmp"

    def prepare(self):
        self.environment |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": "unused"}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        self.settings.write_text(json.dumps(settings))
        (self.home / ".gemini/trustedFolders.json").write_text(
            json.dumps({str(self.project): "TRUST_FOLDER"})
        )

    def command(self, question, resume):
        options = ["--model", "gemini-2.5-flash", "--yolo", *["--resume", "latest"] * resume]
        return [PACKAGES / ".bin/gemini", *options, "--prompt", question]

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def delegating(self, question, task, *replies):
        ending = "complete_task", {"result": {"response": "Done."}}
        return [("invoke_agent", {"agent_name": "generalist", "prompt": task}), *replies, ending]
