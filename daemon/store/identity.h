/* How Berth tells that a user's file is still the one that it saw. An identity is a JSON object
 * with the `file` and whichever of the members below were noted; only those are compared. */
#pragma once

#include <jansson.h>

#include "host/files.h"

const char *identity_file(json_t *identity);

/* With `format`, `size` and `modified`. */
json_t *identity_create(const char *path, const char *format, const uv_stat_t *status);

/* For a file that a guest has open, and may be writing: notes only which file it is. */
json_t *identity_of_open_file(const char *path, struct error *error);

/* For a file that must not change from now on. Notes its size and times, and a checksum
 * that shows a change after which the time was put back. */
bool identity_pin(json_t *identity, struct error *error);
bool identity_is_pinned(json_t *identity);

/* For a file that is about to be written: keeps only which file it is. */
void identity_unpin(json_t *identity);

/* Fails with ERR_IMAGE_CHANGED, or with the reason why the file cannot be read. */
bool identity_check(json_t *identity, struct error *error);
