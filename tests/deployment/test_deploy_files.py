"""The files in deploy/, as far as they can be tried with no container engine and no running systemd."""

import json
import random
import re
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from artifacts_server.server.kernel.settings import Settings
from tests.support.nginx import DEPLOY, behind_nginx
from tests.support.ports import free_port
from tests.support.server import BIN, ROOT, Namespace, bearer, clean_environment, result, wait_until

pytestmark = pytest.mark.deployment


@pytest.fixture(
    params=[("artifacts.conf", "/artifacts"), ("compose.conf", "")], ids=["sub-path", "whole host"]
)
def proxied(request, new_server, authority, tmp_path):
    with behind_nginx(*request.param, new_server, authority, tmp_path) as server:
        yield server, server.settings["public_url"], ssl.create_default_context(cafile=authority.file)


def test_git_rest_links_and_pages_work_through_nginx(proxied, authority, git):
    server, base, tls = proxied
    repo, data = Namespace(server).create(), random.Random(0).randbytes(60 << 20)
    remote = result(repo.get())["remote"]
    options = ("-c", f"http.extraHeader=Authorization: Bearer {repo.mint()}")
    work = git.init()
    work.commit({"large": data})
    work(*options, "push", remote, "main", "main:refs/heads/a/b", GIT_SSL_CAINFO=authority.file)
    git(*options, "clone", remote, "again", GIT_SSL_CAINFO=authority.file)
    assert remote.startswith(base) and (git.path / "again/large").read_bytes() == data
    repo.record()
    with httpx.Client(base_url=base, verify=tls, follow_redirects=True) as client:
        part = client.get(
            "/v1/namespaces/demo/repos/agent/raw/a%2Fb/large",
            headers={**bearer(server.admin), "Range": "bytes=0-9"},
        )
        assert part.content == data[:10]
        assert (
            client.get(result(repo.request("POST", "/links", json={"path": "run.js"}))["url"]).text
            == "async () => 1\n"
        )
        origin = {"Origin": base.removesuffix("/artifacts")}
        page = client.post(
            client.get("/ui/demo/agent/files").url, data={"token": server.admin}, headers=origin
        )
        [cookie] = client.cookies.jar
        assert (str(page.url), cookie.secure, cookie.path) == (
            f"{base}/ui/demo/agent/files",
            True,
            httpx.URL(f"{base}/ui").path,
        )
        for link in re.findall(r'href="([^"#]+)"', page.text):
            assert client.get(page.url.join(link.replace("&amp;", "&"))).status_code == 200, link
    assert (
        "agent" in server.cli("repo", "list", "demo", ARTIFACTS_URL=base, SSL_CERT_FILE=authority.file).stdout
    )


def test_nginx_streams_a_body_rather_than_waiting_for_its_end(proxied):
    server, base, tls = proxied

    def body():
        yield b'{"code": "' + b"x" * 100_000
        wait_until(lambda: server.metrics()["artifacts_requests_in_flight"])
        yield b'", "status": "completed"}'

    url = f"{base}/v1/namespaces/demo/repos/agent/runs"
    assert httpx.post(url, content=body(), headers=bearer(server.admin), verify=tls).status_code == 201


@pytest.mark.parametrize("name", ["compose.yaml", "compose.cluster.yaml"])
def test_compose_accepts_the_file_and_the_server_its_settings(name, tmp_path):
    program = ROOT / ".tools/compose/bin/docker-compose"
    for file in ("fullchain.pem", "privkey.pem"):
        (tmp_path / file).touch()
    given = {
        "DOMAIN": "example.com",
        "TLS_FOLDER": tmp_path,
        "POSTGRES_PASSWORD": "p",
        "ARTIFACTS_ADMIN_TOKEN": "t",
    }
    command = [program, "--file", DEPLOY / name, "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=clean_environment(**given)))["services"]
    node = services["artifacts"]
    ours = {
        key.removeprefix("ARTIFACTS_").lower(): value
        for key, value in node["environment"].items()
        if key.startswith("ARTIFACTS_")
    }
    assert bool(Settings(**ours).database_url) == ("cluster" in name)
    assert ("data" in [each.get("source") for each in node["volumes"]]) == ("cluster" not in name)
    assert Path(node["build"]["context"], node["build"]["dockerfile"]).exists()
    assert all(Path(each["source"]).exists() for each in services["proxy"]["volumes"])


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "artifacts.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/artifacts/bin", str(BIN)))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit], check=True)


def test_the_images_health_check_tells_a_live_server_from_none(server):
    [_, *check] = json.loads(re.search(r'CMD (\["python3".*)', (DEPLOY / "Dockerfile").read_text())[1])
    outcomes = [
        subprocess.run(
            [BIN / "python", *check], env=clean_environment(ARTIFACTS_PORT=port), capture_output=True
        )
        for port in (server.port, free_port())
    ]
    assert [each.returncode for each in outcomes] == [0, 1]


def test_the_alerting_rules_fire_when_they_should(server, tmp_path):
    rules = DEPLOY / "prometheus-rules.yaml"
    Namespace(server, "alerts").repo().record()
    scraped = server.api.get(f"{server.url}/metrics", headers=bearer(server.admin)).text
    assert all(f"\n{name}" in scraped for name in re.findall(r"artifacts_\w+", rules.read_text()))
    series = {
        'namespace_runs_total{namespace="breaks"}': "0+10x120",
        'namespace_failed_runs_total{namespace="breaks"}': "0+1x90 95+5x30",
        'namespace_runs_total{namespace="always"}': "0+10x120",
        'namespace_failed_runs_total{namespace="always"}': "0+5x120",
        'namespace_cost_usd_total{namespace="dear"}': "0+1x120",
        'namespace_cost_usd_total{namespace="cheap"}': "0+0.1x120",
        'backlog{kind="search_index"}': "0x60 20000x60",
        "disk_bytes": "100x120",
        "disk_free_bytes": "50x90 5x30",
    }
    firing = [
        ('ArtifactsFailuresSpike",namespace="breaks', "warning"),
        ('ArtifactsOverBudget",namespace="dear', "warning"),
        ('ArtifactsBacklog",kind="search_index', "warning"),
        ("ArtifactsDiskAlmostFull", "critical"),
    ]
    samples = [
        {"labels": f'ALERTS{{alertname="{name}",alertstate="firing",severity="{severity}"}}', "value": 1}
        for name, severity in firing
    ]
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f"artifacts_{name}", "values": values} for name, values in series.items()
        ],
        "promql_expr_test": [
            {"expr": "ALERTS", "eval_time": time, "exp_samples": expected}
            for time, expected in (("55m", []), ("110m", samples))
        ],
    }
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(rules)], "tests": [test]}))
    for arguments in (("check", "rules", rules), ("test", "rules", tmp_path / "test.yaml")):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
