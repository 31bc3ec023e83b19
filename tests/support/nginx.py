"""A server behind nginx, whose file is changed only in its addresses and folders."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.ports import free_port, listens
from tests.support.server import ROOT, wait_until

DEPLOY = ROOT / "deploy"


@contextmanager
def behind_nginx(name, prefix, new_server, authority, tmp_path):
    port = free_port()
    server = new_server(public_url=f"https://localhost:{port}{prefix}")
    issued = authority.ca.issue_cert("localhost")
    issued.private_key_pem.write_to_path(tmp_path / "privkey.pem")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "fullchain.pem")
    site = re.sub(
        r"(127.0.0.1|artifacts):8418", f"127.0.0.1:{server.port}", (DEPLOY / "nginx" / name).read_text()
    )
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/artifacts", str(tmp_path))
    site = site.replace("/etc/nginx/snippets", str(DEPLOY / "nginx"))
    folders = "".join(
        f"{kind}_temp_path {tmp_path}/{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
    )
    command = [
        shutil.which("nginx") or "/usr/sbin/nginx",
        "-e",
        tmp_path / "error.log",
        "-c",
        tmp_path / "nginx.conf",
    ]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(lambda: listens(port))
            yield server
        finally:
            nginx.terminate()
