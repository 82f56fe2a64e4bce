"""A guest that is generating text on lavapipe is saved, restored and forked, under the validation
layer. Beside llama-server on the newer Mesa, a self-checking program computes on Mesa 25.0."""

import json
import re
import shutil
import urllib.request

import pytest
from gpu_rig import CARD, LLAMA_SERVER, GpuRig
from harness import PATIENCE, eventually

TOKENS = 48
QUESTION = {"prompt": "Once upon a time", "n_predict": TOKENS, "temperature": 0}
QUESTION |= {"cache_prompt": False, "ignore_eos": True}

# Asks for ever. The console shows a dot for each token, and a line for each answer.
WORK = f"""
{LLAMA_SERVER} &
while sleep 0.1; do echo; done |
    VK_DRIVER_FILES=/gpu/mesa-25.json ./compute serve >/run/jobs 2>&1 &
until curl -sf 127.0.0.1:8080/health; do sleep 0.2; done
while curl -sfN -d '{json.dumps(QUESTION | {"stream": True})}' 127.0.0.1:8080/completion |
    tee -a /run/answers | while read -r line; do [ -z "$line" ] || printf .; done
do echo; done >/dev/ttyS0
"""


class Host:
    """One state folder, whose daemon can come back with other drivers."""

    def __init__(self, rig, state):
        self.rig, self.state, self.berth = rig, state, None
        self.restart()

    def restart(self, **environment):
        if self.berth:
            self.berth.stop_daemon()
        self.berth = self.rig.serve(self.state, **self.rig.validation() | environment)

    def ask(self, name):
        address = f"http://127.0.0.1:{self.berth.show(name)['ports'][0]['host_port']}/completion"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(direct.open(address, json.dumps(QUESTION).encode(), PATIENCE))["content"]

    def results(self, name):
        """The guest's finished answers, and the verdicts of its other program."""
        script = "sleep 0.2; cat /run/answers; echo; echo =====; cat /run/jobs"
        stream, jobs = self.berth("exec", name, "--", "sh", "-c", script).split("\n=====\n")
        answers = [""]
        for event in map(json.loads, re.findall(r"^data: (.*)\n\n", stream, re.MULTILINE)):
            answers[-1] += event["content"]
            answers += [""] * event["stop"]
        return answers[:-1], jobs.splitlines()[1:]

    def goes_on(self, name):
        """Both programs make progress, and all that they have ever produced is right."""
        before = self.results(name)

        def later():
            now = self.results(name)
            return all(len(new) > len(old) for new, old in zip(now, before, strict=True)) and now

        answers, jobs = eventually(later, PATIENCE)
        assert set(answers) == {self.expected} and set(jobs) == {"correct"}

    def pause_in_an_answer(self, name):
        def caught():
            self.berth("pause", name)
            shown = self.berth.log(name).rpartition("\n")[2].count(".")
            return 0 < shown <= TOKENS // 2 or self.berth("resume", name) is None

        eventually(caught, PATIENCE)


@pytest.fixture(scope="module")
def working(tmp_path_factory, linux_guest):
    rig = GpuRig(tmp_path_factory.mktemp("gpu"))
    rig.add_guest_files()
    (rig.folder / "work").write_text(WORK)
    host = Host(rig, tmp_path_factory.mktemp("state"))
    try:
        rig.boot(host.berth, "vm", linux_guest("llm"), "--memory", "1G", "--publish", 8080)
        start = "touch /run/answers /run/jobs; systemd-run --same-dir sh work"
        host.berth("exec", "vm", "--dir", "/gpu", "--", "sh", "-c", start)
        host.expected = eventually(lambda: host.results("vm")[0], PATIENCE)[0]
        assert len(set(host.expected.split())) > 12
        assert host.berth.call("GET", "/v1/vms/vm/stats")["counters"]["gpu_contexts"] == 2
        assert any("Validation Layer Active" in line for line in rig.messages)
        yield host
    finally:
        host.berth.close()
        shutil.rmtree(host.state)
        shutil.rmtree(rig.folder)


@pytest.fixture
def host(working):
    yield working
    pattern = "Validation (Error|Warning)|^GPU:"
    assert [line for line in working.rig.messages if re.search(pattern, line)] == []


def test_an_answer_goes_on_after_a_save_a_refusal_by_another_card_and_a_restart(host):
    host.pause_in_an_answer("vm")
    host.berth("save", "vm")

    host.restart(VK_DRIVER_FILES=str(host.rig.lavapipe))
    refusal = host.berth.fails("start", "vm")
    assert re.search(f"saved on {CARD} with the driver .* cannot go on on llvmpipe", refusal)
    assert host.berth.show("vm")["state"] == "saved"

    host.restart()
    host.berth("start", "vm")
    host.goes_on("vm")
    assert host.ask("vm") == host.expected


def test_a_fork_of_a_live_snapshot_and_its_parent_both_go_on(host):
    host.berth("snapshot", "take", "--live", "vm", "busy")
    host.goes_on("vm")
    host.berth("pause", "vm")  # lavapipe would compete with itself
    host.berth("fork", "vm", "twin", "--snapshot", "busy")
    host.goes_on("twin")
    assert host.ask("twin") == host.expected


def test_a_copy_from_a_registry_goes_on_and_another_card_downloads_nothing(host, registry):
    place = f"oci://{registry.host}/llm:1"
    for name in host.berth("ls", "-q", "--state", "running").split():
        host.berth("pause", name)
    host.berth("export", "vm", place, "--with-memory")
    host.restart(VK_DRIVER_FILES=str(host.rig.lavapipe))
    assert re.search(f"saved on {CARD} with the driver", host.berth.fails("import", place, "copy"))
    assert not re.search('"GET /v2/llm/blobs', registry.log.read_text())
    host.restart()
    host.berth("run", place, "--name", "copy", "--detach", "--publish", 8080, "--", "sleep", "inf")
    host.goes_on("copy")
    assert host.ask("copy") == host.expected
