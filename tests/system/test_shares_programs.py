"""Debian's own git, tar and flock in a shared folder."""

# ruff: noqa: F401, F811

import contextlib
import fcntl
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Berth
from shares import ON_WINDOWS, WRAPPERS, Guest, fill, folder, on_host, remove_tree

GIT = "git -c user.name=a -c user.email=a@b.test"


@pytest.fixture(scope="module")
def service(tmp_path_factory, linux_guest):
    root, debian = tmp_path_factory.mktemp("shares"), linux_guest("bench")
    fill(root, {"state/.keep": "", "share/.keep": ""})
    with contextlib.closing(Berth(root / "state")) as berth:
        berth.wrapper = WRAPPERS["user"]
        berth.start_daemon()
        flags = (
            "--cpus",
            2,
            "--memory",
            "512M",
            "--network",
            "none",
            "--share",
            f"{root}/share:/s",
        )
        berth.boot("a", *debian.flags, "--image", debian.disk, *flags)
        berth("exec", "a", "--", "useradd", "--create-home", "--uid", 1000, "job")
        yield berth
    remove_tree(root)


@pytest.fixture
def a(service, folder):
    return Guest(service, "a", f"/s/{folder.name}")


@pytest.fixture
def checkout(folder):
    fill(folder, {"src/main.c": "int main(void) { return 0; }\n", "run": "#!/bin/sh\necho ran\n"})
    fill(folder, {".gitignore": "main\n"})
    # Git for Windows ignores modes, and Wine shows no symbolic link of Linux's.
    link = "git config core.fileMode false; cp run link" if ON_WINDOWS else "ln -s run link"
    on_host(folder, f"git init -qb main; chmod +x run; {link}; git add .; {GIT} commit -qm 1")


def test_git_accepts_the_hosts_checkout_for_root_and_for_a_job_user(a, checkout):
    for user in ("root", "job", "root", "job"):
        assert a.sh("git status --short; ./link", user) == "ran"
    with ThreadPoolExecutor(2) as pool:
        script = "for n in 1 2 3 4 5; do git status --short; git rev-list --count HEAD; done"
        assert set(pool.map(a.sh, [script] * 2, ["root", "job"])) == {"1\n1\n1\n1\n1"}


def test_a_job_user_builds_and_commits_after_root_has_used_git(a, folder, checkout):
    a.sh("git status; git log")
    build = f"""gcc src/main.c -o main; ./main; git checkout -qb job; git mv run src; git gc -q
        {GIT} commit -qm 2; git status --short"""
    assert a.sh(build, "job") == ""
    assert (
        on_host(folder, "git fsck --no-dangling; git status --short; git log --format=%s") == "2\n1"
    )


def test_tar_restores_owners_modes_and_links(a):
    survey = "find tree -printf '%p %y %m %U:%G %n %l %T@\\n' | sort"
    make = f"""cd $(mktemp -d); mkdir -p tree/closed; echo text >tree/closed/file; mkfifo tree/fifo
        ln tree/closed/file tree/hard; ln -s /etc/passwd tree/soft; chown -hR 7:8 tree/[cs]*
        chmod 400 tree/hard; chmod 500 tree/closed; tar --format=posix -cf /tmp/tree.tar tree
        {survey}"""
    assert a.sh(make) == a.sh(f"tar -xf /tmp/tree.tar; echo 3 >/proc/sys/vm/drop_caches; {survey}")


def test_flock_gives_up_after_its_timeout(a, folder):
    with (folder / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        script = "flock -w 0.2 -E 7 lock true || echo $?; timeout 0.2 flock lock true || echo $?"
        assert a.sh(script).split() == ["7", "124"]
    assert a.sh("flock lock echo mine") == "mine"
