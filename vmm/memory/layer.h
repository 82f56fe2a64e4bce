/* The files that saved pages lie in. Each is written once and then never changes. */
#pragma once

#include "vmm/memory/table.h"

/* How errors name one. */
#define MEMORY_LAYER_NAME "the saved memory"

bool memory_layer_read_id(uv_file file, struct memory_id *id, struct error *error);

/* Picks the layer out of `files` by its header, and checks its size. */
bool memory_layer_find(const struct memory_layer *layer, const uv_file *files, unsigned file_count,
                       uv_file *found, struct error *error);

/* Reads it through. Gives up, with success, once `*cancel` is set. */
bool memory_layer_verify(const struct memory_layer *layer, uv_file file, const _Atomic bool *cancel,
                         struct error *error);

struct layer_writer {
    uv_file file;
    struct memory_id id;
    uint32_t pages;        /* so far, the header's included */
    uint32_t pages_behind; /* on their way to the drive */
    /* The checksum has to come from the file. Set it if what is written may change meanwhile. */
    bool unsteady;
    struct XXH3_state_s *hash;
};

/* Writes the header into the empty file. Free the writer whatever the outcome. */
bool layer_writer_start(struct layer_writer *writer, uv_file file, struct error *error);
void layer_writer_free(struct layer_writer *writer);

/* Writes over earlier pages or after them, with zeros up to `file_page` and to a whole page. */
bool layer_writer_put(struct layer_writer *writer, uint32_t file_page, const void *data,
                      size_t size, struct error *error);

/* Where a run of `count` guest pages belongs if the file has `end` pages: long ones so that Windows
 * can map them. */
uint32_t layer_writer_place(uint32_t end, uint32_t page, uint32_t count);

/* Syncs the file and describes it. */
bool layer_writer_finish(struct layer_writer *writer, struct memory_layer *layer,
                         struct error *error);
