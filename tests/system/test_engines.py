"""The bare-metal guests of tests/guests, on each engine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BIN, CAN_OPEN_KVM, GUESTS, PATIENCE, LinuxGuest, eventually, kernel_warnings

CPU_INFO = Path("/proc/cpuinfo").read_text()
HOST_FLAGS = set(re.search(r"^flags\s*:(.*)", CPU_INFO, re.M)[1].split())
KVM_IS_PVM = not HOST_FLAGS & {"vmx", "svm"}
NO_KVM = pytest.mark.skipif(not CAN_OPEN_KVM, reason="this user cannot open /dev/kvm")
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
NO_HUGE_PAGES = pytest.mark.skipif(
    not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(),
    reason="this host has transparent huge pages turned off",
)
LINUX_NAMES = {"sse3": "pni", "lzcnt": "abm", "pclmul": "pclmulqdq", "sha": "sha_ni"}


@pytest.fixture(params=["soft", pytest.param("kvm", marks=NO_KVM)])
def engine(request):
    return request.param


def run(engine, guest, *flags, cpus=2):
    command = [BIN / "run_machine", "--engine", engine, "--kernel", GUESTS / f"{guest}.elf"]
    command += ["--cpus", cpus, "--memory", 64, "--timeout", 120, *flags]
    return subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def passes(*arguments, **options):
    result = run(*arguments, **options)
    assert result.stdout.endswith("PASS\n") and result.returncode == 0, result
    return result.stdout


def needs_whole_cpu(engine, what):
    if engine == "kvm" and KVM_IS_PVM:
        pytest.skip(f"a KVM without VT-x or AMD-V has no {what}; the nested rig covers it")


def offered_features(engine, *flags):
    lines = passes(engine, "features", *flags).splitlines()[:-1]
    return {name: verdict == "ok" for name, verdict in map(str.split, lines)}


@pytest.mark.parametrize(
    ("guest", "status"), [("power_off", 0), ("reboot", 10), ("panic", 11), ("triple_fault", 12)]
)
def test_endings_are_told_apart(engine, guest, status):
    result = run(engine, guest)
    assert result.returncode == status and guest in result.stderr, result


@pytest.mark.parametrize("guest", ["paging", "faults"])
def test_exceptions(engine, guest):
    passes(engine, guest)


@pytest.mark.parametrize("guest", ["debug", "modes", "legacy"])
def test_debugging_and_modes(engine, guest):
    needs_whole_cpu(engine, "breakpoints, SYSRET or 32-bit programs")
    passes(engine, guest)


def test_ipis_in_both_apic_modes(engine):
    assert passes(engine, "smp", cpus=5) == "xAPIC: 5 vCPUs\nx2APIC: 5 vCPUs\nPASS\n"


def test_ipis_without_x2apic_or_halt_polling(engine):
    switches = "x2apic=off,halt-polling=off"
    assert passes(engine, "smp", "--cpu-features", switches) == "xAPIC: 2 vCPUs\nPASS\n"


def test_timers(engine):
    output = passes(engine, "timers")
    assert "TSC deadline" in output
    if engine == "soft":  # KVM needs no paravirtual EOI where the CPU virtualizes its APIC
        assert "skipped EOIs: 0" not in output


def test_timers_without_their_aids(engine):
    switches = "x2apic=off,tsc-deadline=off,pv-eoi=off"
    assert passes(engine, "timers", "--cpu-features", switches) == "skipped EOIs: 0\nPASS\n"


def test_a_devices_registers_take_more_than_moves(engine):
    assert passes(engine, "mmio") == "a string of ports\nPASS\n"


def test_the_guest_that_tests_exits_passes_where_there_are_none():
    passes("soft", "exits")


def test_the_selftest_runs_the_installed_guests_on_each_engine(berth):
    engines = berth.call("POST", "/v1/host/selftest")["engines"]
    usable = [engine["usable"] for engine in berth.call("GET", "/v1/host")["engines"]]
    assert [engine.get("passed", False) for engine in engines] == usable
    installed = {file.stem for file in (BIN.parent / "share/berth/selftest").iterdir()}
    assert {guest["name"] for guest in engines[-1]["guests"]} == installed
    told = berth("doctor", "--selftest")
    assert re.search(r"^host: pass\n  hard_links +pass\n  A short sleep ends \d+ us late\n", told)
    assert re.search(r"soft: pass\n(  \w+ +pass\n)+  The first write .*\n  An exit .*\n$", told)


def test_uefi_reads_its_variables_without_exits(tmp_path):
    variables = shutil.copy("/usr/share/OVMF/OVMF_VARS_4M.fd", tmp_path)
    command = [BIN / "run_machine", "--engine", "soft", "--counters", "--until", "BdsDxe"]
    command += ["--firmware", "/usr/share/OVMF/OVMF_CODE_4M.fd", "--variables", variables]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE
    )
    assert int(re.search(rb'"exits_mmio": (\d+)', result.stderr)[1]) < 100_000


def test_doorbells_follow_their_device(engine):
    passes(engine, "doorbell")


@NO_KVM
@pytest.mark.parametrize(("switch", "exits"), [("on", range(100)), ("off", range(2000, 2100))])
def test_ioeventfd_spares_exits(switch, exits):
    result = run("kvm", "doorbell", "--counters", "--cpu-features", f"ioeventfd={switch}")
    assert int(re.search(r'"exits_mmio": (\d+)', result.stderr)[1]) in exits


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "trixie-backports"])
def test_debian_kernels_boot_without_warnings_or_thunks(berth, tmp_path, suite):
    recipe = BIN.parent / "share/berth/recipes/busybox"
    subprocess.run([recipe, tmp_path], env=os.environ | {"BERTH_KERNEL_SUITE": suite}, check=True)
    guest = LinuxGuest(tmp_path / "kernel", tmp_path / "initrd", tmp_path / "disk", "console=ttyS0")
    berth.boot("linux", *guest.flags, "--engine", "soft", "--cpus", 2, until="busybox# ")
    assert not kernel_warnings(berth.shell("linux", "dmesg -r"))
    flaws = berth.shell("linux", "grep -rv 'Not affected' /sys/devices/system/cpu/vulnerabilities")
    assert not re.search("Vulnerable|PTI|Retpolines|[Tt]hunk|Clear CPU|SW loop", flaws), flaws


def test_every_feature_of_the_host_works(engine):
    def spellings(name):
        name = {**LINUX_NAMES, "avx512": "avx512f"}.get(name, name)
        return {re.sub("[-.]", "_", name), name.replace("-", "")}

    if "AuthenticAMD" in CPU_INFO:  # where programs read the host's own CPUID and core number
        needs_whole_cpu(engine, "RDTSCP of its own on AMD")
    offered = offered_features(engine)
    expected = {name for name in offered if spellings(name) & HOST_FLAGS}
    if engine == "kvm" and KVM_IS_PVM:
        expected -= {"rdtscp", "rdpid"}
    assert "avx2" in expected
    assert expected <= {name for name, works in offered.items() if works}


def test_a_feature_that_is_off_takes_its_dependants_along(engine):
    needs_whole_cpu(engine, "way to hide features")
    full = offered_features(engine)
    left = offered_features(engine, "--cpu-features", "avx2=off,aes=off,erms=off")
    gone = ("avx2", "avx512", "avx-", "aes", "vaes", "vpclmulqdq", "erms", "fsrm")
    assert left == {name: works and not name.startswith(gone) for name, works in full.items()}


def test_vector_registers_survive_50_restores(engine, tmp_path):
    prefix = tmp_path / "saved"
    # A line that two runs share may be cut in two, so each waits for a whole line of its own.
    result = run(engine, "vectors", "--until", "alive 1\n", "--save", prefix)
    output = result.stdout
    for _ in range(50):
        assert result.returncode == 0, result
        wanted = f"alive {output.count('alive') + 2}\n"
        result = run(engine, "vectors", "--until", wanted, "--restore", prefix, "--save", prefix)
        output += result.stdout
    lines = output.splitlines()[:-1]
    assert len(lines) > 100
    assert lines == ["counting", *(f"alive {n}" for n in range(1, len(lines)))]


@NO_KVM
def test_a_state_moves_between_engines(tmp_path):
    prefix = tmp_path / "saved"
    flags = ["--until", "alive 3\n", "--save", prefix]
    result = run("kvm", "vectors", *flags)
    output = result.stdout
    for engine in ["soft", "kvm"] * 3:
        assert result.returncode == 0, result
        flags[1] = f"alive {output.count('alive') + 3}\n"
        result = run(engine, "vectors", *flags, "--restore", prefix)
        output += result.stdout
    assert result.returncode == 0 and output.count("counting") == 1, result


def test_a_saved_vm_takes_another_engine_but_no_other_machine(berth, engine):
    berth.boot_guest("vm", "vectors", "--engine", engine, until="alive 1")
    assert "stopped or saved" in berth.fails("set", "vm", "--engine", "soft")
    berth("save", "vm")
    assert "has to be stopped" in berth.fails("set", "vm", "--engine", "soft", "--cpus", 2)
    berth("set", "vm", "--engine", "auto")
    assert berth.show("vm")["engine"] == "auto"
    berth("set", "vm", "--engine", "soft")
    berth("restore", "vm")
    berth.wait_for("vm", f"alive {berth.log('vm').count('alive') + 2}")
    assert berth.show("vm")["worker"]["engine"] == "soft"
    assert berth.log("vm").count("counting") == 1


@NO_KVM
def test_auto_takes_kvm_only_with_hardware_support(berth):
    berth.boot_guest("auto", "vectors", until="alive 1")
    assert berth.show("auto")["worker"]["engine"] == ("soft" if KVM_IS_PVM else "kvm")
    assert ("VT-x or AMD-V" in berth("doctor")) == KVM_IS_PVM


def churns(engine, cycles, *flags):
    result = run(engine, "churn", "--cycles", cycles, *flags)
    assert result.returncode == 0 and result.stdout in ("", "churning\n"), result
    assert f"restored {cycles} times" in result.stderr, result
    return result.stderr


def test_a_chain_of_children_misses_no_write(engine):
    churns(engine, 5, "--cycle", 30)


def test_live_snapshots_end_and_miss_no_write_under_the_fastest_writer(engine):
    told = churns(engine, 2, "--cycle", 50, "--live")
    assert len(re.findall("paused for", told)) == 4


def test_a_save_before_a_paravirtual_eoi_leaves_no_vector_in_service(engine, tmp_path):
    saved = run(engine, "in_service", "--until", "in service\n", "--save", tmp_path / "s")
    assert saved.returncode == 0, saved
    if engine == "soft":  # KVM makes no such offer where the CPU virtualizes its APIC
        assert "may skip the EOI: 1" in saved.stdout
    passes(engine, "in_service", "--restore", tmp_path / "s", "--new-generation")


def with_unhalt(engine, switches):
    return switches + ",pv-unhalt=on" * (engine == "soft")


def test_soft_boots_guests_without_paravirtual_spinlocks():
    assert passes("soft", "paravirtual") == "IPIs\nPASS\n"


def test_hypercalls_wake_vcpus_and_send_ipis(engine):
    output = passes(engine, "paravirtual", "--cpu-features", with_unhalt(engine, "pv-eoi=on"))
    needs_whole_cpu(engine, "hypercalls")
    assert output == "unhalt\nIPIs\nPASS\n"


@pytest.mark.parametrize("target", ["soft", pytest.param("kvm", marks=NO_KVM)])
def test_a_restore_loses_no_wake_up_flush_or_eoi(engine, target, tmp_path):
    switches = with_unhalt(engine, "x86-64-v3=on,rdtscp=off")
    flags = ["--cpu-features", switches, "--save", tmp_path / "s"]
    saved = run(engine, "restored", "--until", "waiting\n", *flags)
    assert saved.returncode == 0, saved
    passes(target, "restored", "--restore", tmp_path / "s", "--new-generation")


@NO_KVM
@NO_HUGE_PAGES
def test_saved_memory_gets_huge_pages_on_kvm_unless_forks_share_it(berth):
    def promoted(name):
        return berth.call("GET", f"/v1/vms/{name}/stats")["counters"].get("promoted_memory", 0)

    berth.boot_guest("a", "churn", "--engine", "kvm", "--cpus", 2, until="churning")
    berth("snapshot", "take", "a", "shared")
    berth("fork", "a", "copy", "--snapshot", "shared")
    berth.boot_guest("b", "churn", "--engine", "kvm", "--cpus", 2, until="churning")
    for _ in range(3):  # the guest notices a write that a step or a later child has lost
        berth("save", "b")
        berth("restore", "b")
        eventually(lambda: promoted("b"))
    assert berth.show("b")["state"] == "running" and "FAIL" not in berth.log("b")
    assert berth.show("copy")["state"] == "running" and promoted("copy") == 0


@NO_KVM
@NO_HUGE_PAGES
def test_a_restored_guest_has_huge_pages_on_kvm(tmp_path):
    run("kvm", "first_touch", "--until", "waiting\n", "--save", tmp_path / "s")
    flags = ["--restore", tmp_path / "s", "--new-generation", "--until", "touched\n", "--counters"]
    result = run("kvm", "first_touch", *flags)
    assert int(re.search(r'"pages_2m": (\d+)', result.stderr)[1]) > 0, result
