"""Stock Mesa and real Vulkan programs in the llm guest, on lavapipe under the validation layer.
BERTH_TEST_GPU=all adds what is slow to compile."""

import json
import random
import re
import shutil
import subprocess
import sys
import urllib.request
import zlib

import pytest
from gpu_rig import (
    CARD,
    LIBRARIES,
    LLAMA_ENV,
    LLAMA_FLAGS,
    LLAMA_SERVER,
    LONG,
    MESAS,
    SOURCES,
    guest_rig,
    run,
    unpack,
)
from harness import PATIENCE, eventually

from tests.bench import native_llama

LIMIT_MIB = 512
SCREEN = (8192, 600)
PROMPT = "Once upon a time"
TOKENS = 24  # that are compared; llama.cpp may exit before its logger has printed the last ones
COMPLETE = [*LLAMA_FLAGS.split(), "-p", PROMPT, "-n", "64", "--temp", "0", "--no-display-prompt"]
PRODUCTS = "type_a=({}),type_b=f32,m=16,n=({}),k=256,bs=.1,1."
OPERATIONS = {
    "SCALE,CONCAT,ADD": "type=f32,ne(_a)?=.(10|11),",
    "MUL_MAT": PRODUCTS.format("q4_0", "1"),
}
if LONG:
    OPERATIONS["RMS_NORM,ARGMAX,SOFT_MAX"] = "type=f32,ne=.(16|32|64),"
    OPERATIONS["MUL_MAT"] = PRODUCTS.format("q4_0|f16", "1|9")

NO_LAYER = ["env", "BERTH_NO_LAYER=1"]
PLACES = [f"/programs/{LIBRARIES}{inside}" for inside in ("", "/pulseaudio", "/blas", "/lapack")]
PROGRAM = f"env LD_LIBRARY_PATH=/{LIBRARIES}:{':'.join(PLACES)} /programs/usr/bin"

both_mesas = pytest.mark.parametrize("mesa", MESAS)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    yield from guest_rig(tmp_path_factory.mktemp("gpu"))


def programs():
    """Debian 13's FFmpeg and Python, and wgpu from PyPI."""
    folder = unpack("trixie", "gpu-programs", "ffmpeg", "python3")
    if not (folder / "wheels").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--python-version=3.13"]
        run(*pip, "--only-binary=:all:", "--target", folder / "wheels", "wgpu")
    return folder


@pytest.fixture(scope="module")
def service(rig, tmp_path_factory, linux_guest):
    berth, llm = rig.serve(tmp_path_factory.mktemp("state"), **rig.validation()), linux_guest("llm")
    try:
        flags = ["--gpu-memory", f"{LIMIT_MIB}M", "--publish", 8080]
        flags += ["--append", f"{llm.append} video=Virtual-1:{SCREEN[0]}x{SCREEN[1]}"]
        flags += ["--share", f"{programs()}:/programs:ro"]
        rig.boot(berth, "vm", llm, *flags)
        eventually(lambda: any("Validation Layer Active" in line for line in rig.messages))
        yield berth
    finally:
        berth.close()
        shutil.rmtree(berth.state)


def usage(berth):
    counters = berth.call("GET", "/v1/vms/vm/stats")["counters"]
    return counters["gpu_contexts"], counters["gpu_memory"]


@pytest.fixture
def vm(service, rig):
    """After each test the host has freed everything, and the validation layer has found nothing."""
    rig.messages.clear()
    yield service
    eventually(lambda: usage(service) == (0, 0))
    assert rig.complaints() == []


def in_guest(*command, mesa="backports"):
    return ["exec", "vm", "--dir", "/gpu", *MESAS[mesa], "--", *command]


def serving(berth):
    """The compute program, once its first job is done."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = berth.popen(*in_guest("./compute", "serve"), **pipes)
    assert CARD.encode() in process.stdout.readline()
    assert process.stdout.readline() == b"correct\n"
    return process


@both_mesas
def test_the_layer_tells_the_real_driver_and_the_budget(vm, mesa):
    report = vm(*in_guest("vulkaninfo", mesa=mesa))
    assert set(re.findall(r"driverID *= (\w+)", report)) == {
        "DRIVER_ID_GOOGLE_SWIFTSHADER"
    }  # see card.c
    assert re.search(r"VK_EXT_memory_budget *: extension revision 1", report)
    assert re.search(rf"budget *= {LIMIT_MIB << 20} ", report)


@both_mesas
def test_without_the_layer_vulkaninfo_names_a_venus_device(vm, mesa):
    report = vm(*in_guest(*NO_LAYER, "vulkaninfo", mesa=mesa))
    assert re.search(rf"deviceName *= Virtio-GPU Venus \({CARD}\)", report)
    assert re.search(r"apiVersion *= 1\.3\.", report)
    version = re.search(r"driverInfo *= Mesa (\d+\.\d+)", report)[1]
    assert float(version) >= 26.1 if mesa == "backports" else version == mesa
    assert re.search(rf"size *= {LIMIT_MIB << 20} ", report)
    for feature in (
        "shaderFloat16",
        "shaderInt8",
        "shaderIntegerDotProduct",
        "subgroupSizeControl",
    ):
        assert re.search(rf"{feature} *= true", report)


@both_mesas
def test_thousands_of_odd_allocations_map_and_start_as_zeros(vm, mesa):
    lines = vm(*in_guest("./compute", "map", 1500, mesa=mesa)).splitlines()
    assert lines == [f"device: Virtio-GPU Venus ({CARD})", "correct", *["mapped 1500"] * 2]


@both_mesas
@pytest.mark.parametrize("has_layer", [True, False], ids=["layer", "plain"])
def test_past_the_memory_limit_the_guest_gets_a_vulkan_error_and_goes_on(vm, mesa, has_layer):
    report = vm(*in_guest(*([] if has_layer else NO_LAYER), "./compute", "exhaust", mesa=mesa))
    taken, code = re.search(r"refused after (\d+) MiB: (-\d+)\ncorrect\n$", report).groups()
    assert LIMIT_MIB - 64 <= int(taken) < LIMIT_MIB
    # Out of device memory; Mesa alone may also say out of host memory, or that the map failed.
    assert int(code) in ((-2,) if has_layer else (-1, -2, -5))


def test_a_killed_process_frees_all_and_disturbs_no_other(vm):
    with serving(vm) as survivor:
        alone = usage(vm)
        with serving(vm) as victim:
            assert usage(vm)[0] == 2 and usage(vm)[1] > alone[1]
            vm(*in_guest("pkill", "-KILL", "--newest", "--exact", "compute"))
            assert victim.wait(PATIENCE) == 137
        eventually(lambda: usage(vm) == alone)
        vm("pause", "vm")
        vm("resume", "vm")
        assert survivor.communicate(b"\n", PATIENCE)[0] == b"correct\n"


@pytest.mark.parametrize(("names", "parameters"), OPERATIONS.items(), ids=OPERATIONS)
def test_ggml_operations_match_the_cpu(vm, names, parameters):
    program = "/usr/libexec/x86_64-linux-gnu/ggml/test-backend-ops"
    selection = ["-b", "Vulkan0", "-o", names, "-p", parameters]
    report = vm(*in_guest(program, *selection), timeout=6 * PATIENCE)
    assert f"Device description: Virtio-GPU Venus ({CARD})" in report
    passed, total = re.search(r"(\d+)/(\d+) tests passed", report).groups()
    assert passed == total and int(total) > 0


@pytest.fixture(scope="module")
def native_tokens(service, rig):
    (rig.folder / "llama").mkdir()
    service(*in_guest("sh", "-c", native_llama.EXPORT, "sh", "llama"))
    environment = rig.environment | {"VK_DRIVER_FILES": str(rig.folder / "card.json")}
    command = native_llama.command(rig.folder / "llama", "llama-completion", environment)
    command = [*LLAMA_ENV.split(), *command, *COMPLETE]
    text = subprocess.check_output(command, env=environment, cwd=rig.folder, text=True)
    tokens = text.split()[:TOKENS]
    assert len(tokens) == TOKENS and len(set(tokens)) > 12
    return tokens


@both_mesas
def test_greedy_tokens_equal_those_of_a_native_run(vm, native_tokens, mesa):
    text = vm(*in_guest(*LLAMA_ENV.split(), "llama-completion", *COMPLETE, mesa=mesa))
    assert text.split()[:TOKENS] == native_tokens


def test_llama_server_answers_on_a_published_port_and_after_an_idle_save(vm, native_tokens):
    address = f"http://127.0.0.1:{vm.show('vm')['ports'][0]['host_port']}"
    question = json.dumps({"prompt": PROMPT, "n_predict": TOKENS, "temperature": 0}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answer():
        try:
            return json.load(direct.open(f"{address}/completion", question, PATIENCE))
        except OSError:
            return None

    command = in_guest(*LLAMA_SERVER.split())
    job = vm(command[0], "--detach", *command[1:]).strip()
    assert eventually(answer, PATIENCE)["content"].split() == native_tokens
    assert usage(vm)[1] > 0
    vm("set", "vm", "--idle-save", "1s")
    eventually(lambda: vm.show("vm")["state"] == "saved" and not vm.workers(), PATIENCE)
    assert answer()["content"].split() == native_tokens
    vm("set", "vm", "--idle-save=")
    vm("job", "kill", job)


def test_ffmpeg_filters_through_storage_images(vm, rig):
    width, height, tile = 64, 48, 8  # the filter blends neighbours, so only centres are compared
    colours = [[random.Random(f"{x} {y}").randbytes(4) for x in range(8)] for y in range(6)]
    rows = [b"".join(colour * tile for colour in row) * tile for row in colours]
    (rig.folder / "in.rgba").write_bytes(b"".join(rows))
    command = f"""{PROGRAM}/ffmpeg -v error -init_hw_device vulkan=gpu -filter_hw_device gpu
        -f rawvideo -pix_fmt rgba -s {width}x{height} -i in.rgba
        -vf hwupload,transpose_vulkan,hwdownload,format=rgba -f rawvideo -y out.rgba"""
    vm(*in_guest(*command.split()))
    turned = (rig.folder / "out.rgba").read_bytes()
    columns = [turned[4 * height * x :] for x in range(tile // 2, width, tile)]
    centres = [[column[4 * y :][:4] for column in columns] for y in range(tile // 2, height, tile)]
    assert centres == colours


def test_ffmpeg_gets_back_the_planes_that_it_uploads(vm):
    source = "-f lavfi -i testsrc2=size=318x178:duration=0.4,format=yuv420p"
    command = f"{PROGRAM}/ffmpeg -v error -init_hw_device vulkan {source} -f md5"
    filters = "null", "hwupload,hwdownload,format=yuv420p"
    plain, through = (vm(*in_guest(*command.split(), "-vf", one, "-")) for one in filters)
    assert plain.startswith("MD5=") and through == plain


def test_wgpu_computes(vm, rig):
    shutil.copy(SOURCES / "squares.py", rig.folder)
    command = f"env PYTHONPATH=/programs/wheels {PROGRAM}/python3 squares.py"
    device, squares = vm(*in_guest(*command.split())).splitlines()
    assert CARD in device and json.loads(squares) == [n * n for n in range(256)]


def test_a_screenshot_of_a_very_wide_screen_has_every_pixel(vm, rig):
    width, height = SCREEN
    pixels = random.Random(2).randbytes(4 * width * height)
    (rig.folder / "screen").write_bytes(pixels)
    unbind = "echo 0 | tee /sys/class/vtconsole/vtcon*/bind"
    vm(*in_guest("sh", "-c", f"{unbind}; cat screen >/dev/fb0"))
    rgb = bytearray(3 * width * height)
    rgb[0::3], rgb[1::3], rgb[2::3] = pixels[2::4], pixels[1::4], pixels[0::4]
    rows = b"".join(b"\0" + rgb[at : at + 3 * width] for at in range(0, len(rgb), 3 * width))

    def shown():
        png = vm.request("GET", "/v1/vms/vm/screenshot").body
        return zlib.decompressobj().decompress(png.partition(b"IDAT")[2])

    eventually(lambda: shown() == rows)


def test_a_lost_device_fails_the_job_and_the_vm_can_stop(service, rig):
    with serving(service) as process:
        rig.fuse.touch()
        output = process.communicate(b"\n", PATIENCE)[0]
    rig.fuse.unlink()
    assert process.returncode != 0 and b"correct" not in output
    eventually(lambda: any("lost its GPU" in line for line in rig.messages))
    assert "correct" in service(*in_guest("./compute"))
    service("stop", "vm", "--timeout", 280)
