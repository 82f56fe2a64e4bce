/* What copied trees and shared folders both need to know of Windows' file systems. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <windows.h>

/* Flags of FileRenameInformationEx, which mingw-w64 10 lacks. The second replaces an open file. */
enum {
    RENAME_REPLACE = 0x1,
    RENAME_REPLACE_AS_POSIX = RENAME_REPLACE | 0x2 | 0x40, /* and one that is read-only */
};

/* A file's time is in ticks of 100 ns since 1601. These count from 1970. */
int64_t ticks_seconds(int64_t ticks);
uint32_t ticks_nanoseconds(int64_t ticks);

/* The nearest time that Windows can store. */
int64_t ticks_from(int64_t seconds, uint64_t nanoseconds);

/* Finds the first data from `offset` up to `size`, in a file that is not overlapped. A volume that
 * knows no holes has data everywhere. */
bool file_data_find(HANDLE file, int64_t offset, int64_t size, int64_t *start, int64_t *end);
