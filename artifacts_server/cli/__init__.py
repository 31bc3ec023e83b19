"""The `artifacts` command: it parses, calls the client, and prints."""

import sys

import click

from artifacts_server.cli import (
    agents,
    audits,
    coding_agents,
    commits,
    connection,
    demo,
    evaluation,
    events,
    examples,
    figures,
    files,
    git_helper,
    judges,
    maintenance,
    namespaces,
    repos,
    rewrites,
    run_queries,
    runs,
    sessions,
    tokens,
    upstreams,
)
from artifacts_server.cli.output import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name=connection.NAME)
def artifacts() -> None:
    """Git repos behind tokens, and a memory for Code Mode agents."""


for _command in (
    namespaces.namespace,
    repos.repo,
    files.file,
    commits.commit,
    files.ref,
    upstreams.upstream,
    runs.run,
    examples.example,
    examples.scope,
    figures.price,
    events.event,
    events.webhook,
    tokens.token,
    tokens.key,
    tokens.issuer,
    git_helper.git,
    coding_agents.connect,
    agents.mcp,
    evaluation.evaluate,
    judges.judge_sessions,
):
    artifacts.add_command(_command)
for _command in (
    maintenance.serve,
    maintenance.backup,
    maintenance.restore,
    maintenance.check,
    maintenance.repair,
    maintenance.adopt,
    maintenance.migrate,
    demo.swarm,
    agents.agents,
    demo.demo,
):
    artifacts.add_command(connection.server_only(_command))
repos.repo.add_command(commits.merge)
repos.repo.add_command(upstreams.sync)
namespaces.namespace.add_command(rewrites.purge_namespace)
namespaces.namespace.add_command(rewrites.allow_text)
repos.repo.add_command(rewrites.purge_repo)
repos.repo.add_command(rewrites.trim_repo)
runs.run.add_command(run_queries.log_runs)
runs.run.add_command(run_queries.run_stats)
runs.run.add_command(run_queries.export_runs)
runs.run.add_command(figures.list_sessions)
runs.run.add_command(figures.compare_sessions)
runs.run.add_command(sessions.show_run)
runs.run.add_command(sessions.judge_run)
runs.run.add_command(sessions.review_sessions)
runs.run.add_command(judges.list_judges)
runs.run.add_command(audits.audit_runs)
runs.run.add_command(connection.server_only(audits.replay_run))


def main() -> None:
    try:
        sys.exit(artifacts(prog_name="artifacts", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as usage:
        click.echo(usage.format_message(), err=True)
        sys.exit(usage.exit_code)
    except click.ClickException as failure:
        click.echo(f"artifacts: {printable(' '.join(failure.format_message().split()))}", err=True)
        sys.exit(failure.exit_code)
    except click.Abort:
        click.echo("artifacts: interrupted", err=True)
        sys.exit(130)
