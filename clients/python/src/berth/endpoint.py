"""Connects to a service, through its socket on this host or at a URL."""

import base64
import hashlib
import json
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .errors import Error

PIN_PREFIX = "sha256//"
CONNECT_TIMEOUT_S = 30


def pin_of(certificate: bytes) -> str:
    key = x509.load_der_x509_certificate(certificate).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    return PIN_PREFIX + base64.b64encode(digest.digest()).decode()


class Remote:
    def __init__(self, url: str, token: str, ca: str) -> None:
        parts = urlsplit(url)
        # The token must not cross a network in the clear.
        is_local = parts.scheme == "http" and parts.hostname == "127.0.0.1"
        if not parts.hostname or not (parts.scheme == "https" or is_local):
            raise Error("usage", f"the service's URL must be https://HOST:PORT, not {url}")
        if not token:
            raise Error("no_token", f"{url} needs a token; set BERTH_TOKEN")
        self.name = url
        self.headers = {"Host": parts.netloc, "Authorization": f"Bearer {token}"}
        self._address = (parts.hostname, parts.port or 443)
        self._pin = ca if ca.startswith(PIN_PREFIX) else None
        self._tls = None if is_local else self._tls_context(ca)

    def _tls_context(self, ca: str) -> ssl.SSLContext:
        if not self._pin:
            context = ssl.create_default_context(cafile=ca or None)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            return context
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context

    def _untrusted(self, why: str) -> Error:
        advice = "set BERTH_CA to the pin that `berth doctor` shows on its host"
        return Error("untrusted_service", f"the certificate of {self.name} {why}; {advice}")

    def connect(self) -> socket.socket:
        connection = socket.create_connection(self._address, CONNECT_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        if self._tls:
            connection = self._secure(self._tls, connection)
        connection.settimeout(None)  # a call lasts as long as its work
        return connection

    def _secure(self, context: ssl.SSLContext, plain: socket.socket) -> ssl.SSLSocket:
        try:
            secure = context.wrap_socket(plain, server_hostname=self._address[0])
        except ssl.SSLCertVerificationError as cause:
            raise self._untrusted("is not trusted for that name") from cause
        if self._pin and pin_of(secure.getpeercert(binary_form=True) or b"") != self._pin:
            secure.close()
            raise self._untrusted("does not match the pin")
        return secure


def run_berth(state: Path | None, *arguments: str) -> str:
    """Runs the command line, which finds the local service, and starts one if there is none."""
    environment = {name: value for name, value in os.environ.items() if name != "BERTH_URL"}
    if state:
        environment["BERTH_STATE"] = str(state)
    try:
        done = subprocess.run(
            ["berth", *arguments], env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError as cause:
        raise Error("no_service", "no service answers, and `berth` is not on the PATH") from cause
    if done.returncode:
        raise Error("no_service", done.stderr.decode(errors="replace").strip())
    return done.stdout.decode()


class WindowsLocal:
    """The service's port and token change at each of its starts."""

    name = "the local service"

    def __init__(self, state: Path | None) -> None:
        self._state = state
        self._locate()

    def _locate(self) -> None:
        address = json.loads(run_berth(self._state, "token", "local", "--json"))
        self._remote = Remote(address["url"], address["token"], "")
        self.headers = self._remote.headers

    def connect(self) -> socket.socket:
        try:
            return self._remote.connect()
        except ConnectionRefusedError:
            self._locate()
            return self._remote.connect()


class LinuxLocal:
    def __init__(self, state: Path | None) -> None:
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        self._state = (
            state or Path(os.environ.get("BERTH_STATE") or Path(home, "berth"))
        ).absolute()
        self.name = f"the service in {self._state}"
        self.headers = {"Host": "localhost"}

    def connect(self) -> socket.socket:
        try:
            return self._open()
        except (FileNotFoundError, ConnectionRefusedError):
            run_berth(self._state, "ls", "--quiet")
            return self._open()

    def _open(self) -> socket.socket:
        """Goes through the folder's descriptor, as a socket's path may have only 107 bytes."""
        folder = os.open(self._state, os.O_PATH)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(f"/proc/self/fd/{folder}/berth.sock")
        except OSError:
            connection.close()
            raise
        finally:
            os.close(folder)
        return connection


Endpoint = Remote | WindowsLocal | LinuxLocal


def local(state: Path | None) -> Endpoint:
    return WindowsLocal(state) if sys.platform == "win32" else LinuxLocal(state)
