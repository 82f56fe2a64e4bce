"""The CI scripts with real VMs. The tests stand in for GitLab Runner and for GitHub."""

import contextlib
import json
import os
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from containers import add_file, debian_root
from harness import BIN, PATIENCE
from registry import Registry, make_image

RUNNERS = Path(__file__).parents[2] / "packaging/runners"
SMALL = ["--memory", "256M", "--network", "none"]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"))) as served:
        yield served


@pytest.fixture(scope="module")
def service(tiny, registry):
    registry.stand_in_for_hub(tiny)
    return tiny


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


@pytest.fixture
def run(stage, tmp_path):
    def run(script, name="build_script"):
        (tmp_path / "script").write_text(script)
        return stage("run", tmp_path / "script", name)

    return run


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_gitlab_job(service, stage, run, tmp_path):
    prepared = stage("prepare", "tiny", *SMALL)
    assert prepared.returncode == 0 and "has no git." in prepared.stderr
    succeeded(run("cat\necho carried >/over\n", "get_sources"))
    result = run("cat /over; exit 125")
    assert (result.returncode, result.stdout) == (11, "carried\n")
    assert (tmp_path / "code").read_text() == "125\n"
    service("kill", service("ls", "-q").strip())
    assert run("true").returncode == 22

    # The runner prepares again after a system failure. That VM is a fresh one, from the cache.
    succeeded(stage("prepare", "tiny", *SMALL))
    record = json.loads(
        (service.state / "vms" / service("ls", "-q").strip() / "vm.json").read_text()
    )
    assert record["warm"]
    succeeded(run("! test -e /over"))
    for _ in range(2):
        succeeded(stage("cleanup"))
    assert service("ls", "-q") == ""


def test_a_gitlab_job_in_a_container_image_with_a_helper(
    service, registry, stage, run, root_tarball, tmp_path
):
    with tarfile.open(tmp_path / "top.tar", "w") as tar:
        add_file(tar, "version", b"first\n", mode=0o644)
    layers = [root_tarball, tmp_path / "top.tar"]
    image = make_image(
        tmp_path / "oci", layers, user="builder", env=["OF=app"], entrypoint=["false"]
    )
    registry.push(image, "team/app:latest")
    words = ["prepare", "tiny", "--allow", "team/*", *SMALL]
    helper = ["--helper", "tiny", *SMALL, "--volume", "gitlab-cache:/cache"]
    succeeded(stage(*words, *helper, CUSTOM_ENV_CI_JOB_IMAGE="team/app"))

    succeeded(
        run("! test -e /version && mkdir /builds/p && echo code >/builds/p/source", "get_sources")
    )
    script = "cd /builds/p && cat source /version >built && echo $OF $(id -un) >>source"
    succeeded(run(script))
    succeeded(run("cp /builds/p/built /cache", "archive_cache"))
    assert succeeded(run("cat /builds/p/source /cache/built", "upload_artifacts_on_success")) == (
        "code\napp builder\ncode\nfirst\n"
    )
    succeeded(stage("cleanup"))
    assert (service("ls", "-q"), service("volume", "ls", "-q")) == ("", "gitlab-cache\n")

    # The image is stored now, but neither its name nor its reference is open to other runners.
    [name] = set(service("image", "ls", "-q").split()) - {"tiny"}
    for closed, flags in ((name, []), (name, ["--allow", "*"]), ("team/app:latest", [])):
        result = stage("prepare", "tiny", *flags, CUSTOM_ENV_CI_JOB_IMAGE=closed)
        assert result.returncode == 11 and "must be tiny" in result.stderr

    # A tag that has moved is followed.
    registry.push(make_image(tmp_path / "next", [root_tarball], user="builder"), "team/app:latest")
    succeeded(stage(*words, CUSTOM_ENV_CI_JOB_IMAGE="team/app"))
    succeeded(run("! test -e /version && mkdir /builds/p /cache/p"))
    succeeded(stage("cleanup"))


def test_a_gitlab_job_reaches_its_services_by_name(
    service, registry, stage, run, root_tarball, tmp_path
):
    server = "env >/tmp/index.html; sleep 1; httpd -f -h /tmp"
    image = make_image(tmp_path / "oci", [root_tarball], entrypoint=["sh", "-c"], command=[server])
    registry.push(image, "team/web:1")
    services = [
        {"name": "team/web:1", "alias": "one,two", "entrypoint": None, "command": None},
        {"name": "tiny", "alias": "", "entrypoint": ["nc", "-llp7"], "command": ["-eecho", "a b"]},
        {"name": "tiny", "alias": "gone", "entrypoint": None, "command": ["echo", "last words"]},
    ]
    own = [{"key": "OWN", "value": "${PUBLIC}-$SECRET"}, {"key": "RAW", "value": "$A", "raw": True}]
    listed = [{"key": "PUBLIC", "public": True}, {"key": "SECRET", "public": False}]
    response = {"variables": listed, "services": [{"variables": own}, {}, {}]}
    (tmp_path / "response.json").write_text(json.dumps(response))
    job = {"CI_JOB_SERVICES": json.dumps(services), "PUBLIC": "a 'b", "SECRET": "hidden"}
    job = {f"CUSTOM_ENV_{name}": value for name, value in (job | {"LINES": "a\nLEAK"}).items()}

    refused = stage("prepare", "tiny", *SMALL, **job)
    assert refused.returncode == 11 and "A service's image must be" in refused.stderr
    prepared = stage("prepare", "tiny", "--allow", "team/*", *SMALL, LEAK="host's", **job)
    assert prepared.returncode == 0 and prepared.stderr.count("listens on no port") == 1
    assert "last words" in prepared.stderr
    pages = {succeeded(run(f"wget -qO- {host}")) for host in ("two", "team-web", "team__web")}
    (page,) = pages
    assert {"PUBLIC=a 'b", "OWN=a 'b-", "RAW=$A"} <= set(page.splitlines())
    assert "hidden" not in page and "LEAK" not in page
    assert succeeded(run("nc tiny 7; ping -qc1 build >/dev/null")) == "a b\n"
    succeeded(stage("cleanup"))
    assert service("ls", "-q") + service("network", "ls", "-q") == ""


POSTGRES = """PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
echo "$POSTGRES_PASSWORD" | initdb --no-sync --auth=scram-sha-256 --pwfile=/dev/stdin /tmp/data
echo 'host all all all scram-sha-256' >>/tmp/data/pg_hba.conf
exec postgres -D /tmp/data -h '*' -k /tmp"""


@pytest.mark.skipif(
    not os.environ.get("BERTH_LONG_TESTS"), reason="set BERTH_LONG_TESTS=1 to install PostgreSQL"
)
def test_a_gitlab_job_uses_postgresql_by_name(registry, stage, run, tmp_path):
    root, command = debian_root("postgresql"), ["sh", "-ec", POSTGRES]
    image = make_image(tmp_path / "oci", [root], command=command, user="postgres")
    registry.push(image, "library/postgres:17")
    job = {
        "CUSTOM_ENV_CI_JOB_SERVICES": json.dumps([{"name": "postgres:17", "alias": "db"}]),
        "CUSTOM_ENV_POSTGRES_PASSWORD": "secret",
    }
    succeeded(stage("prepare", "postgres:17", "--memory", "512M", "--network", "none", **job))
    for host in "db", "postgres":
        assert succeeded(run(f"PGPASSWORD=secret psql -h {host} -Atc 'select 6 * 7'")) == "42\n"
    assert run("PGPASSWORD=wrong psql -h db -l").returncode == 11
    succeeded(stage("cleanup"))


@pytest.fixture
def choose(stage, tmp_path):
    """Asks only the driver's policy: this `berth` has two images, and notes what it is to pull or
    create instead of doing it."""
    (tmp_path / "berth").write_text(f"""#!/bin/sh
        env >{tmp_path}/environment
        case "$*" in
        "image ls"*) printf 'ci\\nother\\n' ;;
        "image pull"* | create*) for last; do :; done; echo "$last" >{tmp_path}/chosen; exit 1 ;;
        esac""")
    (tmp_path / "berth").chmod(0o755)

    def choose(image, *patterns, **variables):
        chosen = tmp_path / "chosen"
        chosen.unlink(missing_ok=True)
        flags = [word for pattern in patterns for word in ("--allow", pattern)]
        variables |= {"CUSTOM_ENV_CI_JOB_IMAGE": image, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        result = stage("prepare", "ci", *flags, **variables)
        if chosen.exists():
            return chosen.read_text().strip()
        assert result.returncode == 11 and "must be ci, or" in result.stderr, result.stderr
        return None

    return choose


@pytest.mark.parametrize(
    ("image", "patterns", "chosen"),
    [
        ("", [], "ci"),
        ("other", [], "other"),
        ("python:3.13", [], None),
        ("absent", [], None),
        ("ci", ["python:*"], "ci"),
        ("other", ["python:*"], None),
        ("other", ["python:*", "other"], "other"),
        ("python:3.13", ["python:*"], "python:3.13"),
        ("python", ["python:*"], "python:latest"),
        ("python:5000/app:1", ["python:*"], None),
        ("mypython:3", ["python:*"], None),
        ("python:3.13-slim", ["python:3.13"], None),
        ("python:3x13", ["python:3.13"], None),
        ("a.test:5000/b/c", ["a.test:5000/*"], None),
        ("a.test:5000/b/c", ["a.test:5000/**"], "a.test:5000/b/c:latest"),
        ("a.test/b/../c:1", ["a.test/b/**"], None),
    ],
)
def test_the_owner_decides_which_images_a_gitlab_job_may_name(choose, image, patterns, chosen):
    assert choose(image, *patterns) == chosen


def test_a_gitlab_job_cannot_name_a_file_a_url_or_a_flag_as_its_image(choose, tmp_path):
    for image in (
        str(tmp_path),
        "./a",
        "a/../../b",
        "ci\n/a",
        "-v",
        "file:///a",
        "a b",
        "$(a)",
        "*",
    ):
        assert choose(image, "**") is None, image


def test_the_variables_of_a_gitlab_job_do_not_reach_berth(choose, tmp_path):
    choose("", **{"CUSTOM_ENV_A": "secret", "CUSTOM_ENV_b.c-d": "two\nsecret", "OWN": "kept"})
    seen = (tmp_path / "environment").read_text()
    assert "OWN=kept" in seen and "secret" not in seen and "TMPDIR=" not in seen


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

    def run(token, **variables):
        variables |= {"GITHUB_TOKEN": token, "no_proxy": "127.0.0.1"}
        variables["GITHUB_API_URL"] = f"http://127.0.0.1:{github.server_port}"
        return call(service, "github-runner", "repos/o/r", "tiny", *flags, **variables)

    result = run("secret", RUNNER_LABELS='a,b "c"')
    assert result.returncode == 4, result.stderr
    assert "ACTIONS_RUNNER_INPUT_JITCONFIG=c2V0dGluZ3M=\n" in result.stdout
    assert "secret" not in result.stdout
    registration, removal = github.calls
    assert registration[:2] == ("POST", "/repos/o/r/actions/runners/generate-jitconfig")
    assert (registration[2]["labels"], registration[2]["runner_group_id"]) == (["a", 'b "c"'], 1)
    assert removal == ("DELETE", "/repos/o/r/actions/runners/23", None)
    assert "Bad token" in run("wrong").stderr
    assert github.calls[-1][2]["labels"] == ["self-hosted", "linux", "x64", "berth"]
    assert service("ls", "-q") == ""
