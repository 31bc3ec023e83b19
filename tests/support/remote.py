"""Git's own HTTP server behind TLS on loopback, as the source of imports."""

import base64
import os
import ssl
from pathlib import Path

import certifi
import trustme

from tests.support.endpoint import Endpoint


class Authority:
    """A certificate authority that the servers under test are told to trust."""

    def __init__(self, folder):
        self.ca = trustme.CA()
        self.file = folder / "authority.pem"
        # With the usual ones, which the download of the embedding model needs.
        usual = Path(os.environ.get("SSL_CERT_FILE") or certifi.where()).read_bytes()
        self.file.write_bytes(usual + b"\n" + self.ca.cert_pem.bytes())

    def tls(self, *names):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ca.issue_cert(*names or ("127.0.0.1", "localhost")).configure_cert(context)
        return context


class GitRemote(Endpoint):
    """Serves every repo under the folder of `git`."""

    def __init__(self, git, authority, credentials=None):
        super().__init__(self.serve, authority.tls())
        self.git = git
        self.credentials = credentials

    def address(self, copy):
        return f"{self.url}/{copy.path.name}"

    def serve(self, request):
        expected = "Basic " + base64.b64encode(self.credentials or b"").decode()
        if self.credentials and request.headers.get("authorization") != expected:
            return 401, b"", {"WWW-Authenticate": 'Basic realm="remote"'}
        path, _, query = request.path.partition("?")
        output = self.git.attempt(
            "http-backend",
            input=request.body,
            GIT_PROJECT_ROOT=self.git.path,
            GIT_HTTP_EXPORT_ALL=1,
            GIT_PROTOCOL=request.headers.get("git-protocol", ""),
            HTTP_CONTENT_ENCODING=request.headers.get("content-encoding", ""),
            REQUEST_METHOD="POST" if request.body else "GET",
            CONTENT_TYPE=request.headers.get("content-type", ""),
            PATH_INFO=path,
            QUERY_STRING=query,
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200").split()[0]), body, headers
