/* Where a saved machine's memory lies: runs of pages, and devices' bulk data, in layer files. */
#pragma once

#include "devices/state.h"
#include "host/ram.h"
#include "vmm/config.h"

enum {
    /* The size of a layer's header, and the unit in which full saves skip zeros. Windows cannot
     * map anything smaller. */
    MEMORY_GRANULE = 64 << 10,
    MEMORY_GRANULE_PAGES = MEMORY_GRANULE / HOST_PAGE_SIZE,
    MEMORY_PIECE_SIZE = 4 << 20,
    MEMORY_MAX_PIECES = 1 << 22,
};

/* A random id of a layer, or of a memory's contents at one instant. */
struct memory_id {
    uint8_t bytes[16];
};

/* A run of pages that one layer holds. Pages in no extent are zero. */
struct memory_extent {
    uint32_t page, count, layer, file_page;
};

/* Up to MEMORY_PIECE_SIZE bytes of a device's bulk data. */
struct memory_piece {
    uint64_t hash[2];
    uint32_t size, layer, file_page, reserved;
};

struct memory_layer {
    struct memory_id id;
    uint64_t size, checksum;
};

struct memory_table {
    struct memory_id id; /* stays when the layers are merged */
    uint32_t layer_count, extent_count, piece_count;
    struct memory_layer layers[MACHINE_MAX_MEMORY_LAYERS];
    struct memory_extent *extents; /* in order of page */
    struct memory_piece *pieces;
    size_t extent_capacity, piece_capacity;
};

bool memory_id_equal(struct memory_id a, struct memory_id b);

static inline uint32_t memory_piece_pages(const struct memory_piece *piece)
{
    return (piece->size + HOST_PAGE_SIZE - 1) / HOST_PAGE_SIZE;
}

/* Saves or loads; a load refuses extents that lie outside `size` bytes of RAM or their layer. */
void memory_table_fields(struct memory_table *table, uint64_t size, struct state *state);
void memory_table_free(struct memory_table *table);

/* A new extent must lie after the last one. It is merged with that one if they are adjacent. */
bool memory_table_add_extent(struct memory_table *table, struct memory_extent extent,
                             struct error *error);
bool memory_table_add_piece(struct memory_table *table, struct memory_piece piece,
                            struct error *error);

/* The index of a layer, or -1. */
int memory_table_find_layer(const struct memory_table *table, struct memory_id id);

/* Fills in, by layer, the pages that the table refers to. */
void memory_table_count_use(const struct memory_table *table,
                            uint64_t pages[MACHINE_MAX_MEMORY_LAYERS]);

/* Forgets the layers that nothing refers to, but never the last. */
void memory_table_drop_unused(struct memory_table *table);
