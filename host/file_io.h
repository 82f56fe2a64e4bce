/* Blocking file calls that finish what they start. `what` names the file in errors, and a full
 * disk has the code "no_space". */
#pragma once

#include <uv.h>

#include "host/error.h"

#define FILE_POSITION_CURRENT UINT64_MAX

bool file_size(uv_file file, uint64_t *size, const char *what, struct error *error);
bool file_read(uv_file file, void *data, size_t size, uint64_t offset, const char *what,
               struct error *error);
bool file_write(uv_file file, const void *data, size_t size, uint64_t offset, const char *what,
                struct error *error);
bool file_sync(uv_file file, const char *what, struct error *error);

/* Ignores a negative `file`. */
void file_close(uv_file file);
