/* The JSON files that say what the daemon knows. Each carries the version of its format. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "host/error.h"

enum { RECORD_VERSION = 1 };

/* NULL if it is unreadable, damaged or from a newer Berth. */
json_t *record_read(const char *path, struct error *error);

/* Adds the version. A crash or a full disk leaves the earlier record whole. */
bool record_write(const char *path, json_t *record, struct error *error);

/* Records hold times as seconds since 1970; users see them as RFC 3339 text. */
int64_t record_now(void);
json_t *record_time_text(json_t *seconds); /* NULL for NULL */
