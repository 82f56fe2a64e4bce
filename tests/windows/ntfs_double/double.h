/* Adds to Wine's files, within this process, what NTFS has and Wine lacks: extended attributes,
 * reparse points, holes and POSIX's removal. It follows Microsoft's documents, not a real volume.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "host/windows/system.h"

/* Either way it forgets all that it has stored. */
void ntfs_double_switch(bool is_on);

/* The value of a 32-bit extended attribute, or -1. */
int64_t ntfs_double_number(HANDLE file, const char *name);

/* Those of the latest removal or replacement by the newer classes. */
extern ULONG ntfs_double_flags;
