"""Lavapipe for the host, and a shared folder of Vulkan programs for the llm guest."""

import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

from harness import BIN, Berth

from tests.bench.gguf import MODELS

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
SOURCES = Path(__file__).with_name("gpu")
LAVAPIPE = CACHE / "lavapipe"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
CARD = "Test Card"  # lavapipe in disguise: see gpu/card.c
OLD_KERNEL = ["setarch", "--uname-2.6"]  # under which Linux gives that as its version

# Lavapipe takes minutes to compile llama.cpp's fused and batched shaders, so they are for the long
# form. All tests use the same settings, and so the same shaders.
LONG = os.environ.get("BERTH_TEST_GPU") == "all"
LLAMA_ENV = "env" if LONG else "env GGML_VK_DISABLE_FUSION=1"
LLAMA_FLAGS = "-m tiny.gguf -dev Vulkan0 -ngl 99 -c 256 -t 1 -fit off --no-warmup"
LLAMA_FLAGS += "" if LONG else " -ub 1"
LLAMA_SERVER = f"{LLAMA_ENV} llama-server {LLAMA_FLAGS} -np 1 --host 0.0.0.0 --port 8080"

# The flags of `berth exec` that pick the guest's driver. Its own is from Debian's backports.
MESAS = {"backports": [], "25.0": ["--env", "VK_DRIVER_FILES=/gpu/mesa-25.json"]}

# The forms of gpu/memory.comp.
MEMORY_SHADERS = {
    "load": "result = words[index]",
    "store": "words[index] = value",
    "unchecked_store": "rows[0][index] = value",
    "address_load": "result = address.word",
    "address_store": "address.word = value",
    "address_add": "result = atomicAdd(address.word, value)",
}


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def unpack(suites, folder, *packages):
    run(BIN.parent / "share/berth/debian-apt", suites, "unpack", CACHE / folder, *packages)
    return CACHE / folder


def waiting_for_orders(program):
    """A guest's script that leaves `program` between the FIFOs /run/orders and /run/answers."""
    service = f"systemd-run --same-dir sh -c '{program} <>/run/orders 1<>/run/answers'"
    return f"mkfifo /run/orders /run/answers; {service}"


def describe_driver(path, library):
    driver = {"library_path": str(library), "api_version": "1.4.0"}
    path.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))


def compile_c(name, output, *flags):
    headers = CACHE / "libraries-2/linux/include"
    run("gcc", "-O2", "-Wall", "-Werror", "-isystem", headers, SOURCES / name, "-o", output, *flags)


def compile_shader(name, output, *flags):
    compiler = LAVAPIPE / "usr/bin/glslangValidator"
    run(compiler, "--quiet", "--target-env", "vulkan1.2", *flags, SOURCES / name, "-o", output)


class GpuRig:
    """`folder` is for the guest's /gpu, and `environment` for whatever runs Vulkan on the host."""

    def __init__(self, folder):
        self.folder, self.fuse = folder, folder / "fuse"
        self.messages = []  # what daemons and their workers print
        packages = ("mesa-vulkan-drivers", "vulkan-validationlayers", "glslang-tools")
        unpack("bookworm,bookworm-backports", "lavapipe", "-t", "bookworm-backports", *packages)
        compile_c("card.c", folder / "card.so", "-shared", "-fPIC")
        describe_driver(folder / "card.json", folder / "card.so")
        self.lavapipe = LAVAPIPE / "usr/share/vulkan/icd.d/lvp_icd.json"
        self.environment = {
            "VK_DRIVER_FILES": f"{self.lavapipe}:{folder}/card.json",
            "LD_LIBRARY_PATH": str(LAVAPIPE / LIBRARIES),
            "MESA_SHADER_CACHE_DIR": str(CACHE / "shaders"),
            "BERTH_TEST_CARD_FUSE": str(self.fuse),
        }
        (CACHE / "shaders").mkdir(exist_ok=True)

    def add_guest_files(self):
        loader = LAVAPIPE / LIBRARIES / "libvulkan.so.1"
        for program in "compute", "memory":
            compile_c(f"{program}.c", self.folder / program, loader)
        compile_shader("compute.comp", self.folder / "compute.spv")
        for name, statement in MEMORY_SHADERS.items():
            compile_shader("memory.comp", self.folder / f"{name}.spv", f"-DSTATEMENT={statement}")
        MODELS["tiny"].write(self.folder / "tiny.gguf")
        older = unpack("trixie", "mesa-25", "mesa-vulkan-drivers")
        run("cp", older / LIBRARIES / "libvulkan_virtio.so", self.folder / "mesa-25.so")
        describe_driver(self.folder / "mesa-25.json", "/gpu/mesa-25.so")

    def validation(self):
        """More environment, under which Khronos's layer reports to `messages`."""
        settings = {"log_filename": "/dev/stderr", "report_flags": "error,warn,info"}
        settings["debug_action"] = "VK_DBG_LAYER_ACTION_LOG_MSG"
        lines = [f"khronos_validation.{key} = {value}\n" for key, value in settings.items()]
        (self.folder / "vk_layer_settings.txt").write_text("".join(lines))
        return {
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_LAYER_PATH": str(LAVAPIPE / "usr/share/vulkan/explicit_layer.d"),
            "VK_LAYER_SETTINGS_PATH": str(self.folder),
        }

    def complaints(self):
        """What the validation layer has found."""
        return [line for line in self.messages if re.search("Validation (Error|Warning)", line)]

    def serve(self, state, wrapper=(), **environment):
        """A Berth with its daemon running, for the caller to close."""
        berth = Berth(state)
        berth.wrapper += wrapper
        berth.environment |= self.environment | environment
        berth.start_daemon(stderr=subprocess.PIPE)

        def collect(stream):
            with stream:
                for line in stream:
                    self.messages.append(line.decode(errors="replace"))

        threading.Thread(target=collect, args=[berth.daemon.stderr], daemon=True).start()
        return berth

    def boot(self, berth, name, llm, *flags):
        """`llm` is linux_guest("llm"). The programs of `folder` want `--dir /gpu`."""
        machine = ["--image", llm.disk, "--cpus", 2, "--share", f"{self.folder}:/gpu", "--gpu"]
        berth.boot(name, *llm.flags, *machine, *flags)
        berth("wait", name, "--timeout", 280)


def guest_rig(folder):
    """For a fixture: a rig with the guest's files."""
    rig = GpuRig(folder)
    rig.add_guest_files()
    yield rig
    shutil.rmtree(folder)
