"""CI with an operator's token: files are copied in and out, and caches kept in volumes."""

import contextlib
import json
import subprocess

import pytest
from remote import Remote

SMALL = ["--memory", "256M", "--network", "none"]


@pytest.fixture(scope="module")
def remote(tiny):
    return Remote(tiny)


@pytest.fixture(scope="module")
def client(remote):
    return remote.client("operator")


def job(script, *flags):
    return ["run", "tiny", *SMALL, *flags, "--", "sh", "-ec", script]


def test_a_job_gets_its_files_and_gives_its_artifacts(client, tmp_path):
    (tmp_path / "my project/sub").mkdir(parents=True, mode=0o700)
    (tmp_path / "my project/sub/é.txt").write_text("source\n")
    (tmp_path / "token").write_text("secret\n")
    (tmp_path / "token").chmod(0o600)
    flags = [
        *("--user", "builder", "--dir", "/work/src"),
        *("--copy-in", "my project:."),
        *("--copy-in", "token:/new/parents/renamed"),
        *("--copy-in", "token:/etc/"),
        *("--copy-out", "dist:results/of/job"),
        *("--copy-out", "/work/src/dist/.:flat"),
        *("--copy-out", "sub/é.txt:flat"),
    ]
    script = """mkdir dist; cat sub/é.txt /new/parents/renamed /etc/token >dist/built
        echo more >>sub/é.txt; stat -c %U /etc /etc/passwd"""
    assert client(*job(script, *flags), cwd=tmp_path) == "root\nroot\n"
    for built in ("results/of/job/dist/built", "flat/built"):
        assert (tmp_path / built).read_text() == "source\nsecret\nsecret\n"
    assert (tmp_path / "flat/é.txt").read_text() == "source\nmore\n"
    assert (tmp_path / "my project/sub/é.txt").read_text() == "source\n"
    assert client("ls", "-q") == ""


@pytest.mark.parametrize(("own", "status"), [(3, 3), (0, 125)])
def test_a_missing_artifact_is_named_and_costs_no_other(client, tmp_path, own, status):
    copies = ["--copy-out", "/absent:.", "--copy-out", "/report:."]
    result = client.run(*job(f"echo red >/report; exit {own}", *copies), cwd=tmp_path)
    assert result.returncode == status and b"/absent" in result.stderr, result.stderr
    assert (tmp_path / "report").read_text() == "red\n"
    assert client("ls", "-q") == ""


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--copy-in", "absent:/src"], "absent"),
        (["--copy-in", "file"], "two paths"),
        (["--copy-in", "file:src"], "must be absolute"),
        (["--copy-out", "~/dist:.", "--dir", "/src"], "must be absolute"),
        (["--copy-out", "/dist:file/out"], "file/out"),
        (["--copy-out", "/a/report:out", "--copy-out", "/b/report:./out/"], "both be"),
        (["--copy-out", "/dist:.", "--detach"], "berth cp"),
    ],
)
def test_a_copy_that_cannot_work_is_refused_before_the_job(client, tmp_path, flags, complaint):
    (tmp_path / "file").touch()
    assert complaint in client.fails("run", "no-such-image", *flags, "--", "true", cwd=tmp_path)


def volumes(client):
    return {one["name"]: one for one in json.loads(client("volume", "ls", "--json"))}


def test_jobs_share_a_volume_at_once_and_it_outlasts_them(remote, client):
    """Both race to make the same files, and each file has one winner."""
    script = """echo ready; read go; set -C
        for n in $(seq 40); do
            mkdir -p /cache/$n
            if true 2>/dev/null >/cache/$n/claim; then echo $n >>/cache/log; fi
        done"""
    words = job(script, "-v", "counts:/cache", "--user", "builder")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as held:
        clients = [client, remote.client(remote.token("second"))]
        jobs = [held.enter_context(one.popen(*words, **pipes)) for one in clients]
        assert [one.stdout.readline() for one in jobs] == [b"ready\n"] * 2

        assert len(volumes(client)["counts"]["vms"]) == 2
        assert "has the volume counts" in client.fails("volume", "rm", "counts")
        assert "counts" not in client("prune", "--volumes", "--images")
        for one in jobs:
            one.stdin.write(b"go\n")
            one.stdin.close()
        assert [one.wait() for one in jobs] == [0, 0]

    script = "sort -n /kept/log; ! touch /kept/new 2>/dev/null"
    assert client(*job(script, "-v", "counts:/kept:ro")).split() == [str(n + 1) for n in range(40)]
    client("volume", "rm", "counts")
    assert "counts" not in volumes(client)
    assert "no volume named counts" in client.fails("volume", "rm", "counts")


def test_removing_a_volume_takes_all_that_a_guest_made_and_nothing_else(remote, client, tmp_path):
    (tmp_path / "precious").write_bytes(bytes(1 << 20))
    script = f"""cd /v; ln -s {tmp_path} link; ln -s . loop; mkfifo fifo
        head -c 300000 /dev/urandom >file; ln file same
        mkdir -p closed/in; chmod 0 closed/in closed
        long=$(printf %0200d 0); mkdir $long
        for _ in $(seq 60); do mkdir up; mv $long up; mv up $long; done"""
    client(*job(script, "-v", "odd:/v"))
    assert 300000 <= volumes(client)["odd"]["used"] < 600000
    client("volume", "rm", "odd")
    assert "odd" not in volumes(client)
    assert list((remote.berth.state / "volumes/.removed").iterdir()) == []
    assert (tmp_path / "precious").exists()


@pytest.mark.parametrize("name", ["..", "../images", ".removed", "a/b", "Cache", "cache.", ""])
def test_a_volumes_name_leads_to_no_other_folder(remote, name):
    body = {"name": "vm", "image": "tiny", "volumes": [{"name": name, "mount_point": "/v"}]}
    assert remote.request("operator", "POST", "/v1/vms", body).json["code"] == "invalid_name"
    assert remote.client().run("volume", "rm", name).returncode > 0
