"""The manual's install of Debian from an ISO. The guest reaches only the test's own server, which
passes on the packages of this machine's mirror.

That mirror must have the installer's own packages (udebs), which some caches lack.
BERTH_TEST_MIRROR names another, which may be unsigned, and BERTH_TEST_ISO an installer that
suits it."""

import http.server
import os
import shutil
import subprocess
import threading
import urllib.error
import urllib.request

import pytest
from gpu_rig import unpack
from harness import BIN, PATIENCE
from manual import ROOT, blocks_of

pytestmark = pytest.mark.skipif(
    "BERTH_LONG_TESTS" not in os.environ, reason="set BERTH_LONG_TESTS=1 to install Debian"
)

NETBOOT = "usr/lib/debian-installer/images/13/amd64/text"
PRESEED = """
d-i debian-installer/locale string en_US
d-i keyboard-configuration/xkb-keymap select us
d-i debian-installer/allow_unauthenticated boolean true
d-i mirror/country string manual
d-i mirror/http/hostname string {server}
d-i mirror/http/directory string /debian
d-i mirror/http/proxy string
d-i apt-setup/services-select multiselect
d-i clock-setup/ntp boolean false
d-i passwd/root-password password secret
d-i passwd/root-password-again password secret
d-i passwd/make-user boolean false
d-i partman-auto/method string regular
d-i partman/choose_partition select finish
d-i partman-partitioning/confirm_write_new_label boolean true
d-i partman/confirm boolean true
d-i partman/confirm_nooverwrite boolean true
d-i pkgsel/run_tasksel boolean false
d-i pkgsel/upgrade select none
d-i grub-installer/bootdev string default
d-i finish-install/reboot_in_progress note
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = PRESEED.format(server=self.headers["Host"]).encode()
        if self.path != "/preseed.cfg":
            url = self.server.mirror + self.path.removeprefix("/debian/")
            request = urllib.request.Request(
                url, headers={"User-Agent": self.headers["User-Agent"]}
            )
            try:
                with urllib.request.urlopen(request) as reply:
                    body = reply.read()
            except urllib.error.HTTPError as failure:
                self.send_error(failure.code)
                return
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mirror = (
            os.environ.get("BERTH_TEST_MIRROR")
            or subprocess.check_output([ROOT / "guest/debian-apt", "mirror"], text=True).strip()
        )
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def make_iso(folder):
    """Debian's mini.iso is in no package, but its kernel, initrd and menus are."""
    files, screens = folder / "files", "debian-installer/amd64/boot-screens"
    netboot = unpack("trixie", "installer-13", "debian-installer-13-netboot-amd64") / NETBOOT
    shutil.copytree(netboot / "debian-installer", files / "debian-installer")
    shutil.copy(unpack("bookworm", "isolinux", "isolinux") / "usr/lib/ISOLINUX/isolinux.bin", files)
    shutil.copy(files / screens / "ldlinux.c32", files)
    shutil.copy(files / screens / "syslinux.cfg", files / "isolinux.cfg")
    boot = ["-R", "-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(
        ["xorriso", "-as", "mkisofs", *boot, "-o", folder / "mini.iso", files], check=True
    )


def test_debian_installs_itself_and_boots(berth, port, tmp_path):
    if "BERTH_TEST_ISO" in os.environ:
        shutil.copy(os.environ["BERTH_TEST_ISO"], tmp_path / "mini.iso")
    else:
        make_iso(tmp_path)
    (script,) = (x for x in blocks_of("docs/screen.md") if "preseed" in x)
    script = script.replace("berth create deb ", "berth create deb --allow-net 10.0.2.2 ")
    script = script.replace("8000", str(port))
    environment = berth.environment | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(
        ["sh", "-ex", "-c", script],
        cwd=tmp_path,
        env=environment,
        check=True,
        timeout=12 * PATIENCE,
    )
    berth("keys", "deb", "root<enter><wait 3>secret<enter><wait 5>cat /etc/debian_version<enter>")
    berth("wait", "deb", "--screen", "\n13.")
