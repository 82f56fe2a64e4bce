/* Checks the files that a record names. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Reads every file once. Returns {files, size, damage}, where each damage names the snapshots that
 * need its file. `is_live` says that a worker writes to the top overlays. */
json_t *record_verify(json_t *record, const char *folder, bool is_live);

/* The same for files that no worker writes to. Fails with the first damage. */
bool record_check(json_t *record, const char *folder, struct error *error);

/* The same for an import. Files from a cache that are listed as verified are not read again. */
bool record_check_arrived(json_t *record, const char *folder, struct error *error);

/* Before the current state is used: fails if a file under it, or its saved memory, is damaged.
 * Files that are listed as verified are not read. */
bool record_check_current(json_t *record, const char *folder, struct error *error);
