"""Random operations on VMs of the ledger guest, checked against a model of what each should hold.

seed.py chooses the seed, and BERTH_ROUNDS says how many rounds of 50 operations to run."""

import itertools
import os
import random
import shutil
import signal
from dataclasses import dataclass, field
from pathlib import Path

import ledger
from harness import eventually
from ledger import SLOTS, Contents, assert_whole, boot_of, digits_in, read, snapshots
from seed import seed

WEIGHTS = {
    "write": 30,
    "take": 18,
    "restore": 8,
    "remove_snapshot": 12,
    "fork": 7,
    "save": 4,
    "kill": 5,
    "move": 1,
    "create": 4,
    "start_warm_again": 3,
    "remove": 4,
    "expire": 2,
    "lose_volume": 6,
    "restart_daemon": 1,
}
WITHOUT_VOLUME = ["write", "take", "restore", "remove_snapshot", "save", "kill", "remove", "expire"]
MOST_VMS = 4


class Refused(AssertionError):
    """A failure, unless the model expects that the call may be refused."""


@dataclass
class Vm:
    name: str
    contents: Contents
    disk: Path | None  # the user's file under its second disk
    owns_disk: bool = False  # a fork only reads it
    is_saved: bool = False
    kept: dict = field(default_factory=dict)
    parents: dict = field(default_factory=dict)
    current: str | None = None

    @property
    def has_memory(self):
        return self.contents.memory is not None


class Model:
    def __init__(self, berth, folder, choice):
        self.berth, self.folder, self.choice = berth, folder, choice
        self.numbers, self.vms = itertools.count(), {}
        self.image = ledger.blank(folder / "image")
        self.cached_boot = None  # the boot that the warm cache holds
        self.away = None  # the file whose volume is gone
        self.due = []  # files that are away, with the digits that they must come back with

    def call(self, method, target, body=None):
        reply = self.berth.request(method, f"/v1/vms/{target}", body)
        if reply.status >= 400:
            raise Refused(f"{method} {target}: {reply.json['detail']}")
        return reply

    def make_room(self, but):
        if len(self.vms) >= MOST_VMS:
            self.discard(self.choice.choice([vm for vm in self.vms.values() if vm is not but]))

    def create(self, other=None):
        """With a file of the user's on a volume of its own, or else from the warm cache."""
        self.make_room(other)
        name, disk = f"v{next(self.numbers)}", None
        if not other or self.choice.random() < 0.4:
            (self.folder / name).mkdir()
            disk = ledger.blank(self.folder / name / "disk")
        disks = [{"file": str(disk)}] if disk else []
        ledger.create(self.berth, name, image=str(self.image), disks=disks, append="agent")
        ledger.start_warm(self.berth, name)
        self.vms[name] = Vm(name, Contents(), disk, owns_disk=bool(disk))
        assert read(self.berth, name) == Contents()
        boot = boot_of(self.berth, name)
        self.cached_boot = self.cached_boot or (None if disk else boot)
        assert (boot == self.cached_boot) == (not disk)

    def start_warm_again(self, vm):
        self.kill(vm)
        for log in self.berth.state.glob(f"vms/{vm.name}/*.log"):
            log.unlink()
        ledger.start_warm(self.berth, vm.name)
        vm.contents = vm.contents.started()
        assert boot_of(self.berth, vm.name) != self.cached_boot
        self.write(vm)

    def restart_daemon(self, _):
        self.berth.stop_daemon(signal.SIGKILL)
        if self.cached_boot and self.choice.random() < 0.5:
            shutil.rmtree(self.berth.state / "warm")
            self.cached_boot = None
        self.berth.start_daemon()

    def run(self, vm):
        if vm.is_saved or not vm.has_memory:
            self.call("POST", f"{vm.name}/start")
        vm.contents, vm.is_saved = vm.contents.started(), False

    def write(self, vm):
        self.run(vm)
        slot, digit = self.choice.choice(SLOTS), self.choice.choice([0, *range(10)])
        vm.contents = vm.contents.written(slot, digit)
        assert read(self.berth, vm.name, f"{slot}{digit}") == vm.contents

    def save(self, vm):
        self.run(vm)
        self.call("POST", f"{vm.name}/save")
        vm.is_saved = True

    def kill(self, vm):
        self.call("POST", f"{vm.name}/kill")
        vm.contents, vm.is_saved = vm.contents.stopped(), False

    def take(self, vm):
        name = f"s{next(self.numbers)}"
        self.call(
            "POST", f"{vm.name}/snapshots", {"name": name, "live": self.choice.random() < 0.5}
        )
        vm.kept[name], vm.parents[name], vm.current = vm.contents, vm.current, name

    def restore(self, vm, name=None):
        if vm.kept:
            name = name or self.choice.choice(list(vm.kept))
            self.call("POST", f"{vm.name}/snapshots/{name}/restore")
            vm.contents, vm.current, vm.is_saved = vm.kept[name], name, False

    def remove_snapshot(self, vm):
        if vm.kept:
            name = self.choice.choice(list(vm.kept))
            self.call("DELETE", f"{vm.name}/snapshots/{name}")
            del vm.kept[name]
            parent = vm.parents.pop(name)
            vm.parents = {k: parent if v == name else v for k, v in vm.parents.items()}
            vm.current = parent if vm.current == name else vm.current

    def fork(self, vm):
        self.make_room(vm)
        name = f"v{next(self.numbers)}"
        source = self.choice.choice([None, *list(vm.kept)[-1:]])
        self.berth("fork", vm.name, name, *(["--snapshot", source] if source else []))
        contents = vm.kept[source] if source else vm.contents
        self.vms[name] = Vm(name, contents.started(), vm.disk)

    def has_dependents(self, vm):
        return vm.owns_disk and sum(other.disk == vm.disk for other in self.vms.values()) > 1

    def may_be_kept(self, vm):
        """Whether removing the VM might drop writes that belong in the user's file."""
        return self.has_dependents(vm) or (vm.owns_disk and vm.disk == self.away)

    def note_removal(self, vm, drops_writes=False):
        del self.vms[vm.name]
        if vm.owns_disk and vm.disk == self.away:
            self.due.append((vm.disk, vm.contents.disk))
        elif vm.owns_disk and not drops_writes:
            assert digits_in(vm.disk) == vm.contents.disk

    def discard(self, vm):
        self.call("DELETE", f"{vm.name}?force")
        self.note_removal(vm, drops_writes=self.has_dependents(vm))

    def move(self, vm):
        archive = self.call("GET", f"{vm.name}/export").body
        self.discard(vm)
        vm.is_saved = self.berth.call("POST", "/v1/import", archive)["state"] == "saved"
        vm.disk, vm.owns_disk, self.vms[vm.name] = None, False, vm

    def remove(self, vm):
        if self.choice.random() < 0.7:
            self.kill(vm)
        if self.berth.request("DELETE", f"/v1/vms/{vm.name}").status >= 400:
            assert vm.has_memory or self.may_be_kept(vm)
        else:
            assert not vm.has_memory
            self.note_removal(vm)

    def expire(self, vm):
        def outcome():
            reply = self.berth.request("GET", f"/v1/vms/{vm.name}")
            if reply.status == 404:
                return "removed"
            return reply.json.get("reason", {}).get("code") == "expired" and reply.json["state"]

        self.call("PATCH", vm.name, {"ttl": 1})
        state = eventually(outcome)
        if state == "removed":
            assert not vm.is_saved
            return self.note_removal(vm)
        assert vm.is_saved or self.may_be_kept(vm)
        assert state == "saved" or (state == "stopped" and not vm.is_saved)
        vm.is_saved = state == "saved"
        vm.contents = vm.contents if vm.is_saved else vm.contents.stopped()
        self.call("PATCH", vm.name, {"ttl": 86400})

    def lose_volume(self, vm):
        """Any call may be refused meanwhile, but then it has to change nothing."""
        if not vm.disk:
            return
        self.away, volume = vm.disk, vm.disk.parent
        volume.rename(self.folder / "away")
        if self.choice.random() < 0.3:
            self.restart_daemon(vm)
        for operation in self.choice.choices(WITHOUT_VOLUME, k=3):
            if vm.name in self.vms:
                print("  without its volume:", operation)
                try:
                    getattr(self, operation)(vm)
                except Refused as refusal:
                    print("  refused:", refusal)
        (self.folder / "away").rename(volume)
        self.away = None
        while self.due:
            disk, digits = self.due.pop()
            assert digits_in(disk) == digits

    def step(self):
        if not self.vms:
            self.create()
        [operation] = self.choice.choices(list(WEIGHTS), list(WEIGHTS.values()))
        vm = self.choice.choice(list(self.vms.values()))
        print(operation, vm.name)
        getattr(self, operation)(vm)

    def check(self):
        assert_whole(self.berth)
        assert set(ledger.states(self.berth)) == set(self.vms)
        for vm in self.vms.values():
            assert snapshots(self.berth, vm.name) == vm.parents
            assert self.berth.show(vm.name).get("snapshot") == vm.current
            self.write(vm)
            for name in vm.kept:
                self.restore(vm, name)
                self.write(vm)


def test_random_operations_agree_with_a_model(berth, tmp_path):
    model = Model(berth, tmp_path, random.Random(seed()))
    for _ in range(int(os.environ.get("BERTH_ROUNDS", 2))):
        for _ in range(50):
            model.step()
        model.check()
    for vm in sorted(model.vms.values(), key=lambda vm: vm.owns_disk):
        model.discard(vm)
    assert not list(berth.state.glob("vms/*"))
