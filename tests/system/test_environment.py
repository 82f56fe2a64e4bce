"""A job's variables reach neither a daemon that it starts, nor workers, nor helpers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BIN, Berth

RUNNERS = Path(__file__).parents[2] / "packaging/runners"
SECRETS = dict.fromkeys(
    ["CUSTOM_ENV_DEPLOY", "ACTIONS_RUNNER_INPUT_JITCONFIG", "BERTH_TOKEN", "PATHS"], "hunter2"
)
FOR_WORKERS = {"BERTH_CONFINEMENT": "on", "VK_LOADER_DEBUG": "ü=1", "LD_LIBRARY_PATH": "/none"}
PROXIES = dict.fromkeys(["https_proxy", "HTTPS_PROXY"], "http://127.0.0.1:1")


def variables_of(pid):
    pairs = Path(f"/proc/{pid}/environ").read_text().rstrip("\0").split("\0")
    return dict(pair.split("=", 1) for pair in pairs)


@pytest.fixture
def job(tmp_path):
    """A Berth with no daemon yet."""
    berth = Berth(tmp_path / "state")
    berth.environment |= SECRETS | FOR_WORKERS | PROXIES | {"TMPDIR": str(tmp_path)}
    yield berth
    berth.close()


def among(variables, job):
    """Those of the variables that this test has set."""
    names = {*SECRETS, *FOR_WORKERS, *PROXIES, "TMPDIR"}
    assert variables["BERTH_STATE"] == str(job.state)
    return {name: value for name, value in variables.items() if name in names}


def test_a_daemon_that_a_command_starts(job):
    job("ls")
    assert among(variables_of(job.call("GET", "/v1/host")["pid"]), job) == FOR_WORKERS | PROXIES


def test_a_worker_of_a_daemon_that_has_secrets(job):
    job.state.mkdir()
    job.start_daemon()
    job.boot_guest("vm", "echo")
    assert among(variables_of(job.show("vm")["worker"]["pid"]), job) == FOR_WORKERS


def test_a_recipe_of_a_daemon_that_has_secrets(job, tmp_path):
    recipes = tmp_path / "share/berth/recipes"
    recipes.mkdir(parents=True)
    (recipes / "spy").write_text(f"#!/bin/sh\nenv >'{tmp_path}/seen'\nexit 1\n")
    (recipes / "spy").chmod(0o755)
    (tmp_path / "bin").mkdir()
    job.wrapper = ["sh", "-c", 'exec "$0"', shutil.copy(BIN / "berthd", tmp_path / "bin")]
    job.state.mkdir()
    job.start_daemon()
    reply = job.request("POST", "/v1/images", {"name": "spy", "recipe": "spy"})
    assert reply.json["code"] == "recipe_failed"
    seen = dict(line.split("=", 1) for line in (tmp_path / "seen").read_text().splitlines())
    assert among(seen, job) == FOR_WORKERS | PROXIES | {"TMPDIR": str(tmp_path)}


def test_the_gitlab_driver_gives_berth_nothing_of_the_job(tmp_path):
    (tmp_path / "berth").write_text(f"#!/bin/sh\nenv >>'{tmp_path}/seen'\necho chosen\n")
    (tmp_path / "berth").chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "JOB_RESPONSE_FILE": "response.json",
        "TMPDIR": str(tmp_path),
        "CUSTOM_ENV_CI_JOB_IMAGE": "chosen",
        "CUSTOM_ENV_DEPLOY": "hunter2\nCUSTOM_ENV_X=$(exit 1) *",
    }
    subprocess.run([RUNNERS / "gitlab-executor", "prepare", "other"], env=variables, check=True)
    seen = (tmp_path / "seen").read_text()
    assert "JOB_RESPONSE_FILE" in seen
    assert not any(word in seen for word in ("CUSTOM_ENV_", "hunter2", "TMPDIR"))
