"""The manual's commands, run as they stand, from an installed copy.

Unless BERTH_LONG_TESTS is set, the recipe `debian` builds the BusyBox guest, with a script for its
`make`. docs/remote.md is run by test_package.py, and docs/snapshots.md by test_clones.py. Blocks
that need the internet or a GPU are only parsed."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from harness import PATIENCE, Berth
from manual import ROOT, blocks_of
from test_appliances import write_vbox

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

# By page, the blocks that are run.
RUN = {
    "README.md": slice(1, 2),
    "docs/api.md": slice(None),
    "docs/ci.md": slice(1),
    "docs/cli.md": slice(None),
    "docs/images.md": slice(1, 2),
    "docs/jobs.md": slice(None),
    "docs/virtualbox.md": slice(1),
}


def commands_of(page):
    """Those in its blocks and, on the page that is a table of them, in its cells."""
    text = "\n".join(blocks_of(page)).replace("\\\n", " ")
    found = re.findall(r"(?:^|&& |\$\()berth ([^&|)\n]*)", text, re.M)
    if page == "docs/virtualbox.md":
        found += re.findall(r"(?:\||,) `berth ([^`]*)`", (ROOT / page).read_text())
    return [shlex.split(command.partition(" -- ")[0], comments=True) for command in found]


def test_every_command_and_flag_in_the_manual_exists(tmp_path):
    commands = [(page, words) for page in PAGES for words in commands_of(page)]
    assert len(commands) > 60
    for page, words in commands:
        # A --help at the end would belong to the guest's command, which would then be run.
        result = Berth(tmp_path).run("help", *words, cwd=tmp_path)
        assert result.returncode == 0 or b"no such file" in result.stderr, (page, result.stderr)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (
        ROOT / "CHANGELOG.md",
        ROOT / "clients/python/README.md",
        *map(ROOT.joinpath, PAGES),
    ):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {name}#{anchor}")
    assert not broken, "\n".join(broken)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run([ROOT / "packaging/install-files", folder], check=True)
    if "BERTH_LONG_TESTS" not in os.environ:
        shutil.copy(folder / "share/berth/recipes/busybox", folder / "share/berth/recipes/debian")
        make = folder / "share/berth/busybox/bin/make"
        make.parent.mkdir(exist_ok=True)
        make.write_text('#!/bin/sh\ntest -f "$2/Makefile"\n')
        make.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def home(prefix, small_disk, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    berth = Berth(folder / ".local/state/berth")
    berth.environment |= {
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),
        "HOME": str(folder),
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
    }
    (folder / "Makefile").write_text("test:\n\ttrue\n")
    write_vbox(folder / "VirtualBox VMs/Old", small_disk)

    def shell(script):
        strict = 'curl() { command curl -sS --fail-with-body "$@"; }\n' + script.replace(
            " && ", "; "
        )
        options = {"env": berth.environment, "cwd": folder, "timeout": PATIENCE, "check": True}
        subprocess.run(["bash", "-exc", strict], stdin=subprocess.DEVNULL, **options)

    try:
        shell("berth image build debian")
        yield shell
    finally:
        berth.close()
        shutil.rmtree(folder)


@pytest.mark.parametrize("page", RUN)
def test_a_pages_commands_succeed(home, page):
    blocks = blocks_of(page)[RUN[page]]
    assert blocks
    downloads = r"\bpull\b|(?:\brun\b.*?|--image|\bbuild) [a-z][\w./-]*[:@]\w"
    assert not re.search(downloads, "".join(blocks)), "a test must not reach a public registry"
    try:
        home("".join(blocks))
    finally:
        home("berth ls --quiet | xargs -r berth rm --force")
