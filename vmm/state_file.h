/* The file that holds a machine's saved fields, behind a version and checksums. */
#pragma once

#include <uv.h>

#include "devices/state_codec.h"

/* Also syncs the file. */
bool state_file_save(uv_file file, state_fields *fields, void *object, struct error *error);

/* Calls `fields` only if the whole file is intact. */
bool state_file_load(uv_file file, state_fields *fields, void *object, struct error *error);
