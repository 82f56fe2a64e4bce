/* Devices' bulk data lies in the memory layers, so it is stored, merged and checked with them. A
 * device's saved state holds only the indexes of its pieces in the table. */
#include "vmm/memory/save.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "devices/state_codec.h"
#include "host/descriptor.h"

static struct memory_piece piece_of(const void *bytes, uint64_t remaining)
{
    uint32_t size = remaining < MEMORY_PIECE_SIZE ? remaining : MEMORY_PIECE_SIZE;
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (struct memory_piece){.hash = {hash.low64, hash.high64}, .size = size};
}

static int piece_compare(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct memory_piece, layer));
}

void memory_bulk_sort(struct memory_table *parent)
{
    if (parent->piece_count > 0)
        qsort(parent->pieces, parent->piece_count, sizeof *parent->pieces, piece_compare);
}

static bool piece_save(struct memory_save *save, const void *bytes, uint64_t remaining,
                       struct error *error)
{
    const struct memory_table *parent = &save->parent;
    struct memory_piece piece = piece_of(bytes, remaining);
    const struct memory_piece *same =
        parent->piece_count > 0
            ? bsearch(&piece, parent->pieces, parent->piece_count, sizeof piece, piece_compare)
            : NULL;
    piece.layer = same ? same->layer : save->table.layer_count - 1;
    piece.file_page = same ? same->file_page : save->layer.pages;
    return (same || layer_writer_put(&save->layer, piece.file_page, bytes, piece.size, error)) &&
           memory_table_add_piece(&save->table, piece, error);
}

static void bulk_save(void *context, struct state *state, const void *bytes, uint64_t size)
{
    struct memory_save *save = context;
    struct error error;
    state_u64(state, 1, &size);
    state_u32(state, 2, &save->table.piece_count);
    for (uint64_t at = 0; at < size; at += MEMORY_PIECE_SIZE) {
        if (!piece_save(save, (const uint8_t *)bytes + at, size - at, &error)) {
            state_fail(state, &error);
            return;
        }
    }
}

static bool piece_load(const struct memory *memory, const struct memory_piece *piece, void *bytes,
                       struct error *error)
{
    if (!descriptor_read(memory->files[piece->layer], bytes, piece->size,
                         (uint64_t)piece->file_page * HOST_PAGE_SIZE, MEMORY_LAYER_NAME, error))
        return false;
    struct memory_piece found = piece_of(bytes, piece->size);
    return piece_compare(piece, &found) == 0 ||
           error_set(error, ERR_STATE_DAMAGED,
                     MEMORY_LAYER_NAME " is damaged: a device's data does not match its checksum");
}

/* Returns the index of the first piece. */
static uint64_t bulk_locate(void *context, struct state *state, uint64_t size)
{
    const struct memory *memory = context;
    uint64_t saved_size = 0;
    uint32_t first = 0;
    state_u64(state, 1, &saved_size);
    state_u32(state, 2, &first);
    state_check(state, saved_size == size, "the size of bulk data");
    for (uint64_t at = 0, index = first; at < size && state_ok(state); at += MEMORY_PIECE_SIZE) {
        uint64_t expected = size - at < MEMORY_PIECE_SIZE ? size - at : MEMORY_PIECE_SIZE;
        state_check(state,
                    index < memory->table.piece_count &&
                        memory->table.pieces[index++].size == expected,
                    "the place of bulk data");
    }
    return first;
}

static bool bulk_read(void *context, uint64_t index, void *bytes, uint64_t size,
                      struct error *error)
{
    const struct memory *memory = context;
    for (uint64_t at = 0; at < size; at += MEMORY_PIECE_SIZE)
        if (!piece_load(memory, &memory->table.pieces[index++], (uint8_t *)bytes + at, error))
            return false;
    return true;
}

const struct state_bulk_store memory_bulk_store = {bulk_save, bulk_locate, bulk_read};
