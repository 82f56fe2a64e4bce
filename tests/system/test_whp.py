"""The whp engine. On Linux it runs on the double, under Wine; on Windows, on the hypervisor."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import GUESTS, PATIENCE

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "out/win-release"
IS_WINE = os.name != "nt"
on_the_double = pytest.mark.skipif(not IS_WINE, reason="it needs the double's counters or quirks")

# Between them, each other reading of the API that the double knows.
READINGS = [
    "host-cpuid,keeps-more-msrs,hypercalls-fault,ordered-registers,lasting-windows",
    "keeps-fewer-msrs,exits-on-ram,rejects-extras",
]
# With the host's CPUID the guest would be told of AMD's XSAVE layout, and the double has Intel's.
SAME_LAYOUT = ["--cpu-features", "avx512=off"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Berth's programs, which on Linux have the double beside them."""
    root = tmp_path_factory.mktemp("whp")
    shutil.copytree(ROOT / "out/share/berth/selftest", root / "share/berth/selftest")
    (root / "bin").mkdir()
    files = [BUILD / "bin" / f"{name}.exe" for name in ("run_machine", "berth", "berthd")]
    for file in files + [BUILD / "whp-double/WinHvPlatform.dll"] * IS_WINE:
        shutil.copy(file, root / "bin")
    yield root / "bin"
    shutil.rmtree(root)


class Host:
    def __init__(self, programs, folder):
        self.programs, self.report = programs, folder / "report"
        self.launcher = [ROOT / "tests/wine"] * IS_WINE
        self.environment = os.environ | {"BERTH_WHP_DOUBLE_REPORT": str(self.report)}
        self.environment["BERTH_STATE"] = str(folder / "state")

    def run(self, program, *arguments, **options):
        command = [*self.launcher, self.programs / f"{program}.exe", *arguments]
        return subprocess.run(
            [str(word) for word in command],
            env=self.environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
            **({"stdin": subprocess.DEVNULL} | options),
        )

    def machine(self, *arguments, engine="whp", **options):
        flags = ["--engine", engine, "--cpus", 2, "--memory", 64, "--timeout", PATIENCE - 10]
        return self.run("run_machine", *flags, *arguments, **options)

    def guest(self, name, *flags, **options):
        return self.machine("--kernel", GUESTS / f"{name}.elf", *flags, **options)

    def passes(self, name, *flags):
        result = self.guest(name, *flags)
        assert result.stdout.endswith("PASS\n") and result.returncode == 0, result
        return result.stdout

    def reports(self):
        lines = self.report.read_text().splitlines() if self.report.exists() else []
        return [json.loads(line) for line in lines]

    @property
    def counters(self):
        """The double's, of the last partition."""
        return self.reports()[-1]

    @contextlib.contextmanager
    def daemon(self):
        state = Path(self.environment["BERTH_STATE"])
        command = [*self.launcher, self.programs / "berthd.exe"]
        with subprocess.Popen(command, env=self.environment, stderr=subprocess.PIPE) as daemon:
            try:
                assert any(b"listening" in line for line in daemon.stderr)
                yield lambda *arguments: self.run("berth", *arguments)
            finally:
                for vm in state.glob("vms/*"):
                    self.run("berth", "rm", "--force", vm.name)
                daemon.kill()
                daemon.stderr.close()


@pytest.fixture
def host(programs, tmp_path):
    """A test fails if the double had to reject a call or a vCPU's state."""
    host = Host(programs, tmp_path)
    yield host
    assert [line for line in host.reports() if "rejected" in line or line["invalid_states"]] == []


@pytest.mark.parametrize(("guest", "status"), [("reboot", 10), ("panic", 11), ("triple_fault", 12)])
def test_endings_are_told_apart(host, guest, status):
    result = host.guest(guest)
    assert result.returncode == status and guest in result.stderr, result


def test_the_task_priority_shadows_debug_traps_and_the_tsc_survive_exits(host):
    host.passes("exits")


def test_tasks_and_virtual_8086_mode(host):
    host.passes("legacy")


@on_the_double
@pytest.mark.parametrize("reading", READINGS)
def test_guests_run_under_the_other_readings(host, reading):
    host.environment["BERTH_WHP_DOUBLE"] = reading
    for guest in ("exits", "smp", "timers", "faults"):
        host.passes(guest, *SAME_LAYOUT)
    result = host.guest("churn", "--cycle", 50, "--cycles", 2, *SAME_LAYOUT)
    assert result.returncode == 0 and "FAIL" not in result.stdout, result


@on_the_double
@pytest.mark.parametrize("reading", ["", "hypercalls-fault"])
def test_hypercalls_wake_vcpus_and_send_ipis(host, reading):
    host.environment["BERTH_WHP_DOUBLE"] = reading
    assert host.passes("paravirtual") == "unhalt\nIPIs\nPASS\n"
    assert host.counters["exits_exception" if reading else "exits_hypercall"] > 50


def test_a_restore_loses_no_wake_up_flush_or_eoi(host, tmp_path):
    saved = host.guest("restored", "--until", "waiting\n", "--save", tmp_path / "s", engine="soft")
    assert saved.returncode == 0, saved
    host.passes("restored", "--restore", tmp_path / "s", "--new-generation")


def test_timers_without_their_aids(host):
    switches = "x2apic=off,tsc-deadline=off,pv-eoi=off,halt-polling=off"
    assert host.passes("timers", "--cpu-features", switches) == "skipped EOIs: 0\nPASS\n"


@on_the_double
def test_paravirtual_eoi_spares_nine_exits_in_ten(host):
    def exits_per_interrupt(switch):
        host.passes("costs", "--cpu-features", f"pv-eoi={switch}")
        assert host.counters["interrupts_injected"] >= 200
        return host.counters["exits_eoi"] / host.counters["interrupts_injected"]

    assert exits_per_interrupt("off") == 1
    assert exits_per_interrupt("on") <= 0.1


@on_the_double
def test_an_msr_exit_makes_two_register_calls_at_the_most(host):
    host.passes("exits")  # which has one in the shadow of STI
    assert host.counters["most_calls_per_msr_exit"] == 2
    host.passes("smp", "--cpus", 5)  # and this, NMIs
    assert host.counters["exits_msr"] > 400 and host.counters["most_calls_per_msr_exit"] <= 2


@on_the_double
def test_an_msr_that_the_hypervisor_faults_on_still_works(host):
    host.environment["BERTH_WHP_DOUBLE"] = "no-msr-actions"
    assert "TSC deadline" in host.passes("timers")
    assert host.counters["exits_exception"] >= 20


@on_the_double
@pytest.mark.parametrize(("switch", "exits"), [("on", range(100)), ("off", range(2000, 2100))])
def test_doorbells_spare_exits(host, switch, exits):
    host.passes("doorbell", "--cpu-features", f"ioeventfd={switch}")
    assert host.counters["exits_memory"] in exits


def test_snapshots_miss_no_write_and_unmap_nothing(host):
    for flags in (["--cycles", 3], ["--cycles", 1, "--live"]):
        result = host.guest("churn", "--cycle", 50, *flags)
        assert result.returncode == 0 and "FAIL" not in result.stdout, result
        assert f"restored {flags[1]} times" in result.stderr
    if IS_WINE:
        assert any(line["dirty_queries"] > 1 for line in host.reports())
        assert not any(line["unmap_calls"] for line in host.reports())


def test_vector_registers_move_between_soft_and_whp(host, tmp_path):
    output, restore = "", []
    for turn, engine in enumerate(["whp", "soft", "whp", "whp", "soft"]):
        flags = ["--until", f"alive {output.count('alive') + 2}\n", "--save", tmp_path / str(turn)]
        result = host.guest("vectors", *flags, *restore, engine=engine)
        assert result.returncode == 0, result
        output, restore = output + result.stdout, ["--restore", tmp_path / str(turn)]
    lines = output.splitlines()[:-1]
    assert lines == ["counting", *(f"alive {n}" for n in range(1, len(lines)))]


@on_the_double
def test_a_feature_that_the_hypervisor_lacks_is_withheld_and_named(host, tmp_path):
    saved = host.guest("vectors", "--until", "alive 1", "--save", tmp_path / "s")
    assert saved.returncode == 0, saved
    host.environment["BERTH_WHP_DOUBLE"] = "no-aes"
    assert "\naes absent" in host.passes("features")
    result = host.guest("vectors", "--restore", tmp_path / "s")
    assert result.returncode == 1 and re.search("hypervisor .* lacks .*: aes", result.stderr)


def test_linux_boots_and_moves_to_soft_and_back(host, busybox, tmp_path):
    flags = ["--memory", 256, *busybox.flags, "--append", "console=ttyS0", *SAME_LAYOUT]
    host.environment["BERTH_WHP_DOUBLE"] = "host-cpuid"
    booted = host.machine(*flags, "--until", "busybox# ", "--save", tmp_path / "0")
    assert booted.returncode == 0, booted
    for line in ("x2apic enabled", "kvm_guest_apic_eoi_write", "TSC deadline timer", "2 CPUs"):
        assert line in booted.stdout
    assert not re.search("unchecked MSR|WARNING: CPU|Call Trace", booted.stdout)
    if IS_WINE:
        assert host.counters["most_calls_per_msr_exit"] <= 2
        assert host.counters["runs_with_debug_registers_armed"] == 0
        assert host.counters["exits_first_touch"] <= 3 * 256 // 2
        assert host.counters["faults_in_hypervisor"] == 0
    typed = tmp_path / "typed"
    typed.write_bytes(
        b"n=$((n+1)); taskset 2 sleep 0.1; echo turn $n $(cat /proc/sys/kernel/tainted) over\n"
    )
    for turn, engine in enumerate(["soft", "whp"], 1):
        host.environment["BERTH_WHP_DOUBLE"] = READINGS[0]
        states = ["--restore", tmp_path / str(turn - 1), "--save", tmp_path / str(turn)]
        with typed.open() as keys:
            result = host.machine(
                *flags, *states, "--until", f"turn {turn} 0 over", engine=engine, stdin=keys
            )
        assert result.returncode == 0, result


def test_uefi_runs_from_rom_and_writes_its_flash(host, tmp_path):
    firmware = BUILD / "share/berth/firmware"
    variables = Path(shutil.copy(firmware / "OVMF_VARS_4M.fd", tmp_path))
    flags = ["--firmware", firmware / "OVMF_CODE_4M.fd", "--variables", variables]
    result = host.machine(*flags, "--memory", 256, "--until", "BdsDxe")
    assert result.returncode == 0, result
    assert variables.read_bytes() != (firmware / "OVMF_VARS_4M.fd").read_bytes()


def test_the_selftest_passes_on_both_engines_and_auto_takes_whp(host):
    with host.daemon() as berth:
        result = berth("doctor", "--selftest", "--json")
        assert result.returncode == 0, result
        assert "whp: usable, and what auto picks" in berth("doctor").stdout
    engines = json.loads(result.stdout)["engines"]
    assert [(engine["name"], engine["passed"]) for engine in engines] == [
        ("whp", True),
        ("soft", True),
    ]
    for engine in engines:
        assert engine["exit_ns"] > 0 and engine["wakeups_per_second"] > 0
        assert len(engine["guests"]) == len(
            list((host.programs.parent / "share/berth/selftest").iterdir())
        )


@on_the_double
def test_auto_says_that_a_broken_hypervisor_is_and_uses_soft(host):
    host.environment["BERTH_WHP_DOUBLE"] = "drops-interrupts"
    why = "whp cannot run a test guest on this host: the guest was stuck"
    with host.daemon() as berth:
        berth("create", "vm", "--kernel", GUESTS / "echo.elf", "--memory", "64M")
        started = berth("start", "vm")
        assert started.returncode == 0 and why in started.stderr, started
        assert json.loads(berth("show", "--json", "vm").stdout)["worker"]["engine"] == "soft"
        doctor = berth("doctor").stdout
        assert why in doctor and "soft: usable, and what auto picks" in doctor
        assert "it will be tried again" in doctor
    assert not Path(host.environment["BERTH_STATE"], "verdict.json").exists()


@on_the_double
def test_the_selftest_fails_with_the_cause(host):
    host.environment["BERTH_WHP_DOUBLE"] = "runs-nothing"
    with host.daemon() as berth:
        result = berth("doctor", "--selftest")
    assert result.returncode == 1 and "the whp engine failed" in result.stderr, result
    assert re.search(
        r"whp: FAIL\n  probe +FAIL: .*exit reason 0x6.*soft: pass", result.stdout, re.S
    )


@on_the_double
def test_a_host_without_the_hypervisor_is_told_how_to_get_it(host):
    host.environment["BERTH_WHP_DOUBLE"] = "absent"
    assert "HypervisorPlatform" in host.guest("power_off").stderr
    assert host.guest("power_off", engine="auto").returncode == 0
