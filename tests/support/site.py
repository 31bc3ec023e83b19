"""The site as a browser with no layout would see it."""

import html
import re

import httpx

from tests.support.server import NO_TLS


class Site(httpx.Client):
    def __init__(self, server, token):
        super().__init__(base_url=f"{server.url}/ui/", timeout=60, follow_redirects=True, verify=NO_TLS)
        assert (
            self.post("_sign-in", data={"token": f" {token}\r\n"}, follow_redirects=False).status_code == 303
        )

    def send_form(self, page, path, **fields):
        """With the hidden fields of `page`."""
        hidden = dict(re.findall(r'type="hidden" name="(form_key|draft)" value="([^"]*)"', page.text))
        return self.post(path, data=hidden | fields)

    def follow(self, page, label):
        return self.get(next(address for address, words in links(page) if words == label))


def plain(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def text(response, status=200):
    assert response.status_code == status, response.text
    return plain(response.text)


def section(response, name):
    assert response.status_code == 200, response.text
    return plain(re.search(rf'<section [^>]*id="{name}">(.*?)</section>', response.text, re.DOTALL)[1])


def links(response):
    """Each one's whole address, and its text."""
    found = re.findall(r'<a\b[^>]*href="([^"]*)"[^>]*>(.*?)</a>', response.text, re.DOTALL)
    return [(str(response.url.join(html.unescape(to))), plain(words).strip()) for to, words in found]


def total(response):
    return int(re.search(r'id="total">([\d,]+) ', response.text)[1].replace(",", ""))


def listed_runs(response):
    return re.findall(r'name="run" value="([^"]+)"', response.text)
