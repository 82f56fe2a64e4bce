"""Device addresses, and forks that share GPU memory, on lavapipe under the validation layer.
Each test works in forks of one guest, in which gpu/memory.c waits for orders."""

import itertools
import json
import os
import shutil

import pytest
from gpu_rig import CARD, guest_rig, waiting_for_orders

WORDS, AREA = 1 << 16, 1 << 18
AREAS, ADDRESSED = range(6), (4, 5)
SHARE = "--share-gpu-memory"
START = f"{waiting_for_orders('./memory')}; head -n1 /run/answers"
ASK = 'for order; do echo "$order" >/run/orders; head -n1 /run/answers; done'


def first_value(area, index):
    return 1_000_000 * (area + 1) + index


class Guest:
    def __init__(self, berth, name):
        self.berth, self.name = berth, name

    def shell(self, script, *arguments):
        return self.berth("exec", self.name, "--dir", "/gpu", "--", "sh", "-c", script, *arguments)

    def ask(self, *orders):
        return self.shell(ASK, "sh", *orders).splitlines()

    def changes(self):
        return self.ask("changes")[0].split()

    def counter(self, name):
        return self.berth.call("GET", f"/v1/vms/{self.name}/stats")["counters"][name]

    def shared_areas(self):
        return self.counter("gpu_memory_shared") / AREA


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    yield from guest_rig(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="module")
def parent(rig, tmp_path_factory, linux_guest):
    berth = rig.serve(tmp_path_factory.mktemp("state"), **rig.validation())
    try:
        rig.boot(berth, "parent", linux_guest("llm"), "--memory", "1G")
        guest = Guest(berth, "parent")
        assert CARD in guest.shell(START)
        assert guest.ask("load 0 7", "address_load 4 7") == [f"{first_value(n, 7)}" for n in (0, 4)]
        berth("snapshot", "take", "parent", "ready")
        assert any("Validation Layer Active" in line for line in rig.messages)
        yield guest
    finally:
        berth.close()
        shutil.rmtree(berth.state)


@pytest.fixture
def fork(parent, rig):
    berth, names = parent.berth, (f"fork{n}" for n in itertools.count())

    def make(*flags):
        berth("fork", "parent", name := next(names), "--snapshot", "ready", *flags)
        return Guest(berth, name)

    yield make
    for name in set(berth("ls", "--quiet").split()) - {"parent"}:
        berth("rm", "--force", name)
    assert rig.complaints() == []
    assert [line for line in rig.messages if line.startswith("GPU:")] == []


def test_addresses_reach_their_memory_after_a_fork_and_a_save(fork):
    guest = fork()
    guest.ask(f"address_store 4 {WORDS - 1} 11")
    guest.berth("save", guest.name)
    guest.berth("start", guest.name)
    answers = guest.ask(f"address_load 4 {WORDS - 1}", "address_add 5 3 100")
    assert answers == ["11", f"{first_value(5, 3)}"]
    assert guest.changes() == [f"4:{WORDS - 1}=11", f"5:3={first_value(5, 3) + 100}"]


def test_a_wild_or_stale_address_reads_zeros_and_writes_nowhere(fork):
    guest = fork()
    guest.ask("free 5")
    past, before, far, null, stale = f"4 {WORDS}", "4 -1", f"4 {1 << 50}", "0 0", "5 0"
    for place in past, before, far, null, stale:
        assert guest.ask(f"address_store {place} 9", f"address_load {place}") == ["0", "0"]
    assert guest.changes() == []


def test_a_store_is_checked_even_if_its_pipeline_asks_for_no_checks(fork):
    guest = fork()
    guest.ask("unchecked_store 0 3 1", "unchecked_store 0 4 2", "unchecked_store 0 -1 3")
    assert guest.changes() == ["0:3=1"]


def test_a_repeated_recording_is_reused_and_sees_new_data(fork):
    guest = fork()
    before = guest.counter("gpu_repeated_recordings")
    guest.ask("copy 1 2 30", "copy 1 2 31")
    assert guest.counter("gpu_repeated_recordings") > before
    assert guest.changes() == ["1:2=31"]


def test_no_kind_of_write_shows_in_a_sibling_or_in_a_later_fork(fork, parent):
    lender, writer = fork(SHARE), fork(SHARE)
    assert writer.ask("load 1 5", "address_load 5 5") == [f"{first_value(n, 5)}" for n in (1, 5)]
    assert writer.changes() == []
    assert writer.shared_areas() == lender.shared_areas() == len(AREAS)

    for area, action in enumerate(["store", "fill", "copy", "cpu"]):
        writer.ask(f"{action} {area} 1 {area}")
        assert writer.shared_areas() == len(AREAS) - area - 1
    writer.ask("address_store 4 1 4")
    assert writer.shared_areas() == 0
    assert writer.changes() == [f"{area}:1={area}" for area in range(5)]
    assert lender.changes() == parent.changes() == []

    later = fork(SHARE)
    lender.ask("store 5 2 9")
    assert lender.changes() == ["5:2=9"]
    lender.berth("rm", "--force", lender.name)
    assert later.changes() == [] and later.shared_areas() == len(AREAS)


def test_siblings_hold_one_copy_and_others_their_own(fork):
    def exported_files(guest):
        folder = f"/proc/{guest.berth.show(guest.name)['worker']['pid']}/fd"
        paths = (f"{folder}/{number}" for number in os.listdir(folder))
        return {os.stat(path).st_ino for path in paths if "llvmpipe memory" in os.readlink(path)}

    first, second, plain = fork(SHARE), fork(SHARE), fork()
    assert len(exported_files(first)) == len(AREAS)
    assert exported_files(first) == exported_files(second)
    assert exported_files(plain) == set() and plain.shared_areas() == 0


def test_a_sharing_fork_saves_whole(fork):
    guest = fork(SHARE)
    guest.ask("fill 2 0 8")
    guest.berth("save", guest.name)
    guest.berth("start", guest.name)
    assert guest.changes() == ["2:0=8"]


def test_sharing_needs_a_snapshot(parent):
    assert "one snapshot" in parent.berth.fails("fork", "parent", "now", SHARE)


def test_files_that_the_guest_has_only_cached_are_not_saved_beside_a_model(fork, rig):
    size = 320 << 20
    (rig.folder / "model").write_bytes(os.urandom(1 << 20) * (size >> 20))
    guest = fork()
    (inherited,) = guest.berth.call("GET", "/v1/vms/parent/snapshots")["snapshots"]
    guest.ask(f"hoard 0 0 {256 << 20}")
    cached = guest.shell("cat model >/dev/null; grep ^Cached: /proc/meminfo")
    assert int(cached.split()[1]) << 10 > size
    taken = json.loads(guest.berth("snapshot", "take", guest.name, "loaded", "--json"))
    assert taken["size"] - inherited["size"] < size / 2
    assert guest.changes() == []


def test_a_fork_gets_a_copy_of_its_parents_shaders_and_follows_no_link(fork, parent):
    def cache(guest):
        return guest.berth.state / "vms" / guest.name / "shader-cache"

    (cache(parent) / "driver").mkdir(parents=True)
    (cache(parent) / "driver/compiled").write_text("code")
    (cache(parent) / "link").symlink_to(__file__)
    copy = cache(fork())
    assert (copy / "driver/compiled").read_text() == "code"
    assert (copy / "driver/compiled").stat().st_nlink == 1
    assert not (copy / "link").exists()
