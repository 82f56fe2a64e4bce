"""A card's memory in the gpu_window guest: on the host's own cards, and on a test card that has
the memory types and the faults of a discrete one."""

import json
import os
import re
import subprocess

import pytest
from gpu_rig import CARD, LAVAPIPE, LIBRARIES, OLD_KERNEL, GpuRig
from harness import BIN, CAN_OPEN_KVM, GUESTS, PATIENCE
from rig import Rig, berth_files, libraries

RADV, NVIDIA, NVK = ({"BERTH_TEST_CARD_DRIVER": str(number)} for number in (3, 4, 24))
UNCACHED_RAM, VRAM, CACHED_RAM = 1, 2, 3  # the test card's mappable types
ALL_OFFERED = {
    UNCACHED_RAM: "offered, uncached",
    VRAM: "offered, uncached",
    CACHED_RAM: "offered, cached",
}
ONLY_CACHED = {
    UNCACHED_RAM: "withheld, cached",
    VRAM: "withheld, cached",
    CACHED_RAM: "offered, cached",
}

needs_kvm = pytest.mark.skipif(not CAN_OPEN_KVM, reason="/dev/kvm is not accessible")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return GpuRig(tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def serve(rig, tmp_path):
    """Starts the daemon, under the validation layer."""
    services = []

    def start(driver, lacks="", wrapper=()):
        environment = rig.validation() | driver | {"BERTH_TEST_CARD_LACKS": lacks}
        services.append(rig.serve(tmp_path, wrapper, **environment))
        return services[-1]

    rig.messages.clear()
    yield start
    services[-1].close()
    assert [line for line in rig.messages if re.search("Validation Error|^GPU:", line)] == []


def types_mapped(berth, engine, card="auto"):
    """Runs the guest to its end, and gives what it says of each type."""
    berth.boot_guest("vm", "gpu_window", f"--gpu={card}", "--engine", engine)
    reason, log = berth.wait_stopped("vm"), berth.log("vm")
    assert reason["code"] == "power_off" and "PASS" in log, (reason, log)
    berth("rm", "vm")
    return {int(number): text for number, text in re.findall(r"type (\d+): ([a-z, ]+)", log)}


@needs_kvm
@pytest.mark.parametrize("wrapper", [[], OLD_KERNEL], ids=["this_kernel", "old_kernel"])
def test_kvm_maps_the_memory_of_each_card_of_this_host(berth, wrapper):
    berth.wrapper = wrapper
    berth.restart_daemon()
    cards = berth.call("GET", "/v1/host")["gpus"]
    usable = [card for card in cards if card["usable"] and "engine_problem" not in card]
    assert usable
    for card in usable:
        types = types_mapped(berth, "kvm", card["index"])
        print(card["name"], types)
        assert any(text.startswith("offered") for text in types.values())


def test_soft_offers_every_type(serve):
    assert types_mapped(serve(RADV), "soft") == ALL_OFFERED


@needs_kvm
def test_an_old_kvm_is_given_no_page_of_a_driver_that_uses_ttm(serve):
    assert types_mapped(serve(RADV, "ram vram", OLD_KERNEL), "kvm") == ONLY_CACHED


@needs_kvm
def test_an_old_kvm_keeps_the_memory_that_stays_in_the_card(serve):
    types = types_mapped(serve(NVIDIA, "ram", OLD_KERNEL), "kvm")
    assert types == ONLY_CACHED | {VRAM: "offered, uncached"}


@needs_kvm
def test_a_guest_keeps_its_memory_from_soft_to_an_old_kvm_and_back(rig, tmp_path):
    def run(engine, lacks, *flags, keys=""):
        command = [*OLD_KERNEL, BIN / "run_machine", "--gpu", "--engine", engine, "--memory", "64"]
        command += ["--kernel", GUESTS / "gpu_window.elf", "--append", "wait", *flags]
        command += ["--cpu-features", "x86-64-v2=on,rdtscp=off"]  # which any KVM has
        environment = rig.environment | RADV | {"BERTH_TEST_CARD_LACKS": lacks}
        return subprocess.check_output(
            command,
            input=keys,
            env=os.environ | environment,
            cwd=tmp_path,
            text=True,
            timeout=PATIENCE,
        )

    assert "withheld" not in run("soft", "", "--until", "round 1.", "--save", "first")
    flags = ["--restore", "first", "--until", "round 2.", "--save", "second"]
    assert run("kvm", "ram vram", *flags, keys=" ").lstrip().startswith("round 2.")
    assert run("soft", "", "--restore", "second", keys=" .").endswith("round 3.\nPASS\n")


@needs_kvm
def test_a_card_that_cannot_work_on_an_old_kvm_is_refused_by_name(serve):
    berth = serve(NVK, "import", OLD_KERNEL)
    told = f"memory of {CARD} on Linux 2.6.* use Linux 6.13 or later, or --engine soft"
    assert re.search(told, berth("doctor"))
    berth("create", "refused", "--gpu", "--engine", "kvm", "--firmware", "bios")
    assert re.search(told, berth.fails("start", "refused"))
    assert types_mapped(berth, "soft") == ALL_OFFERED


@needs_kvm
def test_a_page_that_kvm_cannot_map_stops_the_vm_with_the_cause(serve):
    berth = serve(NVIDIA, "vram")
    berth.boot_guest("vm", "gpu_window", "--gpu", "--engine", "kvm")
    assert re.search("the GPU's driver.* --engine soft", berth.wait_stopped("vm")["message"])


@pytest.mark.skipif("BERTH_LONG_TESTS" not in os.environ, reason="takes minutes; see building.md")
def test_kvm_on_amd_v_maps_a_large_blob_without_a_fault_for_each_page(rig, tmp_path):
    folder = LAVAPIPE / LIBRARIES
    vulkan = [folder / "libvulkan.so.1", folder / "libvulkan_lvp.so"]
    files = {f"/lib/x86_64-linux-gnu/{library.name}": library for library in vulkan}
    files |= libraries(*vulkan, search=folder) | berth_files()
    files |= {"/etc/vulkan/icd.d/lavapipe.json": rig.lavapipe, "/guest": GUESTS / "gpu_window.elf"}
    script = "step window run_machine --engine kvm --gpu --kernel /guest --memory 64 --counters"
    output = Rig("amd", files).run(script + " --cpus 2", tmp_path)["window"].output
    assert "PASS" in output
    counters = json.loads(output[output.index("{") :])
    pages_touched = (32 << 20) // 4096
    # The guest has unmapped another blob since, which must not have dropped these pages.
    assert counters["pages_4k"] >= pages_touched > 8 * counters["page_faults"]
