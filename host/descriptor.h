/* Blocking file calls that finish what they start. `what` names the file in errors, and a full
 * disk gives ERR_NO_SPACE. */
#pragma once

#include <uv.h>

#include "common/error.h"

#define DESCRIPTOR_POSITION UINT64_MAX

bool descriptor_size(uv_file file, uint64_t *size, const char *what, struct error *error);
bool descriptor_read(uv_file file, void *data, size_t size, uint64_t offset, const char *what,
                     struct error *error);
bool descriptor_write(uv_file file, const void *data, size_t size, uint64_t offset,
                      const char *what, struct error *error);
bool descriptor_sync(uv_file file, const char *what, struct error *error);

/* Another descriptor for the same open file, or -1. Children do not inherit it. */
uv_file descriptor_duplicate(uv_file file);

/* Ignores a negative `file`. */
void descriptor_close(uv_file file);
