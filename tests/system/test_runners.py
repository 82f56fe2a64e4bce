"""The CI scripts with real VMs. The tests stand in for GitLab Runner and for GitHub."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from harness import BIN, PATIENCE

RUNNERS = Path(__file__).parents[2] / "packaging/runners"
SMALL = ["--memory", "256M", "--network", "none"]


@pytest.fixture(scope="module")
def service(shared_berth):
    shared_berth("image", "build", "busybox")
    return shared_berth


def call(service, script, *arguments, **variables):
    environment = {**service.environment, "PATH": f"{BIN}:{os.environ['PATH']}", **variables}
    return subprocess.run(
        [RUNNERS / script, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@pytest.fixture
def stage(service, tmp_path):
    variables = {
        "JOB_RESPONSE_FILE": str(tmp_path / "response.json"),
        "BUILD_EXIT_CODE_FILE": str(tmp_path / "code"),
        "BUILD_FAILURE_EXIT_CODE": "11",
        "SYSTEM_FAILURE_EXIT_CODE": "22",
    }
    return lambda *words, **more: call(service, "gitlab-executor", *words, **variables, **more)


def test_a_gitlab_job(service, stage, tmp_path):
    def run(script):
        (tmp_path / "script").write_text(script)
        return stage("run", tmp_path / "script", "step_script")

    assert stage("prepare", "busybox", *SMALL).returncode == 0
    assert run("cat\necho carried >/over\n").returncode == 0
    result = run("cat /over; exit 125")
    assert (result.returncode, result.stdout) == (11, "carried\n")
    assert (tmp_path / "code").read_text() == "125\n"
    service("kill", service("ls", "-q").strip())
    assert run("true").returncode == 22
    for _ in range(2):
        assert stage("cleanup").returncode == 0
    assert service("ls", "-q") == ""


def test_a_gitlab_job_cannot_name_a_file_as_its_image(service, stage, tmp_path):
    (tmp_path / "private").write_bytes(bytes(1 << 20))
    for image in (str(tmp_path / "private"), f"busybox\n{tmp_path}/private", "absent"):
        result = stage("prepare", "busybox", CUSTOM_ENV_CI_JOB_IMAGE=image)
        assert result.returncode == 11 and "one of: busybox" in result.stderr
    assert service("ls", "-q") == ""


class GitHub(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.command, self.path, json.loads(body or "null")))
        is_known = self.headers["Authorization"] == "Bearer secret"
        self.send_response(201 if is_known else 401)
        self.end_headers()
        granted = {"runner": {"id": 23}, "encoded_jit_config": "c2V0dGluZ3M="}
        self.wfile.write(json.dumps(granted if is_known else {"message": "Bad token"}).encode())

    do_POST = do_DELETE = answer


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_github_job(service, github, tmp_path):
    (tmp_path / "run.sh").write_text("#!/bin/sh\nenv; exit 4\n")
    (tmp_path / "run.sh").chmod(0o755)
    flags = [*SMALL, "--user", "0", "--share", f"{tmp_path}:/runner:ro", "--dir", "/runner"]

    def run(token):
        variables = {"GITHUB_TOKEN": token, "RUNNER_LABELS": 'a,b "c"', "no_proxy": "*"}
        variables["GITHUB_API_URL"] = f"http://127.0.0.1:{github.server_port}"
        return call(service, "github-runner", "repos/o/r", "busybox", *flags, **variables)

    result = run("secret")
    assert result.returncode == 4, result.stderr
    assert "ACTIONS_RUNNER_INPUT_JITCONFIG=c2V0dGluZ3M=\n" in result.stdout
    assert "secret" not in result.stdout
    registration, removal = github.calls
    assert registration[:2] == ("POST", "/repos/o/r/actions/runners/generate-jitconfig")
    assert (registration[2]["labels"], registration[2]["runner_group_id"]) == (["a", 'b "c"'], 1)
    assert removal == ("DELETE", "/repos/o/r/actions/runners/23", None)
    assert "Bad token" in run("wrong").stderr
    assert service("ls", "-q") == ""
