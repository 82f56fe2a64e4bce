"""What stands before a registry: a server that can misbehave, and a service for tokens."""

import base64
import hashlib
import http.server
import json
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from registry import tool

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@dataclass
class Request:
    path: str
    parameters: dict[str, list[str]]  # of the query, or of a form
    headers: Message


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut: int | None = None  # the body breaks off there
    hold: threading.Event | None = None  # and the connection then stays open until this is set


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def redirect(url: str) -> Answer:
    return Answer(307, headers={"Location": url})


def challenge(text: str) -> Answer:
    return Answer(401, headers={"WWW-Authenticate": text})


def basic(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class Handler(http.server.BaseHTTPRequestHandler):
    server: "Site"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        form = body.decode() if self.command == "POST" else ""
        request = Request(path, parse_qs(form or query), self.headers)
        self.server.requests.append(request)
        answer = self.server.intercept(request) or self.server.look_up(request)
        self.send_response(answer.status)
        for name, value in ({"Content-Length": str(len(answer.body))} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[: answer.cut])
        if answer.hold:
            answer.hold.wait()

    do_POST = do_PUT = do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments: Any) -> None:
        pass


class Site(http.server.ThreadingHTTPServer):
    """Serves `files` by the last part of the path, unless `intercept` gives an answer."""

    def __init__(self, listener: socket.socket | None = None, tls: ssl.SSLContext | None = None):
        listener = listener or socket.create_server(("127.0.0.1", 0))
        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = tls.wrap_socket(listener, server_side=True) if tls else listener
        self.host = "{}:{}".format(*self.socket.getsockname())
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.files: dict[str, bytes] = {}
        self.requests: list[Request] = []
        self.intercept: Callable[[Request], Answer | None] = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.socket.close()

    def handle_error(self, *arguments: Any) -> None:
        """Clients leave in the middle of answers."""

    def look_up(self, request: Request) -> Answer:
        body = self.files.get(request.path.rpartition("/")[2])
        if body is None:
            return Answer(404)
        start = int(request.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        if not start:
            return Answer(200, body)
        place = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return Answer(206, body[start:], {"Content-Range": place})

    def add(self, content: Any, kind: str = "", tag: str = "") -> dict[str, Any]:
        """Stores bytes or JSON, and returns the descriptor."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files |= {digest_of(data): data, tag: data}
        return {"mediaType": kind, "digest": digest_of(data), "size": len(data)}

    def add_image(self, tag: str, *layers: tuple[bytes, bytes], **members: Any) -> dict[str, Any]:
        """Each layer is a tar archive, and the blob that is served for it. `members` go into the
        configuration. Returns the manifest."""
        sums = {"type": "layers", "diff_ids": [digest_of(archive) for archive, _ in layers]}
        configuration = {"os": "linux", "architecture": "amd64", "rootfs": sums} | members
        manifest = {
            "schemaVersion": 2,
            "config": self.add(configuration, "application/vnd.oci.image.config.v1+json"),
            "layers": [self.add(x, "application/vnd.oci.image.layer.v1.tar") for _, x in layers],
        }
        self.add(manifest, MANIFEST, tag)
        return manifest


def make_certificate(certificate: Path, key: Path, address: str = "127.0.0.1") -> None:
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={address}".split()
    tool(*command, "-addext", f"subjectAltName=IP:{address}", "-out", certificate, "-keyout", key)


class TokenService(Site):
    """Signs tokens that docker-registry checks. Anybody may pull from under public/."""

    SERVICE = "the registry, & more"

    def __init__(self, folder: Path, authorization: str, refresh_token: str) -> None:
        super().__init__()
        self.certificate, self.key = folder / "tokens.pem", folder / "tokens.key"
        make_certificate(self.certificate, self.key)
        self.authorization, self.refresh_token = authorization, refresh_token
        self.intercept = self._issue

    @property
    def settings(self) -> dict[str, Any]:
        """The registry's `auth`."""
        names = {"realm": f"{self.url}/token", "service": self.SERVICE, "issuer": "tests"}
        return {"token": names | {"rootcertbundle": str(self.certificate)}}

    def _issue(self, request: Request) -> Answer:
        given = request.headers["Authorization"] or request.parameters.get("refresh_token", [""])[0]
        if given not in ("", self.authorization, self.refresh_token):
            return Answer(401)
        access = []
        for scope in " ".join(request.parameters["scope"]).split():
            kind, name, actions = scope.split(":")
            public = ["pull"] if name.startswith("public/") else []
            granted = actions.split(",") if given else public
            access.append({"type": kind, "name": name, "actions": granted})
        claims = {
            "iss": "tests",
            "aud": request.parameters["service"][0],
            "exp": int(time.time()) + 600,
            "access": access,
        }
        member = "access_token" if given == self.refresh_token else "token"
        return Answer(200, json.dumps({member: self._sign(claims)}).encode())

    def _sign(self, claims: dict[str, Any]) -> str:
        def encode(data: bytes) -> bytes:
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        certificate = "".join(self.certificate.read_text().splitlines()[1:-1])
        parts = [{"typ": "JWT", "alg": "RS256", "x5c": [certificate]}, claims]
        text = b".".join(encode(json.dumps(part).encode()) for part in parts)
        command = ["openssl", "dgst", "-sha256", "-sign", str(self.key)]
        return (text + b"." + encode(subprocess.check_output(command, input=text))).decode()
