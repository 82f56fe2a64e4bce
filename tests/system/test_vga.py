"""The VGA of a BIOS machine, under memtest86+ and GRUB."""

import subprocess

import pytest
from gpu_rig import unpack
from harness import GUESTS, PATIENCE
from screen import pixel_at, png_rows, png_size

WIDTH, HEIGHT, DEPTH, ENABLE, BANK = range(1, 6)


def picture(berth, name):
    return berth.run("screenshot", name, "-").stdout


def test_memtest_is_read_as_text_and_as_a_picture(berth, tmp_path):
    iso = unpack("bookworm", "memtest", "memtest86+") / "usr/lib/memtest86+/memtest86+x64.iso"
    berth.boot("vm", "--disk", iso, "--firmware", "bios", "--memory", "64M")
    berth("wait", "vm", "--screen", "Pass: ")
    berth("keys", "vm", "<f1>")
    berth("wait", "vm", "--screen", "Settings:")
    berth("screenshot", "vm", tmp_path / "screen.TXT")
    rows = (tmp_path / "screen.TXT").read_text().splitlines()
    assert len(rows) == 25 and "Memtest86+" in rows[0]
    berth("save", "vm")
    berth("restore", "vm")
    assert "Settings:" in berth("screenshot", "vm", "--text")
    assert png_size(png := picture(berth, "vm")) == (720, 400)
    assert bytes.fromhex("0000aa") * 100 in png_rows(png)
    assert "--text" in berth.fails("wait", "vm", "--screen", "Windows", "--timeout", 1)


def test_a_vm_without_a_vga_has_no_text_to_wait_for(berth):
    berth.boot("vm", "--kernel", GUESTS / "echo.elf", "--memory", "64M")
    assert "through the BIOS" in berth.fails("wait", "vm", "--screen", "login:")


@pytest.fixture(scope="module")
def grub(shared_berth, tmp_path_factory):
    """Runs a line at GRUB's prompt on the serial port."""
    folder = tmp_path_factory.mktemp("grub")
    (folder / "files/boot/grub").mkdir(parents=True)
    (folder / "files/boot/grub/grub.cfg").write_text(
        "insmod vbe; loadfont unicode; serial; terminal_output serial\n"
        "terminal_input serial at_keyboard"
    )
    options = ["--locales=", "--themes=", "-o", folder / "grub.iso", folder / "files"]
    subprocess.run(["grub-mkrescue", *options], check=True, capture_output=True)
    shared_berth.boot("vm", "--disk", folder / "grub.iso", "--memory", "128M", until="grub> ")
    count = 0

    def run(line, then="true"):
        nonlocal count
        count += 1
        shared_berth("console", "vm", input=f'{line}; echo done""{count}.; {then}\r'.encode())
        shared_berth("wait", "vm", "--log", f"done{count}.", "--timeout", PATIENCE)

    return run


def test_boxes_and_accents_are_read_from_the_code_page(shared_berth, grub):
    grub("terminal_output serial console; clear; terminal_output serial")
    grub("write_dword 0xb8000 0x1fcd1fc9; write_dword 0xb8004 0x1f101f81")
    assert shared_berth("screenshot", "vm", "--text").startswith("╔═ü►")
    png = picture(shared_berth, "vm")
    assert {pixel_at(png, x, y) for x in range(9, 18) for y in (5, 7)} == {"ffffff"}
    assert pixel_at(png, 12, 6) == "0000aa"


@pytest.mark.parametrize("mode", ["800x600x15", "640x480x16", "1024x768x24", "1920x1080x32"])
def test_a_vesa_mode_shows_its_colours(shared_berth, grub, mode):
    # GRUB calls the BIOS in this mode, which would take what is typed on the serial port.
    draw = f"gfxmode={mode}; terminal_output serial gfxterm; background_color 255,0,255"
    grub(draw, then=f"sleep -i 999; terminal_output serial; echo left' '{mode}")
    png, (width, height, _) = picture(shared_berth, "vm"), map(int, mode.split("x"))
    assert png_size(png) == (width, height)
    assert pixel_at(png, width - 1, height - 1) == "ff00ff"
    assert "not in a text mode" in shared_berth.fails("screenshot", "vm", "--text")
    shared_berth("keys", "vm", "<esc>")
    shared_berth("wait", "vm", "--log", f"left {mode}")


def setting(*pairs):
    return "; ".join(f"outw 0x1ce {index}; outw 0x1cf {value}" for index, value in pairs)


def test_a_very_wide_mode_is_drawn_both_ways_and_survives_a_fork(shared_berth, grub):
    grub(
        setting((ENABLE, 0), (WIDTH, 7680), (HEIGHT, 2160), (DEPTH, 32), (ENABLE, 1), (BANK, 1012))
    )
    grub(f"write_dword {0xA0000 + 7680 * 2160 * 4 % 65536 - 4} 0x123456")
    grub(setting((ENABLE, 0xC1)))
    grub("setpci -d 1234:1111 -v bar 10.l; write_dword 0x$bar 0xabcdef")
    shared_berth("fork", "vm", "copy")
    for name in "vm", "copy":
        assert png_size(png := picture(shared_berth, name)) == (7680, 2160)
        assert (pixel_at(png, 0, 0), pixel_at(png, 7679, 2159)) == ("abcdef", "123456")
    grub(setting((ENABLE, 0)))


def test_256_colours_come_from_the_palette(shared_berth, grub):
    grub(setting((ENABLE, 0), (WIDTH, 640), (HEIGHT, 400), (DEPTH, 8), (ENABLE, 1), (BANK, 0)))
    grub("outb 0x3c8 200; outb 0x3c9 63; outb 0x3c9 0; outb 0x3c9 21; write_byte 0xa0281 200")
    assert pixel_at(picture(shared_berth, "vm"), 1, 1) == "ff0055"
    grub(setting((ENABLE, 0), (DEPTH, 4), (ENABLE, 1)))
    assert "planar" in shared_berth.fails("screenshot", "vm", "-")
    grub(setting((ENABLE, 0)))
