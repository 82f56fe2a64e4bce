/* The JSON files in the state folder. Each carries the version of its format. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

/* The newest version that can be read. VMs' records have it; all other files have version 1. */
enum { RECORD_VERSION = 2 };

/* NULL if it is unreadable, damaged or from a newer Berth. */
json_t *json_file_read(const char *path, struct error *error);

/* Adds the version, 1, unless it has one. A crash or a full disk leaves the old record whole. */
bool json_file_write(const char *path, json_t *record, struct error *error);

/* Records hold times as seconds since 1970; users see them as RFC 3339 text. */
int64_t wall_clock_now(void);
json_t *time_text_at(int64_t seconds);
json_t *time_text(json_t *seconds); /* NULL for NULL */
