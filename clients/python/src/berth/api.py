"""HTTP calls. Each has a connection of its own, so threads can share everything."""

import contextlib
import json
import socket
from collections.abc import Iterator, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any, BinaryIO, Self
from urllib.parse import quote, urlencode

from .endpoint import Endpoint
from .errors import Error

BLOCK_SIZE = 256 << 10


def path_of(*parts: str, **query: object) -> str:
    """Leaves out what is None in the query."""
    given = {name: value for name, value in query.items() if value is not None}
    words = {name: json.dumps(x) if isinstance(x, bool) else x for name, x in given.items()}
    path = "/v1/" + "/".join(quote(part, safe="") for part in parts)
    return f"{path}?{urlencode(words, doseq=True, quote_via=quote)}" if words else path


def error_of(reply: HTTPResponse) -> Error:
    try:
        problem = json.load(reply)
        return Error(problem["code"], problem["detail"])
    except (ValueError, KeyError, TypeError):  # from a proxy
        return Error("bad_reply", f"the service answered {reply.status} {reply.reason}")


class Api:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @contextlib.contextmanager
    def talking(self) -> Iterator[None]:
        """Turns the failures of a connection into an Error."""
        try:
            yield
        except (OSError, HTTPException) as cause:
            detail = f"the connection to {self._endpoint.name} has failed: {cause!r}"
            raise Error("no_service", detail) from cause

    def open(
        self, method: str, path: str, body: bytes | BinaryIO | None = None, **headers: str
    ) -> tuple[socket.socket, HTTPResponse]:
        """Returns the socket and the reply, both of which the caller closes."""
        with self.talking(), contextlib.ExitStack() as on_failure:
            sender = HTTPConnection("localhost", blocksize=BLOCK_SIZE)
            sender.sock = connection = on_failure.enter_context(self._endpoint.connect())
            # The service may refuse a body before it has all of it.
            with contextlib.suppress(ConnectionError):
                sender.request(method, path, body, self._endpoint.headers | headers)
            reply = on_failure.enter_context(HTTPResponse(connection, method=method))
            reply.begin()
            if reply.status >= 300:
                raise error_of(reply)
            on_failure.pop_all()
        return connection, reply

    def send(self, method: str, path: str, body: bytes | BinaryIO | None, kind: str) -> Any:
        connection, reply = self.open(method, path, body, **{"Content-Type": kind})
        with connection, reply, self.talking():
            return json.loads(reply.read() or "null")

    def call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        text = None if body is None else json.dumps(body).encode()
        return self.send(method, path, text, "application/json")

    def download(self, path: str) -> Iterator[bytes]:
        """Gives each piece as soon as it comes."""
        connection, reply = self.open("GET", path)
        with connection, reply, self.talking():
            while piece := reply.read1(BLOCK_SIZE):
                yield piece
            if reply.length:
                raise IncompleteRead(b"", reply.length)


class Stream:
    """A GET request whose connection stays open until it is closed."""

    def __init__(self, api: Api, path: str, **headers: str) -> None:
        self._api = api
        self._socket, self._reply = api.open("GET", path, None, **headers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reply.close()
        self._socket.close()
