/* Guest RAM, by offset, over the immutable layer files that it was restored from. */
#pragma once

#include "devices/state.h"
#include "host/ram.h"
#include "vmm/config.h"

enum {
    /* Linux allows about 65,000 mappings, and each takes some 10 microseconds to make. */
    MEMORY_MAX_MAPPINGS = 4096,
    /* A layer's header, and the unit in which full saves skip zeros: Windows maps nothing finer. */
    MEMORY_GRANULE = 64 << 10,
};

/* A run of pages that one layer holds. Pages in no extent are zero. */
struct memory_extent {
    uint32_t page, count, layer, file_page;
};

struct memory_layer {
    uint8_t id[16]; /* random, and in the file's header too */
    uint64_t size, checksum;
};

struct memory_table {
    uint32_t layer_count, extent_count;
    struct memory_layer layers[MACHINE_MAX_MEMORY_LAYERS];
    struct memory_extent *extents; /* in order of page */
};

struct memory {
    uint8_t *base;
    uint64_t size;
    uint64_t low_size; /* the guest sees this much at 0, and the rest at LAYOUT_HIGH_RAM */
    struct host_ram *ram;
    struct memory_table table; /* what it started as */
    uv_file files[MACHINE_MAX_MEMORY_LAYERS];
    bool *backed; /* by granule: the table has pages of it, and they have not been discarded */
};

/* Saves or loads; a load refuses extents that lie outside `size` bytes of RAM or their layer. */
void memory_table_fields(struct memory_table *table, uint64_t size, struct state *state);
void memory_table_free(struct memory_table *table);

/* `memory` starts zeroed, apart from a table that was loaded. `files` are that table's layers and
 * must stay open. Their headers and sizes are checked here, their contents by memory_verify(). */
bool memory_open(struct memory *memory, uint64_t size, const uv_file *files, unsigned file_count,
                 struct error *error);
void memory_close(struct memory *memory);

/* The host address of a range of guest addresses, or NULL unless all of it is RAM. */
void *memory_at(const struct memory *memory, uint64_t address, uint64_t size);

/* Frees the whole granules in a range of guest addresses. False if there are none. */
bool memory_discard(struct memory *memory, uint64_t address, uint64_t size);

/* Reads every layer through, on any thread. Gives up, with success, once `*cancel` is set. */
bool memory_verify(const struct memory *memory, const _Atomic bool *cancel, struct error *error);

/* Writes and syncs a new layer while nothing changes the memory, and describes the whole memory in
 * `table`. An incremental layer holds only what was written since memory_open(). */
bool memory_save(struct memory *memory, uv_file file, bool incremental, struct memory_table *table,
                 struct error *error);

struct memory_layer_header {
    char magic[8];
    uint32_t version, reserved;
    uint8_t id[16];
};

#define MEMORY_LAYER_MAGIC "BerthMem"
enum { MEMORY_LAYER_VERSION = 1 };
