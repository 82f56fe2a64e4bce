"""Berth's own Vulkan driver in container images, on lavapipe."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from containers import add_file
from gpu_rig import CARD, LIBRARIES, GpuRig, compile_c, compile_shader, unpack

KIT = "/run/berth/kit/gpu"
LINKER = "ld-linux-x86-64.so.2"
COMPUTED = f"device: Virtio-GPU Venus ({CARD})\ncorrect\n"
OURS = {f"{KIT}/libvulkan_virtio.so", f"{KIT}/berth-layer.so"}

# Prints the libraries of Vulkan that the compute program has loaded once its job is done.
MAPPED = """mkfifo /dev/shm/$$
./compute serve <>/dev/shm/$$ | {
    read -r device; read -r result; test "$result" = correct || exit
    grep -o '/.*\\(vulkan\\|berth-layer\\).*' /proc/$(pidof compute)/maps; killall compute; }"""


def debian_11():
    root = unpack("bullseye", "debian-11", "libc6-dev", "libvulkan1", "vulkan-tools")
    link = root / "lib64" / LINKER
    if link.readlink().is_absolute():  # so it leads to the host's
        link.unlink()
        link.symlink_to(f"../lib/x86_64-linux-gnu/{LINKER}")
    return root


def libraries_of(root, *programs):
    """The files under `root` that the programs load, by the names that they ask for."""
    folders = [root / LIBRARIES, root / LIBRARIES.removeprefix("usr/")]
    linker = next(folder / LINKER for folder in folders if (folder / LINKER).exists())
    found = {LINKER: linker}
    for program in programs:
        command = [linker, "--library-path", ":".join(map(str, folders)), "--list", program]
        listing = subprocess.check_output(command, text=True)
        found |= {name: Path(path) for name, path in re.findall(r"\t(lib\S+) => (\S+)", listing)}
    assert all(path.is_relative_to(root) for path in found.values()), found
    return found


def image_import(berth, name, root_tarball, libraries, files=()):
    """BusyBox's root with these libraries, and other files by their paths."""
    path = shutil.copy(root_tarball, berth.state.with_name(f"{berth.state.name}-{name}.tar"))
    members = {f"{LIBRARIES}/{library}": file for library, file in libraries.items()} | dict(files)
    with tarfile.open(path, "a") as tar:
        for member, file in members.items():
            add_file(tar, member, file.read_bytes(), mode=0o755)
        if LINKER in libraries:
            add_file(
                tar, f"lib64/{LINKER}", type=tarfile.SYMTYPE, linkname=f"/{LIBRARIES}/{LINKER}"
            )
    berth("image", "import", path, name)
    path.unlink()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Its folder has programs for glibc 2.31, and that time's loader in old/."""
    rig, old = GpuRig(tmp_path_factory.mktemp("gpu")), debian_11()
    rig.folder.chmod(0o755)
    loader = old / LIBRARIES / "libvulkan.so.1"
    linking = [f"-B{old / LIBRARIES}", f"-L{old / LIBRARIES}", "-Wl,--allow-shlib-undefined"]
    compile_c("compute.c", rig.folder / "compute", f"--sysroot={old}", *linking, loader)
    compile_shader("compute.comp", rig.folder / "compute.spv")
    shutil.copy(old / "usr/bin/vulkaninfo", rig.folder)
    (rig.folder / "old").mkdir()
    shutil.copy(loader, rig.folder / "old")
    yield rig
    shutil.rmtree(rig.folder)


@pytest.fixture(scope="module")
def service(rig, tmp_path_factory):
    berth = rig.serve(tmp_path_factory.mktemp("state"))
    try:
        yield berth
    finally:
        berth.close()
        shutil.rmtree(berth.state)


def machine(rig):
    return [f"--gpu={CARD}", "--share", f"{rig.folder}:/gpu:ro"]


@pytest.fixture(scope="module")
def old(service, rig, root_tarball):
    """The service, with the VM "old": Debian 11's libraries, and nothing of Vulkan."""
    libraries = libraries_of(debian_11(), rig.folder / "vulkaninfo", rig.folder / "compute")
    del libraries["libvulkan.so.1"]
    libraries["libpthread.so.0"] = libraries["libc.so.6"].with_name("libpthread.so.0")
    image_import(service, "debian-11", root_tarball, libraries)
    service.boot("old", "--image", "debian-11", *machine(rig))
    service("wait", "old")
    return service


def in_old(*flags):
    return ["exec", "old", "--dir", "/gpu", *flags, "--"]


def test_a_user_computes_in_an_old_image_that_has_no_vulkan(old):
    loaded = old(*in_old("--user", "builder"), "sh", "-c", MAPPED)
    assert set(loaded.split()) == {*OURS, f"{KIT}/lib/libvulkan.so.1"}


@pytest.mark.parametrize("folder", ["/nowhere", "/gpu/old"], ids=["our-loader", "old-loader"])
def test_the_layer_tells_the_real_driver_whatever_the_library_path(old, folder):
    report = old(*in_old("--env", f"LD_LIBRARY_PATH={folder}"), "./vulkaninfo")
    assert ("Instance Version: 1.2.162" in report) == (folder == "/gpu/old")
    assert set(re.findall(r"deviceName *= (.*)", report)) == {f"Virtio-GPU Venus ({CARD})"}
    assert set(re.findall(r"driverID *= (\w+)", report)) == {"DRIVER_ID_GOOGLE_SWIFTSHADER"}


def test_a_program_goes_on_after_a_save_and_a_restore(old):
    old(*in_old(), "mkfifo", "/dev/orders", "/dev/answers")
    old(*in_old("--detach"), "sh", "-c", "./compute serve <>/dev/orders 1<>/dev/answers")
    two_lines = 'read -r one; read -r two; echo "$one"; echo "$two"'
    assert old(*in_old(), "sh", "-c", f"exec </dev/answers; {two_lines}") == COMPUTED
    old("save", "old")
    old("start", "old")
    assert old(*in_old(), "sh", "-c", "echo >/dev/orders; head -n1 /dev/answers") == "correct\n"
    assert old(*in_old(), "./compute") == COMPUTED


def test_a_committed_image_has_the_driver_only_while_it_has_a_gpu(old, rig):
    old("stop", "old")
    old("image", "commit", "old", "committed")
    old("start", "old")
    old("wait", "old")
    names = "find / -xdev -iname '*vulkan*' -o -name '*berth-layer*'; ls /run/berth/kit; env"
    found = old("run", "--cold", "committed", "--", "sh", "-c", names)
    assert "modules" in found and not re.search("vulkan|layer|gpu|VK_|LD_|XDG_", found)
    command = ["--dir", "/gpu", "committed", "--", "./compute"]
    assert old("run", "--cold", *machine(rig), *command) == COMPUTED


def test_an_image_keeps_its_loader_and_its_mesa_is_there_for_the_asking(service, rig, root_tarball):
    root = unpack("trixie", "mesa-25", "mesa-vulkan-drivers")
    venus = root / LIBRARIES / "libvulkan_virtio.so"
    libraries = libraries_of(root, rig.folder / "compute", venus) | {venus.name: venus}
    for name in "libdl.so.2", "libpthread.so.0":
        libraries[name] = root / LIBRARIES / name
    manifest = "usr/share/vulkan/icd.d/virtio_icd.json"
    image_import(service, "debian-13", root_tarball, libraries, {manifest: root / manifest})
    script = f"""echo "${{LD_LIBRARY_PATH-unset}}"; {MAPPED}
        echo; export VK_DRIVER_FILES=/{manifest}; rm /dev/shm/$$; {MAPPED}"""
    command = ["--dir", "/gpu", "debian-13", "--", "sh", "-c", script]
    usual, chosen = service("run", "--cold", *machine(rig), *command).split("\n\n")
    loader = f"/{LIBRARIES}/libvulkan.so.1"
    assert set(usual.split()) == {"unset", loader, *OURS}
    assert set(chosen.split()) == {loader, f"/{LIBRARIES}/{venus.name}", f"{KIT}/berth-layer.so"}


def test_a_musl_image_is_told_what_it_lacks(service, root_tarball):
    image_import(service, "musl", root_tarball, {}, {"lib/ld-musl-x86_64.so.1": Path("/dev/null")})
    result = service.run("run", "--cold", f"--gpu={CARD}", "musl", "--", "env")
    assert result.returncode == 0 and b"PATH=" in result.stdout and b"VK_" not in result.stdout
    assert b"needs glibc, and this image has musl" in result.stderr
