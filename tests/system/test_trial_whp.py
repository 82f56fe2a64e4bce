"""The trial against the WHP double's faults, under Wine."""

import base64
import json
import re
import struct
from pathlib import Path

import pytest
from harness import GUESTS
from test_whp import Host, on_the_double, programs  # noqa: F401

pytestmark = on_the_double


@pytest.fixture
def host(programs, tmp_path):  # noqa: F811
    return Host(programs, tmp_path)


def must(result):
    assert result.returncode == 0, result
    return result.stdout


def whp_of(berth):
    return json.loads(berth("doctor", "--json").stdout)["engines"][0]


def boot(berth, name, guest, *flags):
    machine = ["--kernel", GUESTS / f"{guest}.elf", "--memory", "64M", "--cpus", 2]
    must(berth("create", name, *machine, "--network", "none", *flags))
    return berth("start", name)


def engine_of(berth, name):
    return json.loads(must(berth("show", "--json", name)))["worker"]["engine"]


def leave_saved(host, name, guest):
    """Leaves a VM that was saved on a sound hypervisor, and returns the state folder."""
    state = Path(host.environment["BERTH_STATE"])
    with host.daemon() as berth:
        must(boot(berth, name, guest))
        must(berth("save", name))
        (state / "vms" / name).rename(state / name)  # or it is removed with the daemon
    (state / name).rename(state / "vms" / name)
    return state


def await_check(host, name, folder):
    """Has the trial's guest check everything once more."""
    (folder / "keys").write_text("?")
    with (folder / "keys").open() as keys:
        must(host.run("berth", "console", name, stdin=keys))
    must(host.run("berth", "wait", name, "--log", "checked", "--timeout", 60))


@pytest.mark.parametrize(
    ("fault", "off"),
    [
        ("", []),
        ("refuses-tracking", ["dirty-tracking"]),
        ("loses-dirty-pages", ["dirty-tracking"]),
        ("refuses-views", ["file-views"]),
        ("stale-after-discard", ["balloon"]),
        ("rejects-extras", ["extras"]),
        ("drops-deadline-timer", ["tsc-deadline"]),
        ("breaks-x2apic", ["x2apic"]),
        ("garbles-hypercalls", ["hypercalls"]),
        ("drops-doorbells", ["ioeventfd"]),
    ],
)
def test_only_what_is_broken_is_turned_off(host, fault, off):
    host.environment["BERTH_WHP_DOUBLE"] = fault
    with host.daemon() as berth:
        whp = whp_of(berth)
    assert whp["usable"] and not whp["provisional"], whp
    assert [fallback["name"] for fallback in whp["fallbacks"]] == off, whp


def test_a_vm_that_names_a_hypervisor_with_many_faults_is_protected_too(host, tmp_path):
    faults = "breaks-x2apic,stale-after-discard,refuses-views,loses-dirty-pages"
    host.environment["BERTH_WHP_DOUBLE"] = faults
    with host.daemon() as berth:
        must(boot(berth, "vm", "trial", "--engine", "whp"))
        for _ in range(2):
            must(berth("save", "vm"))
            must(berth("restore", "vm"))
        await_check(host, "vm", tmp_path)
        must(berth("kill", "vm"))
        off = {fallback["name"] for fallback in whp_of(berth)["fallbacks"]}
    assert off == {"x2apic", "balloon", "file-views", "dirty-tracking"}


def test_a_verdict_outlasts_the_daemon_and_not_the_selftest(host):
    (leave_saved(host, "old", "echo") / "verdict.json").unlink()
    host.environment["BERTH_WHP_DOUBLE"] = "breaks-x2apic"
    with host.daemon() as berth:
        assert re.search(
            r"what auto picks\n +x2apic is off, so .*: .*x2APIC", berth("doctor").stdout
        )
        started = berth("start", "old")
        assert started.returncode == 0 and "such as x2apic" in started.stderr, started
        must(boot(berth, "new", "echo"))
        assert (engine_of(berth, "old"), engine_of(berth, "new")) == ("soft", "whp")
    host.environment["BERTH_WHP_DOUBLE"] = ""
    with host.daemon() as berth:
        assert len(whp_of(berth)["fallbacks"]) == 1
        must(berth("doctor", "--selftest"))
        assert whp_of(berth)["fallbacks"] == []


def test_a_state_with_doorbells_goes_on_where_they_are_lost(host, tmp_path):
    state = leave_saved(host, "vm", "trial")
    verdict = json.loads((state / "verdict.json").read_text())
    verdict["fallbacks"] = [{"name": "ioeventfd", "effect": "", "reason": ""}]
    (state / "verdict.json").write_text(json.dumps(verdict))
    host.environment["BERTH_WHP_DOUBLE"] = "drops-doorbells"
    with host.daemon() as berth:
        must(berth("restore", "vm"))
        assert engine_of(berth, "vm") == "whp"
        await_check(host, "vm", tmp_path)


def test_a_refused_token_is_named_with_the_setting_that_helps(host):
    host.environment["BERTH_WHP_DOUBLE"] = "refuses-restricted-token"
    with host.daemon() as berth:
        whp = whp_of(berth)
        assert not whp["usable"] and "`relax_confinement = token`" in whp["reason"], whp
    (Path(host.environment["BERTH_STATE"]) / "berthd.conf").write_text("relax_confinement = token")
    with host.daemon() as berth:
        told = berth("doctor").stdout
        assert "whp: usable" in told and "weakened by relax_confinement = token" in told
        must(boot(berth, "vm", "echo"))
        assert engine_of(berth, "vm") == "whp"


def test_a_crash_leaves_its_code_and_a_minidump_for_the_bundle(host, tmp_path):
    host.environment["BERTH_WHP_DOUBLE"] = "crashes"
    code = "exit code 0xc0000005 (access violation)"
    with host.daemon() as berth:
        must(berth("doctor", "--bundle", tmp_path / "bundle"))
        boot(berth, "vm", "echo", "--engine", "whp")
        must(berth("wait", "vm", "--for", "stopped"))
        assert code in berth("show", "vm").stdout
    bundle = json.loads((tmp_path / "bundle").read_text())
    assert code in bundle["verdict"]["failure"] and bundle["host"]["auto_engine"] == "soft"
    crash = next(crash for crash in bundle["crashes"] if crash["role"] == "whp")
    frames = crash["dump"]["backtrace"]
    assert frames[0].startswith("WinHvPlatform.dll+") and frames[1].startswith("berthd.exe+")

    # By Microsoft's layouts: the directory of streams, the exception, and the thread's context.
    dump = base64.b64decode(crash["minidump"])
    signature, _, count, directory = struct.unpack_from("<4s3I", dump)
    streams = {
        kind: at for kind, _, at in struct.iter_unpack("<3I", dump[directory:][: 12 * count])
    }
    assert signature == b"MDMP" and struct.unpack_from("<I", dump, streams[6] + 8) == (0xC0000005,)
    size, at = struct.unpack_from("<2I", dump, streams[6] + 160)
    used = [i for i, (word,) in enumerate(struct.iter_unpack("<Q", dump[at:][:size])) if word]
    assert used == [0x30 // 8, 0x98 // 8, 0xF8 // 8]  # the flags, RSP and RIP


def test_the_bundle_has_what_the_hypervisor_and_the_workers_token_say(host):
    with host.daemon() as berth:
        bundle = json.loads(must(berth("doctor", "--bundle", "-")))
    assert [engine["passed"] for engine in bundle["selftest"]["engines"]] == [True, True]
    worker = bundle["worker"]
    assert worker["hypervisor"]["capabilities"]["0x0000"] == ["0000000000000001"]
    assert any(line.startswith("0000000d.02: 00000100") for line in worker["hypervisor"]["cpuid"])
    groups = {
        group["sid"]: group["attributes"] for group in worker["confinement"]["token"]["groups"]
    }
    assert groups["S-1-5-32-544"] & 0x10  # the administrators, for denying only
    assert not re.search(r"S-1-5-21-\d", json.dumps(bundle))
