/* The layout of a sparse VMDK file. */
#pragma once

enum {
    AT_VERSION = 4,
    AT_FLAGS = 8,
    AT_SECTORS = 12,
    AT_GRAIN_SECTORS = 20,
    AT_DESCRIPTOR_SECTOR = 28,
    AT_DESCRIPTOR_SECTORS = 36,
    AT_TABLE_ENTRIES = 44,
    AT_DIRECTORY_SECTOR = 56,
    AT_FIRST_GRAIN_SECTOR = 64,
    AT_LINE_ENDS = 73,
    AT_COMPRESSION = 77,
};

enum { FLAG_LINE_ENDS = 1, FLAG_COMPRESSED = 1 << 16, FLAG_MARKERS = 1 << 17 };
enum { SECTOR = 512, TABLE_ENTRIES = 512 };
enum { MARKER_SIZE = 12 }; /* before a compressed grain: its first sector, and its size in bytes */

#define VMDK_MAGIC "KDMV"
#define VMDK_LINE_ENDS "\n \r\n"
