"""What Windows' installer demands of an MSI and Wine's does not, read from its tables."""

import re
import struct
import subprocess

import installers
from windows_host import BUILD

PROGRAMS = ("berth.exe", "berthd.exe")
FROM_INSTALLED_FILE, IGNORES_RESULT, ON_ROLLBACK, DEFERRED_AS_SYSTEM = 18, 64, 256, 3072


def table(name):
    """Its rows, by their first column."""
    text = subprocess.check_output(["msiinfo", "export", BUILD / "berth.msi", name], text=True)
    columns, _, _, *rows = (line.split("\t") for line in text.splitlines())
    return {row[0]: dict(zip(columns, row, strict=True)) for row in rows}


def version_in(program):
    """From its VS_FIXEDFILEINFO."""
    found = re.search(rb"\xbd\x04\xef\xfe\0\0\x01\0(.{8})", program.read_bytes(), re.DOTALL)
    minor, major, revision, build = struct.unpack("<4H", found[1])
    return f"{major}.{minor}.{build}.{revision}"


def test_an_upgrade_replaces_the_programs_whatever_their_versions():
    for name in PROGRAMS:
        row = table("File")[name]
        assert (row["Version"], row["Language"]) == (version_in(BUILD / "bin" / name), "1033")
    assert table("Property")["REINSTALLMODE"]["Value"] == "amus"


def test_the_old_version_is_removed_first_within_the_transaction():
    steps = table("InstallExecuteSequence")
    order = sorted(steps, key=lambda action: int(steps[action]["Sequence"]))
    assert order[order.index("InstallInitialize") + 1] == "RemoveExistingProducts"
    # A rollback runs backwards, so Reinstate then comes after the files and the service are back.
    expected = ["Reinstate", "StopServices", "Retire", "DeleteServices", "RemoveFiles"]
    expected += ["InstallFiles", "InstallServices", "SetUp", "StartServices", "InstallFinalize"]
    assert [action for action in order if action in expected] == expected
    common = FROM_INSTALLED_FILE | DEFERRED_AS_SYSTEM
    assert {name: int(row["Type"]) for name, row in table("CustomAction").items()} == {
        "SetUp": common,
        "Retire": common | IGNORES_RESULT,
        "Reinstate": common | IGNORES_RESULT | ON_ROLLBACK,
    }


def test_the_programs_and_then_the_installer_can_be_signed(tmp_path):
    signer, installer = tmp_path / "sign", tmp_path / "signed.msi"
    signer.write_text('#!/bin/sh\nprintf "signed %s" "${1##*/}" >>"$1"\n')
    signer.chmod(0o755)
    installers.make_later(installer, BERTH_SIGN=str(signer))
    assert installer.read_bytes().endswith(b"signed berth.msi")
    subprocess.run(["msiextract", installer], cwd=tmp_path, check=True, capture_output=True)
    for name in PROGRAMS:
        assert next(tmp_path.rglob(name)).read_bytes().endswith(f"signed {name}".encode())
