"""HTTPS, tokens, roles and limits, on the loopback."""

import contextlib
import json
import os
import re
import socket
import subprocess
from pathlib import Path

import contract
import pytest
import windows_host
from harness import BIN, GUESTS, eventually
from remote import Remote, configure, reply_of

KERNEL = str(GUESTS / "echo.elf")


@pytest.fixture(scope="module")
def remote(shared_berth):
    served = Remote(shared_berth, idle_timeout="1h")  # Wine takes a minute for 256 connections
    shared_berth.boot_guest("vm", "echo")
    assert served.request("operator", "PUT", "/v1/images/blank", bytes(1 << 20)).status == 201
    return served


def calls():
    for method, path in contract.operations():
        yield method, re.sub(r"\{\w+\}", "absent", path)


def test_no_route_answers_without_a_good_token(remote):
    good = remote.tokens["admin"]
    for method, path in calls():
        assert remote.request(None, method, path).status == 401, path
    for token in ("x", good[:-1], good + "0", good.upper(), good * 9):
        reply = remote.request(token, "GET", "/v1/vms")
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Bearer realm="berth"')


def test_each_request_of_a_connection_needs_the_token(remote):
    with remote.connect() as connection:
        connection.sendall(remote.head("admin", "GET /v1/vms"))
        assert reply_of(connection).status == 200
        connection.sendall(b"GET /v1/vms HTTP/1.1\r\nHost: berth\r\n\r\n")
        assert reply_of(connection).status == 401
        assert connection.recv(1) == b""


def test_plain_http_gets_nothing(remote):
    with socket.create_connection(remote.address) as plain:
        plain.sendall(remote.head("admin", "GET /v1/vms"))
        with contextlib.suppress(ConnectionResetError):
            assert b"HTTP" not in plain.recv(100)


def test_a_read_only_token_changes_nothing_and_reaches_into_no_guest(remote):
    for method, path in calls():
        if method != "GET" or re.search("/(console|exec|files|export|tokens)$", path):
            assert remote.request("read-only", method, path).status == 403, (method, path)
    for path in ("/v1/vms/vm", "/v1/vms/vm/logs", "/v1/images", "/metrics"):
        assert remote.request("read-only", "GET", path).status == 200


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": KERNEL},
        {"initrd": KERNEL},
        {"image": "DISK"},
        {"allow_backing": str(GUESTS)},
        {"disks": [{"file": "DISK", "readonly": True}]},
        {"shares": [{"folder": str(GUESTS), "mount_point": "/mnt"}]},
        {"publish": [{"guest_port": 22}]},
        {"allow_host": [22]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_only_an_admin_names_host_paths_and_ports(remote, settings, tmp_path):
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    settings = json.loads(json.dumps(settings).replace("DISK", str(tmp_path / "disk")))
    definition = {"name": "new", "image": "blank", **settings}
    for reply in (
        remote.request("operator", "POST", "/v1/vms", definition),
        remote.request("operator", "PATCH", "/v1/vms/vm", settings),
    ):
        assert reply.status == 403 and next(iter(settings)) in reply.json["detail"]
    assert remote.request("admin", "POST", "/v1/vms", definition).status == 201
    assert remote.request("operator", "DELETE", "/v1/vms/new").status == 204


def test_an_operator_manages_no_tokens_and_fetches_nothing(remote):
    for path, body in [
        ("/v1/tokens", {"name": "mine", "role": "admin"}),
        ("/v1/images", {"name": "copy", "file": KERNEL}),
        ("/v1/images", {"name": "copy", "url": remote.url}),
        ("/v1/host/save", {}),
        ("/v1/host/bundle", {}),
    ]:
        assert remote.request("operator", "POST", path, body).status == 403


def test_tokens_are_stored_hashed_and_outlast_the_daemon(berth):
    remote = Remote(berth)
    brief = remote.token("brief", "admin", "--ttl", "1s")
    assert "exists" in berth.fails("token", "create", "admin")
    configure(berth, listen=remote.url.removeprefix("https://"))
    assert remote.client()("ls", "-q") == ""
    assert berth("token", "ls", "-q").split() == [*remote.tokens, "brief"]
    eventually(lambda: "expired" in remote.request(brief, "GET", "/v1/vms").body.decode())
    stored = b"".join(path.read_bytes() for path in berth.state.iterdir() if path.is_file())
    assert not any(token[-64:].encode() in stored for token in remote.tokens.values())


def test_revoking_a_token_ends_its_streams(remote):
    token = remote.token("leaver")
    with remote.connect() as connection:
        connection.sendall(remote.head(token, "GET /v1/events"))
        assert connection.recv(12) == b"HTTP/1.1 200"
        remote.berth("token", "rm", "leaver")
        with contextlib.suppress(OSError):
            while connection.recv(4096):
                pass
        connection.setblocking(False)
        assert socket.socket.recv(connection, 1) == b""
    assert "revoked" in remote.client(token).fails("ls")


@pytest.mark.parametrize("command", [("ls",), ("console", "vm")], ids=["call", "tunnel"])
def test_the_client_judges_the_certificate(remote, command):
    remote.client()(*command)
    remote.client(BERTH_CA=str(remote.certificate))(*command)
    wrong = "sha256//" + "A" * 43 + "="
    assert "does not match the pin" in remote.client(BERTH_CA=wrong).fails(*command)
    assert "not trusted" in remote.client(BERTH_CA="").fails(*command)
    assert "BERTH_TOKEN" in remote.client(BERTH_TOKEN="").fails(*command)


def test_the_operators_own_certificate(berth, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make.split(), *names, "-keyout", key, "-out", certificate], check=True)
    remote = Remote(berth, tls_certificate=certificate, tls_key=key)
    berth.boot_guest("vm", "echo")
    by_name = remote.url.replace("127.0.0.1", "localhost")
    for command in [("ls",), ("console", "vm")]:
        remote.client(BERTH_CA=str(certificate), BERTH_URL=by_name)(*command)
        assert "not trusted" in remote.client(BERTH_CA=str(certificate)).fails(*command)
    berth.stop_daemon()
    wrong = [BIN / "berthd", "--tls-key", certificate]
    result = subprocess.run(wrong, env=berth.environment, capture_output=True, text=True)
    assert result.returncode == 1 and "tls_key" in result.stderr


def test_the_console_goes_both_ways(remote):
    remote.client()("console", "vm", input=b"over tls\n")
    remote.berth.wait_for("vm", "over tls")


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def test_an_upload_arrives_whole_in_constant_memory(remote, tmp_path):
    disk = tmp_path / "disk"
    disk.write_bytes(os.urandom(1 << 20) * 32 + bytes(64 << 20) + os.urandom(512))
    before = peak_memory(remote.berth.daemon.pid)
    image = json.loads(remote.client()("image", "import", disk, "large", "--json"))
    assert peak_memory(remote.berth.daemon.pid) - before < 16 << 20
    assert (remote.berth.state / "images/large/disk").read_bytes() == disk.read_bytes()
    assert image["used"] < 48 << 20
    assert "exists" in remote.client().fails("image", "import", disk, "large")
    remote.client()("image", "rm", "large")


def test_an_upload_follows_no_backing_file_and_a_cut_one_leaves_nothing(remote, tmp_path):
    overlay = tmp_path / "overlay"
    create = ["qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", KERNEL, overlay]
    subprocess.run(create, check=True)
    reply = remote.request("operator", "PUT", "/v1/images/sly", overlay.read_bytes())
    assert reply.json["code"] == "backing_not_allowed"
    scratch = remote.berth.state / "scratch"
    with remote.connect() as connection:
        connection.sendall(remote.head("operator", "PUT /v1/images/cut", "Content-Length: 99999"))
        connection.sendall(bytes(512))
        eventually(lambda: list(scratch.iterdir()))
    eventually(lambda: not list(scratch.iterdir()))
    assert remote.berth("image", "ls", "-q").split() == ["blank"]


@pytest.mark.parametrize(
    ("line", "header", "status"),
    [
        ("POST /v1/vms", "Content-Length: 2000000", 413),
        ("PUT /v1/images/huge", f"Content-Length: {1 << 41}", 413),
        ("PUT /v1/images/blank", f"Content-Length: {1 << 30}", 409),
        ("GET /v1/vms", "X-Padding: " + "x" * 40000, 431),
    ],
    ids=["body", "upload", "taken", "headers"],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_refusals_come_before_the_body(remote, line, header, status, is_first):
    with remote.connect() as connection:
        if not is_first:
            connection.sendall(remote.head("operator", "GET /v1/vms"))
            assert reply_of(connection).status == 200
        connection.sendall(remote.head("operator", line, header))
        assert reply_of(connection).json["status"] == status


def test_json_may_not_nest_deeply(remote):
    reply = remote.request("operator", "POST", "/v1/vms", b'{"a":' * 17 + b"1" + b"}" * 17)
    assert "16 levels" in reply.json["detail"]
    labels = {"labels": {"brackets": '\\"' + "[{" * 50}}
    assert remote.request("operator", "PATCH", "/v1/vms/vm", labels).status == 200


def test_silent_strangers_and_a_greedy_token_starve_nobody(remote):
    files = Path(f"/proc/{remote.berth.daemon.pid}/fd")
    before = len(list(files.iterdir()))
    greedy = remote.token("greedy")
    with contextlib.ExitStack() as held:
        for status in [200] * 256 + [429]:
            connection = held.enter_context(remote.connect())
            connection.sendall(remote.head(greedy, "GET /v1/images"))
            assert reply_of(connection).status == status
        for _ in range(600):
            held.enter_context(socket.create_connection(remote.address)).sendall(b"\x16")
        assert remote.client()("ls", "-q") == "vm\n"
    eventually(lambda: len(list(files.iterdir())) <= before)


def test_idle_clients_are_dropped_and_waiting_ones_are_not(berth):
    remote = Remote(berth, idle_timeout="2s")
    berth.boot_guest("vm", "echo")
    with contextlib.ExitStack() as held:
        connections = []
        for request in [
            remote.head("operator", "GET /v1/vms/vm/wait?for=stopped"),
            remote.head("operator", "GET /v1/events"),
            remote.head("operator", "GET /v1/vms/vm/console", "Upgrade: berth-console"),
            remote.head("operator", "GET /v1/vms")[:-2],
            remote.head("operator", "POST /v1/vms", "Content-Length: 9"),
            remote.head("operator", "GET /v1/vms"),
        ]:
            connections.append(held.enter_context(remote.connect()))
            connections[-1].sendall(request)
        waiting, following, console, slow, stalled, answered = connections
        assert b" 101 " in console.recv(1000)
        assert reply_of(slow).status == 408
        assert stalled.recv(1) == b""
        assert reply_of(answered).status == 200 and answered.recv(1) == b""
        console.sendall(b"still here")
        berth.wait_for("vm", "still here")
        berth("kill", "vm")
        assert reply_of(waiting).json["state"] == "stopped"
        assert any(b'"stopped"' in line for line in held.enter_context(following.makefile("rb")))


def test_changes_are_logged_with_who_made_them(remote):
    remote.client()("set", "vm", "--label", "password=hunter2")
    remote.client("read-only").fails("kill", "vm")
    remote.client()("show", "vm")
    remote.berth("set", "vm", "--label", "password")
    log = (remote.berth.state / "changes.log").read_text()
    lines = [json.loads(line) for line in log.splitlines()[-3:]]
    assert [(line["by"], line.get("from"), line["path"], line["status"]) for line in lines] == [
        ("operator", "127.0.0.1", "/v1/vms/vm", 200),
        ("read-only", "127.0.0.1", "/v1/vms/vm/kill", 403),
        ("(local)", "127.0.0.1" if windows_host.ENGINE else None, "/v1/vms/vm", 200),
    ]
    assert lines[0]["fields"] == ["labels"] and "hunter2" not in log
