/* The files that saved pages lie in. Each is written once and then never changes. */
#pragma once

#include "vmm/memory/table.h"

/* The name of a layer in error messages. */
#define MEMORY_LAYER_NAME "the saved memory"

bool memory_layer_read_id(uv_file file, struct memory_id *id, struct error *error);

/* Picks the layer out of `files` by its header, and checks its size. */
bool memory_layer_find(const struct memory_layer *layer, const uv_file *files, unsigned file_count,
                       uv_file *found, struct error *error);

/* Checks the layer's checksum. Returns true early once `*cancel` is set. */
bool memory_layer_verify(const struct memory_layer *layer, uv_file file, const _Atomic bool *cancel,
                         struct error *error);

struct layer_writer {
    uv_file file;
    struct memory_id id;
    uint32_t pages;        /* so far, the header's included */
    uint32_t pages_behind; /* the pages whose write-back has been started */
    /* Makes the writer compute the checksum from the finished file. Set it if the source may
     * change while it is written. */
    bool needs_rehash;
    struct XXH3_state_s *hash;
};

/* Writes the header into the empty file. Free the writer whatever the outcome. */
bool layer_writer_start(struct layer_writer *writer, uv_file file, struct error *error);
void layer_writer_free(struct layer_writer *writer);

/* Writes over earlier pages or after them, with zeros up to `file_page` and to a whole page. */
bool layer_writer_put(struct layer_writer *writer, uint32_t file_page, const void *data,
                      size_t size, struct error *error);

/* Returns the file page for a run of `count` guest pages, in a file that has `end` pages. A long
 * run is aligned so that Windows can map it. */
uint32_t layer_writer_place(uint32_t end, uint32_t page, uint32_t count);

/* Syncs the file and describes it. */
bool layer_writer_finish(struct layer_writer *writer, struct memory_layer *layer,
                         struct error *error);
