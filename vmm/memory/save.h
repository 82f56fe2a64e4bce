/* Writes guest RAM into a new layer, in one pass or, while the guest runs, in several. It is for
 * one thread at a time. */
#pragma once

#include "devices/state_codec.h"
#include "vmm/memory/layer.h"
#include "vmm/memory/memory.h"
#include "vmm/memory/page_set.h"

/* A new state refers to at most this many layers, its own included. */
enum { MEMORY_CHAIN_LIMIT = 24 };

/* A staging buffer. It holds pages until the save finishes, so that a pause need not wait for
 * the disk. */
struct memory_stage {
    bool in_use;
    uint8_t *bytes;
    uint32_t capacity, count;
    uint32_t *places; /* by page: its index here plus one */
};

struct memory_save {
    struct page_set wanted;              /* the pages that memory_save_copy() will copy */
    const struct page_set *ever_written; /* since the memory was opened; NULL if unknown */
    _Atomic bool cancel;
    _Atomic uint64_t pages_done; /* over all rounds */

    const struct memory *memory;
    struct memory_table parent, table;
    struct layer_writer layer;
    struct page_set taken; /* the pages that were copied, and so are not inherited */
    uint32_t *file_pages;  /* by page: where the layer has it; 0 if nowhere, as it is zero */
    struct memory_stage stage;
};

/* `save` starts zeroed, apart from a parent table that was loaded, and is to be freed whatever the
 * outcome. `written` are the pages that differ from that parent; with NULL, all are wanted. */
bool memory_save_start(struct memory_save *save, const struct memory *memory, uv_file file,
                       const struct page_set *written, struct error *error);
void memory_save_free(struct memory_save *save);

/* Copies the wanted pages, over any earlier copy of them, and empties the set. */
bool memory_save_copy(struct memory_save *save, struct error *error);

/* Allocates a staging buffer for `pages` pages. The buffer must not be in use yet. */
bool memory_save_reserve(struct memory_save *save, uint32_t pages, struct error *error);

/* Syncs the layer and completes `table`. The guest's memory may be gone by then. */
bool memory_save_finish(struct memory_save *save, struct error *error);

/* Its context is a `struct memory_save` for saving, and a `struct memory` for loading. */
extern const struct state_bulk_store memory_bulk_store;

/* Sorts a parent's pieces, as that store needs them. */
void memory_bulk_sort(struct memory_table *parent);
