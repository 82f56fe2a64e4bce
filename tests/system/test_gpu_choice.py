"""Listing and choosing GPUs, without Vulkan in the guest."""

import pytest
from gpu_rig import CARD, GpuRig
from harness import GUESTS

MACHINE = ["--kernel", GUESTS / "echo.elf", "--memory", "64M"]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return GpuRig(tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def serve(rig, tmp_path):
    services = []
    yield lambda **environment: services.append(rig.serve(tmp_path, **environment)) or services[0]
    for service in services:
        service.close()


def start(berth, *flags):
    """The card that a VM gets, and what the user is told."""
    berth.run("rm", "--force", "vm")
    berth("create", *flags, "vm", *MACHINE)
    result = berth.run("start", "vm")
    assert result.returncode == 0, result.stderr
    return berth.show("vm")["worker"].get("gpu"), result.stderr.decode()


def test_the_discrete_card_comes_first_and_others_go_by_name_or_index(serve):
    berth = serve()
    gpus = {gpu["kind"]: gpu for gpu in berth.call("GET", "/v1/host")["gpus"]}
    assert gpus["discrete"]["default"] and not gpus["software"]["default"]
    assert f"{gpus['discrete']['index']}: {CARD}, discrete" in berth("doctor")
    for flag, kind in [
        ("--gpu", "discrete"),
        ("--gpu=LLVMpipe", "software"),
        (f"--gpu={gpus['software']['index']}", "software"),
    ]:
        card, told = start(berth, flag)
        assert (card["name"], told) == (gpus[kind]["name"], "")
    assert start(berth, "--gpu=none") == (None, "")

    berth("kill", "vm")
    for choice in ("Voodoo", "7"):
        berth("set", "vm", f"--gpu={choice}")
        message = berth.fails("start", "vm")
        assert choice in message and f"0 is {CARD}" in message
    assert "needs gpu" in berth.fails("create", "other", "--gpu-memory", "1G")


def test_a_software_device_never_stands_in_silently(serve, rig):
    card, told = start(serve(VK_DRIVER_FILES=str(rig.lavapipe)), "--gpu")
    assert card["kind"] == "software"
    assert "in software" in told and "llvmpipe" in told


def test_without_a_driver_the_start_fails_and_says_why(serve):
    berth = serve(VK_DRIVER_FILES="/nonexistent.json")
    assert "driver" in berth.call("GET", "/v1/host")["gpu_problem"]
    assert "none usable" in berth("doctor")
    berth("create", "vm", *MACHINE, "--gpu")
    assert "driver" in berth.fails("start", "vm")
    assert berth.show("vm")["state"] == "stopped"
    berth("set", "vm", "--gpu=none")
    berth("start", "vm")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("mkdir /sys/module/nvidia", "/dev/nvidiactl is missing"),
        ("install -Dm0 /dev/null /dev/dri/renderD128", "may not open /dev/dri/renderD128"),
    ],
    ids=["nodes", "mode"],
)
def test_doctor_says_what_keeps_the_service_from_a_card(serve, damage, cause):
    script = f"""mount -t tmpfs none /sys/module; mount --rbind /dev /mnt; mount -t tmpfs none /dev
        ln -s /mnt/null /mnt/urandom /dev; {damage}; exec setpriv --bounding-set=-all "$@" """
    berth = serve(wrapper=["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"])
    assert cause in berth.call("GET", "/v1/host")["gpu_access_problem"]
    assert cause in berth("doctor")


@pytest.mark.parametrize(("firmware", "sign"), [("bios", "@@@@"), ("uefi", "NVMe(")])
def test_firmware_finds_its_disk_beside_the_huge_window(serve, tmp_path_factory, firmware, sign):
    code = bytes.fromhex("baf803 b040 eeeeeeee f4ebfd")  # four times @ to the serial port; halt
    disk = tmp_path_factory.mktemp("disk") / "disk"
    disk.write_bytes((code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0"))
    serve().boot("vm", "--gpu", "--firmware", firmware, "--disk", disk, until=sign)
