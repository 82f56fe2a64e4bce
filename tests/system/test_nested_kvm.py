"""The kvm engine on Linux's own kvm-amd and kvm-intel, in the rigs.

Each host boots once and runs some of the scripts in nested/, and the tests judge what they printed.
"""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from boot_disks import make_boot_sector, make_efi_disk
from harness import GUESTS, kernel_warnings
from rig import SCRIPTS, Rig, berth_files

LONG = "BERTH_LONG_TESTS" in os.environ
FIRMWARE = [
    "/usr/share/seabios/bios-256k.bin",
    "/usr/share/seabios/vgabios-stdvga.bin",
    "/usr/share/OVMF/OVMF_CODE_4M.fd",
    "/usr/share/OVMF/OVMF_VARS_4M.fd",
]
BIOS = ["bios_nvme", "bios_scsi", "bios_sata"]
UEFI = ["uefi_nvme", "uefi_scsi", "uefi_sata"]
SELF_CHECKING = ["smp", "timers", "paging", "modes", "legacy", "features", "doorbell", "mmio"]
SELF_CHECKING += ["paravirtual"]
WORKING = [
    "memory intact",
    "nvme works",
    "scsi works",
    "sata works",
    "network: from the host",
    "share: from the host",
    "share: from the guest",
    "tainted: 0",
]


@dataclass
class Host:
    vendor: str
    boots: list[str]
    linux: bool = False
    churn: bool = False
    cpus: int = 1
    cpu_model: str = ""
    kernel_flags: str = ""

    @property
    def guests(self):
        """QEMU never raises #XM, which `faults` needs. kvm-amd drops the task priority's low bits
        at each exit, which `exits` notices."""
        return SELF_CHECKING + (["faults", "exits"] if self.vendor == "intel" else [])

    def script(self):
        lines = [f"boots='{' '.join(self.boots)}'", f"self_checking='{' '.join(self.guests)}'"]
        lines += [f"churn={'yes' if self.churn else ''}", "step doctor berth doctor"]
        lines += ["step selftest berth doctor --selftest"] if self.vendor == "intel" else []
        lines += [". /scripts/tsc"] if self.vendor == "intel" else []
        lines += [". /scripts/linux"] if self.linux else []
        return "\n".join([*lines, ". /scripts/firmware", ". /scripts/bare-metal"])


HOSTS = {
    # QEMU aborts when a nested guest writes CR8 while an interrupt waits, as OVMF does.
    "amd": Host("amd", BIOS if LONG else BIOS[:1], linux=True, churn=True),
    # Bochs takes minutes over `churn`, whose every write misses its TLB.
    "intel": Host("intel", BIOS + UEFI if LONG else UEFI[:1], linux=LONG),
}
if LONG:
    # With two CPUs, QEMU now and then puts a host's address in the RIP of a guest in SeaBIOS.
    HOSTS["two_cpus"] = Host("amd", [], linux=True, churn=True, cpus=2)
    HOSTS["haswell"] = Host("intel", BIOS[:1], cpu_model="corei7_haswell_4770")
    HOSTS["no_xsave"] = Host("intel", [], kernel_flags="noxsave")


def hosts_with(has):
    return [name for name, host in HOSTS.items() if has(host)]


@pytest.fixture(scope="module")
def run_host(tmp_path_factory, busybox):
    """Gives a host's steps, from its one run."""
    folder = tmp_path_factory.mktemp("nested")
    files = berth_files() | {path: Path(path) for path in FIRMWARE}
    files |= {"guests": GUESTS, "scripts": SCRIPTS}
    files |= {"linux/kernel": busybox.kernel, "linux/initrd": busybox.initrd}
    files |= {"disks/bios": make_boot_sector(folder), "disks/uefi": make_efi_disk(folder)}
    done = {}

    def run(name):
        if name not in done:
            host = HOSTS[name]
            rig = Rig(host.vendor, files, cpus=host.cpus, cpu_model=host.cpu_model)
            rig.kernel_flags = host.kernel_flags
            done[name] = rig.run(host.script(), tmp_path_factory.mktemp(name), timeout=1800)
        return done[name]

    yield run
    shutil.rmtree(folder)


@pytest.fixture(params=HOSTS)
def steps(request, run_host):
    return run_host(request.param)


@pytest.fixture(params=hosts_with(lambda host: host.linux))
def linux(request, run_host):
    return run_host(request.param)


def output_of(step):
    assert step.status == 0 and "FAIL" not in step.output, step.output
    return step.output


def check_all_works(step):
    output = output_of(step)
    assert [line for line in WORKING if f"{line}\n" not in output] == [], output


@pytest.mark.parametrize(
    ("host", "guest"),
    [(name, guest) for name, host in HOSTS.items() for guest in [*host.guests, "debug"]],
)
def test_bare_metal_guest(run_host, host, guest):
    assert "PASS\n" in output_of(run_host(host)[guest])


def test_kvm_takes_the_hypercalls(steps):
    assert "unhalt\nIPIs\n" in output_of(steps["paravirtual"])


@pytest.mark.parametrize("move", ["kvm_to_kvm", "kvm_to_soft", "soft_to_kvm"])
def test_a_restore_loses_no_wake_up_flush_or_eoi(run_host, move):
    for host in "amd", "intel":
        assert "PASS\n" in output_of(run_host(host)[move])


def test_an_invariant_tsc_is_promised_only_while_the_host_trusts_its_own(run_host):
    assert "invariant TSC: 1" in output_of(run_host("intel")["tsc_trusted"])
    assert "invariant TSC: 0" in output_of(run_host("intel")["tsc_distrusted"])


def test_linux_uses_the_aids_for_a_crowded_host(linux):
    log = output_of(linux["log"])
    for line in "PV spinlocks enabled", "setup PV IPIs", "pv remote TLB flush":
        assert line in log
    steal_ticks = output_of(linux["cpu_times"]).split()[8]
    assert int(steal_ticks) > 0


def test_a_feature_that_is_off_takes_its_dependants_along(steps):
    assert "sse4.2 ok" in output_of(steps["features"])
    assert "sse4.2 absent" in output_of(steps["hidden"])


def test_endings_are_told_apart(steps):
    statuses = [steps[guest].status for guest in ("power_off", "reboot", "panic", "triple_fault")]
    assert statuses == [0, 10, 11, 12]


@pytest.mark.parametrize(("host", "feature"), [("amd", "avx2"), ("intel", "avx512")])
def test_guests_have_wide_vector_registers(run_host, host, feature):
    assert f"{feature} ok" in output_of(run_host(host)["features"])


def test_vector_registers_survive_restores_and_live_snapshots(steps):
    assert "restored 3 times" in output_of(steps["vectors"])
    assert "restored 2 times" in output_of(steps["vectors_live"])


@pytest.mark.parametrize("host", hosts_with(lambda host: host.kernel_flags != "noxsave"))
def test_vector_registers_move_to_soft_and_back(run_host, host):
    steps = run_host(host)
    for step, count in [("vectors_on_soft", 6), ("vectors_back", 9)]:
        output = output_of(steps[step])
        assert f"alive {count}" in output and "counting" not in output, output


@pytest.mark.parametrize("host", hosts_with(lambda host: host.churn))
def test_live_snapshots_miss_no_write(run_host, host):
    assert "restored 1 times" in output_of(run_host(host)["churn"])


def test_kvm_passes_its_trial_with_nothing_turned_off(steps):
    output = output_of(steps["doctor"])
    assert "kvm: usable, and what auto picks" in output and " is off, so " not in output, output


@pytest.mark.parametrize("host", hosts_with(lambda host: "faults" in host.guests))
def test_the_selftest_passes(run_host, host):
    assert "kvm: pass" in output_of(run_host(host)["selftest"])


@pytest.mark.parametrize(
    ("host", "boot"), [(name, boot) for name, host in HOSTS.items() for boot in host.boots]
)
def test_firmware_boots_a_disk(run_host, host, boot):
    # SeaBIOS sends cursor movements in the middle of words.
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\b ]", "", output_of(run_host(host)[boot]))
    assert ("INT13passed" if boot.startswith("bios") else "EFIloaderpassed") in text


def test_linux_uses_every_device_from_a_confined_worker(linux):
    assert output_of(linux["boot"]).split()[-1] == "2"
    assert output_of(linux["confinement"]).split() == ["NoNewPrivs:", "1", "Seccomp:", "2"]
    check_all_works(linux["devices"])


@pytest.mark.parametrize("step", ["live", "fork", "moved"])
def test_linux_goes_on_after_a_live_snapshot_a_fork_and_moves(linux, step):
    check_all_works(linux[step])


@pytest.mark.parametrize(("step", "engine"), [("soft", "soft"), ("back", "kvm")])
def test_linux_outlasts_its_periodic_timers_on_another_engine(linux, step, engine):
    assert "/data: OK" in output_of(linux[step])
    assert json.loads(output_of(linux[f"{step}_shown"]))["worker"]["engine"] == engine


def test_linux_logs_no_warning_and_powers_off(linux):
    log = output_of(linux["log"])
    # Linux says this of any SATA controller that has no power-saving states.
    assert [line for line in kernel_warnings(log) if "LPM support broken" not in line] == []
    assert not re.search("Firmware Bug|unchecked MSR", log)
    output_of(linux["stop"])
