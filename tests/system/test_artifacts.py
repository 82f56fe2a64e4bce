"""VMs and images in Debian's docker-registry, between two hosts, and copied by skopeo."""

import contextlib
import hashlib
import json
import shutil
import subprocess
import urllib.request

import pytest
from harness import PATIENCE, Berth
from registry import Registry, skopeo_copy

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
COUNT = "n=0; until [ -e /stop/now ]; do n=$((n + 1)); echo $n; sleep 0.05; done; exit 9"


@pytest.fixture(scope="module")
def here(tiny):
    """With the VM "warm", which has a secret in its memory and a file on its disk."""
    tiny("create", "warm", "--image", "tiny", "--memory", "128M")
    tiny("start", "warm", "--warm")
    tiny("exec", "warm", "--", "sh", "-c", "echo secret >/dev/shm/note; echo file >/file")
    return tiny


@pytest.fixture
def there(tmp_path):
    with contextlib.closing(Berth(tmp_path / "there")) as berth:
        yield berth


@pytest.fixture(scope="module")
def place(registry):
    return lambda name: f"oci://{registry.url.removeprefix('http://')}/{name}"


def push(berth, vm, reference):
    return json.loads(berth("export", vm, reference, "--with-memory", "--json"))


@pytest.fixture(scope="module")
def first(here, place):
    return push(here, "warm", place("team/warm:1"))


def fetch(registry, path, method="GET", body=None):
    headers = {"Accept": MANIFEST, "Content-Type": MANIFEST}
    request = urllib.request.Request(f"{registry.url}/v2/{path}", body, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read()


def variant(registry, tag, change):
    """Stores the manifest of team/warm:1 under another tag, changed."""
    manifest = json.loads(fetch(registry, "team/warm/manifests/1"))
    change(manifest)
    fetch(registry, f"team/warm/manifests/{tag}", "PUT", json.dumps(manifest).encode())


def cached_files(berth):
    return {path.stat().st_ino for path in berth.state.glob("blobs/*/file")}


def test_runs_elsewhere_are_forks_and_fetch_each_blob_once(registry, place, first, there):
    assert first["sent"] == first["size"] > 1 << 20
    manifest = fetch(registry, "team/warm/manifests/1")
    assert first["digest"] == f"sha256:{hashlib.sha256(manifest).hexdigest()}"
    script = "cat /dev/shm/note /file; hostname; cat /proc/sys/kernel/random/uuid; echo x >/file"
    seen, files = [], []
    for flags in ["--standalone"], ["--standalone"], []:
        seen.append(there("run", *flags, place("team/warm:1"), "--", "sh", "-c", script).split())
        files.append(cached_files(there))
    assert [words[:2] for words in seen] == [["secret", "file"]] * 3
    assert len({word for words in seen for word in words[2:]}) == 6
    assert files[0] and files == [files[0]] * 3
    assert there("ls", "-q") == ""
    assert "keeps its machine" in there.fails("run", "--cpus", 2, place("team/warm:1"))
    there("prune")
    assert not cached_files(there)


def test_a_child_sends_only_what_has_changed(here, place, first, there):
    assert there("import", place("team/warm:1")) == "warm\n"
    assert there.show("warm")["id"] == here.show("warm")["id"]
    there("restore", "warm")
    for berth, reference in (here, "team/warm:2"), (there, "other/child:1"):
        berth("exec", "warm", "--", "sh", "-c", f"echo {reference} >/more")
        pushed = push(berth, "warm", place(reference))
        assert pushed["sent"] < first["size"] / 8
        assert here("run", place(reference), "--", "cat", "/more") == f"{reference}\n"


def test_memory_goes_only_when_asked_for_and_a_stopped_vm_stays_its_own(here, place, there):
    assert "--with-memory" in here.fails("export", "warm", place("team/warm:refused"))
    here("create", "cold", "--image", "tiny", "--memory", "128M")
    for text in "one", "two":
        here("start", "cold")
        here("exec", "cold", "--", "sh", "-c", f"echo {text} >/file")
        here("stop", "cold")
        here("export", "cold", place(f"team/cold:{text}"))
    for berth in here, there:
        assert berth("run", place("team/cold:one"), "--", "cat", "/file") == "one\n"
    assert there("run", place("team/cold:two"), "--", "cat", "/file") == "two\n"


def test_skopeo_copies_a_vm_and_an_image(here, place, first, there, tmp_path):
    here("image", "push", "tiny", place("team/image:1"))
    plain = "--src-tls-verify=false", "--dest-tls-verify=false"
    for name in "warm", "image":
        source, target = (
            place(f"{x}/{name}:1").replace("oci:", "docker:") for x in ("team", "copy")
        )
        skopeo_copy(source, f"oci:{tmp_path / name}:1", *plain)
        skopeo_copy(f"oci:{tmp_path / name}:1", target, *plain)
    assert there("run", place("copy/warm:1"), "--", "cat", "/dev/shm/note") == "secret\n"
    assert there("run", "--memory", "128M", place("copy/image:1"), "--", "id", "-u") == "0\n"
    assert "it is a VM" in there.fails("image", "pull", place("copy/warm:1"))
    assert "image pull" in there.fails("import", place("copy/image:1"))


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({"vm.berth.cpu-features": "sse2,flux"}, "needs the CPU feature flux"),
        ({"vm.berth.gpu": "Abacus", "vm.berth.gpu-driver": "beads 2"}, "saved on Abacus"),
    ],
)
def test_a_host_that_does_not_fit_downloads_nothing(
    registry, place, first, there, annotations, message
):
    def change(manifest):
        assert "sse2" in manifest["annotations"]["vm.berth.cpu-features"].split(",")
        manifest["annotations"] |= annotations

    variant(registry, "unfit", change)
    assert message in there.fails("import", place("team/warm:unfit"))
    assert not cached_files(there)


def swap_two_files(manifest):
    one, other = manifest["layers"][0], manifest["layers"][-1]
    one["annotations"], other["annotations"] = other["annotations"], one["annotations"]


@pytest.mark.parametrize(
    "change",
    [
        swap_two_files,
        lambda manifest: manifest["layers"].pop(),
        lambda manifest: manifest["layers"].append(manifest["layers"][-1]),
        lambda manifest: manifest["layers"][0].update(size=1 << 40),
        lambda manifest: manifest["layers"][0].update(size=9),
        lambda manifest: manifest["layers"][0]["annotations"].update({"vm.berth.file": "../x"}),
        lambda manifest: manifest.update(config=manifest["layers"][0]),
    ],
)
def test_a_bad_artifact_leaves_no_vm(registry, place, first, there, change):
    variant(registry, "bad", change)
    assert "cannot pull" in there.fails("import", place("team/warm:bad"))
    assert there("ls", "-q") == "" and not list((there.state / "scratch").iterdir())


def test_a_drained_command_goes_on_elsewhere_and_no_line_is_lost(
    here, place, first, there, tmp_path
):
    def start(berth):
        flags = ["--standalone", "--drain-to", place("drained/task:0"), "-v", f"{tmp_path}:/stop"]
        command = ["run", *flags, place("team/warm:1"), "--", "sh", "-c", COUNT]
        return berth.popen(*command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0)

    numbers = []
    for berth, status in (here, 143), (there, 143), (here, 9):
        with start(berth) as run:
            numbers += [run.stdout.readline() for _ in range(3)]
            if status == 9:
                (tmp_path / "now").touch()
            else:
                run.terminate()
            numbers += run.stdout.read().split()
            assert run.wait(PATIENCE) == status
        assert not list((berth.state / "runs").iterdir())
    assert list(map(int, numbers)) == list(range(1, len(numbers) + 1))

    (tmp_path / "now").unlink()
    with start(there) as run:
        assert run.stdout.readline() == b"1\n"
        run.kill()
    for target in "team/warm:1", "team/cold:one":
        assert "would replace" in there.fails("run", "--drain-to", place(target), "tiny")


def test_a_drain_that_cannot_push_keeps_the_vm(place, first, there, tmp_path):
    with contextlib.closing(Registry(tmp_path / "registry")) as doomed:
        flags = ["--standalone", "--drain-to", f"oci://{doomed.host}/task:0"]
        command = ["run", *flags, place("team/warm:1"), "--", "sh", "-c", COUNT]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with there.popen(*command, **pipes, text=True) as run:
            assert run.stdout.readline() == "1\n"
            doomed.close()
            run.terminate()
            said = run.communicate(timeout=PATIENCE)[1]
    assert run.returncode == 125 and "cannot push" in said
    (kept,) = (there.state / "runs").iterdir()
    assert f"BERTH_STATE={kept}" in said
    there("prune")
    with contextlib.closing(Berth(kept)) as rescuer:
        name = rescuer("ls", "-q").strip()
        rescuer("start", name)
        assert "running" in rescuer("job", "ls", name)


@pytest.mark.parametrize("name", ["warm", "image"])
def test_a_cached_file_that_was_damaged_is_fetched_again(here, place, first, there, name):
    here("image", "push", "tiny", place("team/image:1"))
    there.environment["BERTH_WARM_LIMIT"] = "0"
    command = "run", "--standalone", place(f"team/{name}:1"), "--", "id", "-u"
    assert there(*command) == "0\n"
    shutil.rmtree(there.state / "images")
    for path in there.state.glob("blobs/*/file"):
        with path.open("r+b") as file:
            file.write(b"damage" * 100_000)
    assert there(*command) == "0\n"
