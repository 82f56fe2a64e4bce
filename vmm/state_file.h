/* The file that holds a machine's saved fields, behind a version and checksums. */
#pragma once

#include <uv.h>

#include "devices/state_codec.h"
#include "vmm/memory/table.h"
#include "vmm/x86/model.h"

enum { STATE_MODEL_TAG = 3, STATE_MEMORY_TAG = 4 };

/* Adds `table`, if given, to `records`, which lack one, and syncs the file. */
bool state_file_save(uv_file file, const uint8_t *records, size_t size, struct memory_table *table,
                     struct error *error);

/* Calls `fields` only if the whole file is intact. */
bool state_file_load(uv_file file, state_fields *fields, void *object, struct error *error);

/* Loads only the table, for a memory of at most `memory_size` bytes; free it whatever the outcome.
 * Gives the other records too, for free(), unless `records` is NULL. */
bool state_file_load_table(uv_file file, uint64_t memory_size, struct memory_table *table,
                           uint8_t **records, size_t *size, struct error *error);

/* Loads only the CPU model. */
bool state_file_load_model(uv_file file, struct x86_model *model, struct error *error);

struct state_gpu {
    char name[256], driver[520];
};

/* Finds the GPU on which the saved guest's programs have objects. The name is empty if they have
 * none. */
bool state_file_find_gpu(uv_file file, struct state_gpu *gpu, struct error *error);
