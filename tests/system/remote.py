"""The HTTPS side of a test's own daemon."""

import contextlib
import http.client
import json
import socket
import ssl
from typing import Any

from contract import check_reply
from harness import Berth, Reply


def configure(berth: Berth, **settings: object) -> None:
    """Restarts the daemon with these settings."""
    lines = [f"{name} = {value}\n" for name, value in settings.items()]
    (berth.state / "berthd.conf").write_text("".join(lines))
    berth.restart_daemon()


class Remote:
    """A daemon that listens on the loopback, and a token for each role."""

    def __init__(self, berth: Berth, **settings: object) -> None:
        configure(berth, listen="127.0.0.1:0", **settings)
        self.berth = berth
        self._locate()
        self.certificate = berth.state / "certificate.pem"
        self.tokens = {role: self.token(role, role) for role in ("read-only", "operator", "admin")}

    def _locate(self) -> None:
        listen = self.berth.call("GET", "/v1/host")["listen"]
        self.url, self.pin = listen["url"], listen["pin"]
        self.address = ("127.0.0.1", int(self.url.rpartition(":")[2]))

    def restart(self) -> None:
        self.berth.restart_daemon()
        self._locate()

    def token(self, name: str, role: str = "operator", *flags: object) -> str:
        return self.berth("token", "create", name, "--role", role, *flags).strip()

    def client(self, role: str = "operator", **variables: str) -> Berth:
        """The command line, as on another host."""
        client = Berth(self.berth.state / "unused")
        client.environment |= {
            "BERTH_URL": self.url,
            "BERTH_TOKEN": self.tokens.get(role, role),
            "BERTH_CA": self.pin,
            **variables,
        }
        return client

    def tls_context(self) -> ssl.SSLContext:
        if not hasattr(self, "context"):
            self.context = ssl.create_default_context(cafile=self.certificate)
        return self.context

    def connect(self) -> ssl.SSLSocket:
        plain = socket.create_connection(self.address, timeout=120)
        return self.tls_context().wrap_socket(plain, server_hostname="127.0.0.1")

    def head(self, role: str, line: str, *headers: str) -> bytes:
        """A request up to its body."""
        token = f"Authorization: Bearer {self.tokens.get(role, role)}"
        return "\r\n".join([f"{line} HTTP/1.1", "Host: berth", token, *headers, "", ""]).encode()

    def request(self, role: str | None, method: str, target: str, body: Any = None) -> Reply:
        """`role` may also be a token, or None for none."""
        headers = {"Authorization": f"Bearer {self.tokens.get(role, role)}"} if role else {}
        with contextlib.closing(http.client.HTTPConnection("berth")) as connection:
            connection.sock = self.connect()
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request(method, target, data, headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        check_reply(method, target, reply.status, reply.headers.get("Content-Type", ""), reply.body)
        return reply


def reply_of(connection: socket.socket) -> Reply:
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())
