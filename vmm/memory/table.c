#include "vmm/memory/table.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct memory_extent) == 16 && sizeof(struct memory_piece) == 32,
               "both are saved as arrays of plain integers");

bool memory_id_equal(struct memory_id a, struct memory_id b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static bool layer_holds(const struct memory_table *table, uint32_t layer, uint32_t file_page,
                        uint32_t count)
{
    return count > 0 && layer < table->layer_count && file_page >= MEMORY_GRANULE_PAGES &&
           (uint64_t)file_page + count <= table->layers[layer].size / HOST_PAGE_SIZE;
}

static void extents_fields(struct memory_table *table, uint64_t pages, struct state *state)
{
    state_u32(state, 3, &table->extent_count);
    if (!state_check(state, table->extent_count <= pages, "the number of memory extents"))
        return;
    if (state_loading(state))
        table->extents = calloc(table->extent_count + 1, sizeof *table->extents);
    if (!state_check(state, table->extents, "more memory extents than this host can hold"))
        return;
    state_bytes(state, 4, table->extents, table->extent_count * sizeof *table->extents);
    uint64_t next = 0;
    for (uint32_t i = 0; i < table->extent_count; i++) {
        const struct memory_extent *extent = &table->extents[i];
        uint64_t end = (uint64_t)extent->page + extent->count;
        bool valid = extent->page >= next && end <= pages &&
                     layer_holds(table, extent->layer, extent->file_page, extent->count);
        if (!state_check(state, valid, "a memory extent"))
            return;
        next = end;
    }
}

static void pieces_fields(struct memory_table *table, struct state *state)
{
    state_u32(state, 6, &table->piece_count);
    if (!state_check(state, table->piece_count <= MEMORY_MAX_PIECES, "the amount of bulk data"))
        return;
    if (state_loading(state))
        table->pieces = calloc(table->piece_count + 1, sizeof *table->pieces);
    if (!state_check(state, table->pieces, "more bulk data than this host can hold"))
        return;
    state_bytes(state, 7, table->pieces, table->piece_count * sizeof *table->pieces);
    for (uint32_t i = 0; i < table->piece_count; i++) {
        const struct memory_piece *piece = &table->pieces[i];
        bool valid = piece->size <= MEMORY_PIECE_SIZE &&
                     layer_holds(table, piece->layer, piece->file_page, memory_piece_pages(piece));
        if (!state_check(state, valid, "a piece of bulk data"))
            return;
    }
}

void memory_table_fields(struct memory_table *table, uint64_t size, struct state *state)
{
    state_u32(state, 1, &table->layer_count);
    if (!state_check(state, table->layer_count - 1 < MACHINE_MAX_MEMORY_LAYERS,
                     "the number of memory layers"))
        return;
    for (uint32_t i = 0; i < table->layer_count; i++) {
        struct memory_layer *layer = &table->layers[i];
        if (!state_enter(state, 2, i)) {
            state_check(state, false, "a missing memory layer");
            return;
        }
        state_bytes(state, 1, &layer->id, sizeof layer->id);
        state_u64(state, 2, &layer->size);
        state_u64(state, 3, &layer->checksum);
        state_leave(state);
        state_check(state,
                    layer->size / HOST_PAGE_SIZE <= UINT32_MAX &&
                        memory_table_find_layer(table, layer->id) == (int)i,
                    "a memory layer");
    }
    if (state_loading(state))
        table->id = table->layers[table->layer_count - 1].id;
    state_bytes(state, 5, &table->id, sizeof table->id);
    extents_fields(table, size / HOST_PAGE_SIZE, state);
    pieces_fields(table, state);
}

void memory_table_free(struct memory_table *table)
{
    free(table->extents);
    free(table->pieces);
    *table = (struct memory_table){0};
}

/* Returns the list with room for one more item, or NULL. */
static void *list_grow(void *list, size_t count, size_t *capacity, size_t item_size,
                       struct error *error)
{
    if (count < *capacity)
        return list;
    size_t wanted = 2 * count + 256;
    list = realloc(list, wanted * item_size);
    if (list)
        *capacity = wanted;
    else
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return list;
}

bool memory_table_add_extent(struct memory_table *table, struct memory_extent extent,
                             struct error *error)
{
    if (table->extent_count > 0) {
        struct memory_extent *last = &table->extents[table->extent_count - 1];
        if (last->layer == extent.layer && last->page + last->count == extent.page &&
            last->file_page + last->count == extent.file_page) {
            last->count += extent.count;
            return true;
        }
    }
    struct memory_extent *extents = list_grow(table->extents, table->extent_count,
                                              &table->extent_capacity, sizeof extent, error);
    if (!extents)
        return false;
    table->extents = extents;
    extents[table->extent_count++] = extent;
    return true;
}

bool memory_table_add_piece(struct memory_table *table, struct memory_piece piece,
                            struct error *error)
{
    if (table->piece_count == MEMORY_MAX_PIECES)
        return error_set(error, ERR_STATE_TOO_LARGE, "the devices' data is in over %d pieces",
                         MEMORY_MAX_PIECES);
    struct memory_piece *pieces =
        list_grow(table->pieces, table->piece_count, &table->piece_capacity, sizeof piece, error);
    if (!pieces)
        return false;
    table->pieces = pieces;
    pieces[table->piece_count++] = piece;
    return true;
}

int memory_table_find_layer(const struct memory_table *table, struct memory_id id)
{
    for (uint32_t i = 0; i < table->layer_count; i++)
        if (memory_id_equal(table->layers[i].id, id))
            return (int)i;
    return -1;
}

void memory_table_count_use(const struct memory_table *table,
                            uint64_t pages[MACHINE_MAX_MEMORY_LAYERS])
{
    memset(pages, 0, MACHINE_MAX_MEMORY_LAYERS * sizeof *pages);
    for (uint32_t i = 0; i < table->extent_count; i++)
        pages[table->extents[i].layer] += table->extents[i].count;
    for (uint32_t i = 0; i < table->piece_count; i++)
        pages[table->pieces[i].layer] += memory_piece_pages(&table->pieces[i]);
}

void memory_table_drop_unused(struct memory_table *table)
{
    uint64_t used[MACHINE_MAX_MEMORY_LAYERS];
    uint32_t becomes[MACHINE_MAX_MEMORY_LAYERS] = {0}, count = 0;
    memory_table_count_use(table, used);
    for (uint32_t i = 0; i < table->layer_count; i++) {
        becomes[i] = count;
        if (used[i] > 0 || i + 1 == table->layer_count)
            table->layers[count++] = table->layers[i];
    }
    table->layer_count = count;
    for (uint32_t i = 0; i < table->extent_count; i++)
        table->extents[i].layer = becomes[table->extents[i].layer];
    for (uint32_t i = 0; i < table->piece_count; i++)
        table->pieces[i].layer = becomes[table->pieces[i].layer];
}
