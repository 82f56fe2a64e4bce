"""Reads screenshots."""

import struct
import zlib


def png_rows(png: bytes) -> bytes:
    """Decodes an unfiltered RGB image, checking its framing. Each row starts with a zero."""
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    chunks, at = {}, 8
    while at < len(png):
        (size,) = struct.unpack_from(">I", png, at)
        body, at = png[at + 4 : at + 8 + size], at + 12 + size
        assert png[at - 4 : at] == struct.pack(">I", zlib.crc32(body))
        chunks[body[:4]] = body[4:]
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    rows = zlib.decompress(chunks[b"IDAT"])
    assert len(rows) == height * (1 + 3 * width)
    return rows


def lit_pixels(png: bytes) -> int:
    rows = png_rows(png)
    return (len(rows) - rows.count(0)) // 3


def png_size(png: bytes) -> tuple[int, int]:
    width, height = struct.unpack_from(">II", png, 16)
    return width, height


def pixel_at(png: bytes, x: int, y: int) -> str:
    """As six hexadecimal digits."""
    at = y * (1 + 3 * png_size(png)[0]) + 1 + 3 * x
    return png_rows(png)[at : at + 3].hex()
