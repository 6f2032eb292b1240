import base64
import http.client
import json
import os
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from google.oauth2.credentials import Credentials
from requests.utils import select_proxy

from bqsync import api
from bqsync.config.spec import Spec
from bqsync.errors import UsageError
from bqsync.gcp.proxies import proxies_from_boto


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(self, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def issue_token(*_):
    return 200, json.dumps({"access_token": "fresh", "expires_in": 3600}).encode()


@pytest.mark.parametrize("origin", ["boto file", "environment"])
def test_every_call_and_the_token_refresh_use_the_proxy(sandbox, shop, monkeypatch, origin):
    seen = []

    def forward(request, body):
        seen.append(request)
        url = urlsplit(request.path)
        assert url.netloc in (f"127.0.0.1:{token_port}", urlsplit(sandbox.url).netloc)
        with closing(http.client.HTTPConnection(url.netloc)) as upstream:
            upstream.request(request.command, f"{url.path}?{url.query}", body, {**request.headers})
            reply = upstream.getresponse()
            return reply.status, reply.read()

    with serving(issue_token) as token_port, serving(forward) as port:
        if origin == "environment":
            monkeypatch.setenv("http_proxy", f"http://ann:p%40ss%25@127.0.0.1:{port}")
        else:
            settings = f"proxy=127.0.0.1\nproxy_port={port}\nproxy_user=ann\nproxy_pass=p@ss%"
            Path("boto").write_text(f"[Boto]\n{settings}")
            monkeypatch.setenv("BOTO_CONFIG", "boto")
        token_uri = f"http://127.0.0.1:{token_port}/token"
        credentials = Credentials(
            None, refresh_token="r", token_uri=token_uri, client_id="i", client_secret="s"
        )
        sandbox.create_bucket("files")
        assert api.sync(
            Spec(pairs=[shop], src_bucket="files", endpoint=sandbox.url), credentials
        ).ok

    calls = [request for request in seen if request.path != token_uri]
    assert seen[0].path == token_uri
    assert len(calls) == len(sandbox.calls)
    assert {request.headers["Authorization"] for request in calls} == {"Bearer fresh"}
    assert {request.headers["Proxy-Authorization"] for request in seen} == {
        "Basic " + base64.b64encode(b"ann:p@ss%").decode()
    }


def from_text(text, **environ):
    Path("boto").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return proxies_from_boto({"BOTO_CONFIG": "boto", **environ})


def test_the_environment_wins():
    assert from_text("[Boto]\nproxy = gate", HTTPS_PROXY="http://other") == {}


def test_a_file_with_no_proxy_gives_none():
    assert from_text("[Boto]\n#proxy = gate\n[GSUtil]\nproxy = other") == {}


def test_no_proxy_is_respected():
    proxies = from_text("[Boto]\n  proxy = http://gate:80/ \nproxy_port=80", NO_PROXY="a, inside")
    assert select_proxy("https://outside/", proxies) == "http://gate:80"
    assert not select_proxy("http://inside:9050/", proxies)


def test_later_files_override_earlier_ones():
    Path("first").write_text("[Boto]\nproxy = one\nproxy_port = 1")
    Path(".boto").write_text("[Boto]\nproxy = two\nproxy_port = 2")
    path = os.pathsep.join([".boto", "absent", "first"])
    assert proxies_from_boto({"BOTO_PATH": path, "HOME": "."})["https"] == "http://one:1"
    assert proxies_from_boto({"HOME": "."})["https"] == "http://two:2"


def test_socks(monkeypatch):
    text = "[Boto]\nproxy = gate\nproxy_port = 1080\nproxy_type = socks5\nproxy_rdns = True"
    monkeypatch.setattr("bqsync.gcp.proxies.find_spec", lambda _: True)
    assert from_text(text)["https"] == "socks5h://gate:1080"
    monkeypatch.setattr("bqsync.gcp.proxies.find_spec", lambda _: None)
    with pytest.raises(UsageError, match="pip install PySocks"):
        from_text(text)


@pytest.mark.parametrize(
    "text", ["proxy_pass = hunter2", "[Boto]\nhunter2", "[Boto]\nproxy=gate\nproxy_port=hunter2"]
)
def test_a_broken_file_is_refused_without_showing_its_secrets(text):
    with pytest.raises(UsageError, match="boto file") as caught:
        from_text(text)
    assert "hunter2" not in str(caught.value)
