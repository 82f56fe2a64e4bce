"""The command line and workers load the large libraries only when they use them."""

import contextlib
import re
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from harness import BIN, Berth

LARGE = re.compile(r"lib(?:curl|ssl|crypto|gnutls|microhttpd|archive|lzma)\.so")


@pytest.fixture
def without_curl(tmp_path):
    """Variables with which libcurl cannot be loaded."""
    (tmp_path / "libcurl.so.4").touch()
    return {"LD_LIBRARY_PATH": str(tmp_path)}


@contextlib.contextmanager
def service_that_replies(folder, reply):
    def serve():
        while True:
            with listener.accept()[0] as connection:
                if connection.recv(4096):  # the first one only looks for the service
                    return connection.sendall(reply)

    with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(folder):
        listener.bind("berth.sock")
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        yield Berth(folder)


def test_a_local_call_and_a_worker_load_none_of_them(berth):
    berth.boot_guest("a", "echo", until="ready")
    [worker] = berth.workers()
    assert not LARGE.findall(Path(f"/proc/{worker}/maps").read_text())
    berth.environment["LD_DEBUG"] = "files"
    for command in [["ls"], ["logs", "a"], ["fork", "a", "b"]]:
        result = berth.run(*command)
        assert result.returncode == 0 and b"libjansson" in result.stderr
        assert not LARGE.findall(result.stderr.decode())


def test_a_missing_library_fails_only_the_commands_that_need_it(berth, without_curl):
    berth.environment |= without_curl
    assert berth("ls", "-q") == ""
    berth.environment |= {"BERTH_URL": "https://127.0.0.1:1", "BERTH_TOKEN": "none"}
    assert "cannot load libcurl.so.4" in berth.fails("ls")


def test_the_daemon_does_not_start_without_a_library(tmp_path, without_curl):
    environment = {"BERTH_STATE": str(tmp_path / "state"), **without_curl}
    result = subprocess.run([BIN / "berthd"], env=environment, capture_output=True, timeout=60)
    assert result.returncode == 1 and b"berthd: cannot load libcurl.so.4" in result.stderr


CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n"


@pytest.mark.parametrize(
    ("reply", "is_whole"),
    [
        (CHUNKED + b"0\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab", True),
        (b"HTTP/1.1 200 OK\r\n\r\nab", True),
        (CHUNKED, False),
        (CHUNKED + b"\r\n", False),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nab", False),
        (b"HTTP/1.1 200 OK\r\n", False),
        (b"", False),
    ],
)
def test_a_local_reply_counts_only_if_it_is_whole(tmp_path, reply, is_whole):
    with service_that_replies(tmp_path, reply) as client:
        if is_whole:
            assert client("logs", "a") == "ab"
        else:
            assert "lost the connection" in client.fails("logs", "a")
