"""Revoking a token ends all that it opened, and a token can hold only so much memory."""

import base64
import contextlib
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
from harness import GUESTS, eventually
from preload import preload
from remote import Remote, reply_of
from test_archives import HEADER, piece, zstd

MIB = 1 << 20
BUDGET = 64 * MIB


@pytest.fixture(scope="module")
def remote(shared_berth):
    served = Remote(shared_berth, idle_timeout="1h")
    shared_berth.boot_guest("vm", "echo")
    return served


def peak_memory(berth):
    status = Path(f"/proc/{berth.daemon.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


def is_closed(connection):
    """Reads whatever has arrived."""
    connection.settimeout(0.5)
    try:
        while connection.recv(65536):
            pass
    except TimeoutError:
        return False
    except OSError:
        pass
    return True


def connect_as(remote, first, token, line, *headers):
    """A connection that began with one token, and has just sent a request with another."""
    connection = remote.connect()
    connection.sendall(remote.head(first, "GET /v1/images"))
    assert reply_of(connection).status == 200
    connection.sendall(remote.head(token, line, *headers))
    return connection


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("GET /v1/events", []),
        ("GET /v1/vms/vm/logs?follow=true", []),
        ("GET /v1/vms/vm/console", ["Upgrade: berth-console"]),
        ("POST /v1/vms/vm/console", ["Content-Length: 100", "Expect: 100-continue"]),
        ("PATCH /v1/vms/vm", ["Content-Length: 100", "Expect: 100-continue"]),
    ],
    ids=["events", "logs", "console", "upload", "body"],
)
def test_a_shared_connection_belongs_to_its_latest_token(remote, line, headers):
    first, second = remote.token("first"), remote.token("second")
    with connect_as(remote, first, second, line, *headers) as connection:
        assert connection.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 101", b"HTTP/1.1 100")
        remote.berth("token", "rm", "first")
        was_closed_early = is_closed(connection)
        remote.berth("token", "rm", "second")
        assert not was_closed_early and is_closed(connection)


def test_a_token_can_revoke_itself(remote):
    token = remote.token("own", "admin")
    assert remote.request(token, "DELETE", "/v1/tokens/own").status == 204
    assert remote.request(token, "GET", "/v1/vms").status == 401


def test_another_token_is_no_way_past_the_limit_of_connections(remote):
    token = remote.token("many")
    with contextlib.ExitStack() as held:
        for status in [200] * 256 + [429]:
            connection = connect_as(remote, "read-only", token, "GET /v1/images")
            assert reply_of(held.enter_context(connection)).status == status


def test_setting_the_clock_neither_expires_nor_revives_a_token(berth, tmp_path):
    step = preload("clock_step", berth.environment, tmp_path)
    remote = Remote(berth)
    hour, brief = (remote.token(ttl, "admin", "--ttl", ttl) for ttl in ("1h", "1s"))
    eventually(lambda: remote.request(brief, "GET", "/v1/vms").status == 401)
    for step[0] in (86400, -86400):
        for _ in ("this daemon", "the next"):
            assert remote.request(brief, "GET", "/v1/vms").status == 401
            listed = remote.request(hour, "GET", "/v1/tokens").json["tokens"]
            date = next(token["expires"] for token in listed if token["name"] == "1h")
            assert 0 < datetime.fromisoformat(date).timestamp() - time.time() - step[0] < 3603
            remote.restart()


@pytest.mark.parametrize("boot", [{}, {"boot_id": "earlier"}], ids=["released", "restarted"])
def test_dates_decide_for_the_tokens_of_another_boot(berth, boot):
    remote = Remote(berth)
    tokens = [remote.token(name, "admin", "--ttl", "1h") for name in ("valid", "expired")]
    stored = json.loads((berth.state / "tokens.json").read_text())
    del stored["boot_id"]
    stored["tokens"][-1]["expires"] -= 7200
    for token in stored["tokens"]:
        del token["expires_uptime_ms"]
    (berth.state / "tokens.json").write_text(json.dumps(stored | boot))
    for _ in range(2):
        remote.restart()
        statuses = [remote.request(one, "GET", "/v1/vms").status for one in ("admin", *tokens)]
        assert statuses == [200, 200, 401]


def test_small_values_do_not_multiply_a_manifest(berth):
    remote = Remote(berth)
    before = peak_memory(berth)
    archive = HEADER + zstd(piece(0, b"[" + b"{}," * (5 * MIB) + b"{}]"))
    reply = remote.request("operator", "POST", "/v1/import", archive)
    assert "too many values" in reply.json["detail"]
    assert peak_memory(berth) - before < 32 * MIB


def test_small_values_do_not_multiply_a_body(berth):
    remote = Remote(berth)
    before = peak_memory(berth)
    for value in ("{}", "[]", "0", '""'):
        body = f'{{"x":[{f"{value}," * (MIB // (len(value) + 1) - 9)}0]}}'.encode()
        for role, method in (("read-only", "GET"), ("operator", "POST")):
            assert remote.request(role, method, "/v1/vms", body).json["code"] == "too_large"
    assert peak_memory(berth) - before < 12 * MIB


def test_the_largest_command_is_parsed(remote):
    command = {"command": [""] * 4096, "env": {f"V{n}": "" for n in range(4096)}}
    remote.berth("create", "off", "--kernel", GUESTS / "echo.elf")
    reply = remote.request("operator", "POST", "/v1/vms/off/exec", command)
    assert reply.json["code"] == "wrong_state"


def padded(size):
    return b"{" + b" " * (size - 2) + b"}"


def test_bodies_past_the_budget_wait_and_are_all_served(berth):
    remote = Remote(berth, idle_timeout="1h")
    before, count = peak_memory(berth), 200

    def send(connection):
        head = remote.head("read-only", "GET /v1/images", f"Content-Length: {MIB}")
        connection.sendall(head + padded(MIB)[:-1])

    with contextlib.ExitStack() as held, ThreadPoolExecutor(count) as pool:
        connections = [held.enter_context(remote.connect()) for _ in range(count)]
        sending = [pool.submit(send, connection) for connection in connections]
        eventually(lambda: peak_memory(berth) - before > BUDGET)
        assert remote.request("read-only", "GET", "/v1/images").status == 200
        assert remote.request("operator", "GET", "/v1/images", padded(MIB)).status == 200

        def finish(connection, sent):
            sent.result()
            connection.sendall(b"}")
            return reply_of(connection).status

        assert list(pool.map(finish, connections, sending)) == [200] * count
    buffers_of_a_connection = 384 << 10
    assert peak_memory(berth) - before < BUDGET + 16 * MIB + count * buffers_of_a_connection


def test_a_request_that_waits_too_long_for_memory_is_refused(berth):
    remote = Remote(berth, idle_timeout="2s")
    berth.boot_guest("vm", "echo")
    # A wait holds the memory of its body until it ends.
    head = remote.head("operator", "GET /v1/vms/vm/wait?for=stopped", f"Content-Length: {MIB}")
    with contextlib.ExitStack() as held:

        def export_after_more_waits():
            for _ in range(8):
                with contextlib.suppress(OSError):  # on a busy host, it may be dropped as idle
                    held.enter_context(remote.connect()).sendall(head + padded(MIB))
            reply = remote.request("operator", "GET", "/v1/vms/vm/export")
            return reply.status != 200 and reply.json["code"]

        assert eventually(export_after_more_waits) == "too_many_requests"
        assert remote.request("admin", "GET", "/v1/vms/vm/export").status == 200


def test_slow_readers_share_a_large_document(berth):
    remote = Remote(berth)
    berth("create", "vm", "--kernel", GUESTS / "echo.elf")
    labels = {f"label{n}": "\x01" * 4096 for n in range(256)}  # 6 MiB as JSON
    for start in range(0, 256, 32):
        part = dict(list(labels.items())[start : start + 32])
        berth.call("PATCH", "/v1/vms/vm", {"labels": part})
    before = peak_memory(berth)
    with contextlib.ExitStack() as held:
        connections = [held.enter_context(remote.connect()) for _ in range(12)]
        for connection in connections:
            connection.sendall(remote.head("read-only", "GET /v1/vms/vm"))
        for connection in connections[1:]:
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert reply_of(connections[0]).json["labels"] == labels
    assert peak_memory(berth) - before < 24 * MIB


def test_a_long_list_of_snapshots_is_whole(remote):
    remote.berth("create", "many", "--kernel", GUESTS / "echo.elf")
    names = [f"s{number}" for number in range(70)]
    for name in names:
        remote.berth.call("POST", "/v1/vms/many/snapshots", {"name": name})
    listed = remote.request("read-only", "GET", "/v1/vms/many/snapshots").json["snapshots"]
    assert [snapshot["name"] for snapshot in listed] == names


@pytest.fixture(scope="module")
def guest(remote, busybox):
    remote.berth.boot("guest", *busybox.flags, "--memory", "192M", "--network", "none")
    return lambda script: remote.berth("exec", "guest", "--", "sh", "-c", script)


@pytest.mark.parametrize("way", ["stream", "call"])
def test_revoking_a_token_kills_its_commands(remote, guest, way):
    token, command = remote.token(way), ["sleep", "7654"]
    with contextlib.ExitStack() as held:
        if way == "stream":
            client = remote.client(token)
            held.enter_context(client.popen("exec", "guest", "--", *command, stdin=subprocess.PIPE))
        else:
            body = json.dumps({"command": command}).encode()
            head = remote.head(token, "POST /v1/vms/guest/exec", f"Content-Length: {len(body)}")
            held.enter_context(remote.connect()).sendall(head + body)
        eventually(lambda: "7654" in guest("ps"))
        remote.berth("token", "rm", way)
        eventually(lambda: "7654" not in guest("ps"))


def test_a_long_output_is_encoded_as_a_short_one_is(remote, guest):
    data = ('€"\\\x01😀é\n' * 20000).encode() + b"\xff\x80\x80\x80\x80" * 6000 + b"\xe2\x82"
    remote.berth.call("PUT", "/v1/vms/guest/files?path=/tmp/data", data)
    command = {"command": ["sh", "-c", "cat /tmp/data; echo short >&2; exit 3"]}
    text = remote.request("operator", "POST", "/v1/vms/guest/exec", command).json
    assert text["stdout"] == data[:-30002].decode() + "\ufffd" * 30002
    assert (text["stderr"], text["exit_code"], text["truncated"]) == ("short\n", 3, False)
    command["encoding"] = "base64"
    coded = remote.request("operator", "POST", "/v1/vms/guest/exec", command).json
    assert base64.b64decode(coded["stdout"], validate=True) == data


def test_an_output_is_not_multiplied(berth, busybox):
    remote = Remote(berth)
    berth.boot("vm", *busybox.flags, "--memory", "192M", "--network", "none")
    before = peak_memory(berth)
    line = "x" * 1023 + "\n"
    script = f"yes {line.strip()} | head -c {MIB} >/tmp/x; for _ in $(seq 17); do cat /tmp/x; done"
    command = {"command": ["sh", "-c", script]}
    outcome = remote.request("operator", "POST", "/v1/vms/vm/exec", command).json
    assert outcome["truncated"] and outcome["stdout"] == line * (16 * MIB // len(line))
    assert peak_memory(berth) - before < 32 * MIB
