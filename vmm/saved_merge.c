/* Copies what some states use of some layers into one, in the order of the guest's pages, so that
 * the runs that later layers had cut up come together again. */
#include "vmm/saved.h"

#include <stdlib.h>

#include "host/descriptor.h"
#include "vmm/memory/layer.h"
#include "vmm/state_file.h"

enum { COPY_PAGES = 256 };

struct source {
    uv_file file;
    struct memory_layer layer; /* with no size until a state has named it */
    uint32_t *moved;           /* by file page: its place in the new layer, or 0 */
};

struct merge {
    struct source *sources;
    unsigned source_count;
    struct memory_table used; /* only for its list: extents of sources, in any order */
    struct layer_writer writer;
    struct memory_layer merged;
    struct error *error;
};

/* A state, with the source that each of its layers is, if any. */
struct loaded {
    struct memory_table table;
    struct source *sources[MACHINE_MAX_MEMORY_LAYERS];
    uint8_t *records;
    size_t size;
};

static bool source_open(struct source *source, const struct memory_layer *layer,
                        struct error *error)
{
    const _Atomic bool never = false;
    if (source->moved)
        return source->layer.size == layer->size ||
               error_set(error, ERR_STATE_DAMAGED, "two saved states disagree about their memory");
    source->layer = *layer;
    if (!memory_layer_find(layer, &source->file, 1, &source->file, error) ||
        !memory_layer_verify(layer, source->file, &never, error))
        return false;
    source->moved = calloc(layer->size / HOST_PAGE_SIZE + 1, sizeof *source->moved);
    return source->moved || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

static bool state_open(struct merge *merge, uv_file file, struct loaded *state)
{
    if (!state_file_load_table(file, MACHINE_MAX_MEMORY, &state->table, &state->records,
                               &state->size, merge->error))
        return false;
    for (unsigned i = 0; i < merge->source_count; i++) {
        struct source *source = &merge->sources[i];
        int index = memory_table_find_layer(&state->table, source->layer.id);
        if (index < 0)
            continue;
        state->sources[index] = source;
        if (!source_open(source, &state->table.layers[index], merge->error))
            return false;
    }
    return true;
}

static void state_close(struct loaded *state)
{
    memory_table_free(&state->table);
    free(state->records);
}

static bool use_note(struct merge *merge, const struct loaded *state, struct memory_extent extent)
{
    const struct source *source = state->sources[extent.layer];
    if (!source)
        return true;
    extent.layer = source - merge->sources;
    return memory_table_add_extent(&merge->used, extent, merge->error);
}

static bool uses_note(struct merge *merge, const struct loaded *state)
{
    const struct memory_table *table = &state->table;
    bool noted = true;
    for (uint32_t i = 0; noted && i < table->extent_count; i++)
        noted = use_note(merge, state, table->extents[i]);
    for (uint32_t i = 0; noted && i < table->piece_count; i++) {
        const struct memory_piece *piece = &table->pieces[i];
        noted = use_note(merge, state,
                         (struct memory_extent){MACHINE_MAX_MEMORY / HOST_PAGE_SIZE,
                                                memory_piece_pages(piece), piece->layer,
                                                piece->file_page});
    }
    return noted;
}

static int extent_compare(const void *left, const void *right)
{
    const struct memory_extent *a = left, *b = right;
    if (a->page != b->page)
        return a->page < b->page ? -1 : 1;
    return (a->file_page > b->file_page) - (a->file_page < b->file_page);
}

/* Copies those of its pages that no earlier extent has brought along. */
static bool extent_copy(struct merge *merge, const struct memory_extent *extent, uint8_t *buffer)
{
    const struct source *source = &merge->sources[extent->layer];
    uint32_t *moved = source->moved + extent->file_page;
    for (uint32_t at = 0; at < extent->count;) {
        uint32_t place =
                     layer_writer_place(merge->writer.pages, extent->page + at, extent->count - at),
                 count = 0;
        for (; at + count < extent->count && count < COPY_PAGES && !moved[at + count]; count++)
            moved[at + count] = place + count;
        size_t size = (size_t)count * HOST_PAGE_SIZE;
        if (count > 0 && !(descriptor_read(source->file, buffer, size,
                                           (uint64_t)(extent->file_page + at) * HOST_PAGE_SIZE,
                                           MEMORY_LAYER_NAME, merge->error) &&
                           layer_writer_put(&merge->writer, place, buffer, size, merge->error)))
            return false;
        at += count > 0 ? count : 1;
    }
    return true;
}

static bool layer_write(struct merge *merge, uv_file file)
{
    struct memory_table *used = &merge->used;
    if (used->extent_count > 0)
        qsort(used->extents, used->extent_count, sizeof *used->extents, extent_compare);
    uint8_t *buffer = malloc((size_t)COPY_PAGES * HOST_PAGE_SIZE);
    bool written = buffer ? layer_writer_start(&merge->writer, file, merge->error)
                          : error_set(merge->error, ERR_OUT_OF_MEMORY, "out of memory");
    for (uint32_t i = 0; written && i < used->extent_count; i++)
        written = extent_copy(merge, &used->extents[i], buffer);
    free(buffer);
    return written && layer_writer_finish(&merge->writer, &merge->merged, merge->error);
}

/* The merged layer stands where the newest of its sources stood. */
static bool table_rewrite(struct merge *merge, const struct loaded *state, struct memory_table *new)
{
    const struct memory_table *old = &state->table;
    *new = (struct memory_table){.id = old->id, .layer_count = old->layer_count};
    uint32_t target = 0;
    for (uint32_t i = 0; i < old->layer_count; i++) {
        new->layers[i] = state->sources[i] ? merge->merged : old->layers[i];
        target = state->sources[i] ? i : target;
    }
    bool added = true;
    for (uint32_t i = 0; added && i < old->extent_count; i++) {
        struct memory_extent extent = old->extents[i];
        const struct source *source = state->sources[extent.layer];
        if (!source)
            added = memory_table_add_extent(new, extent, merge->error);
        for (uint32_t at = 0; added && source && at < extent.count; at++) {
            struct memory_extent page = {extent.page + at, 1, target,
                                         source->moved[extent.file_page + at]};
            added = memory_table_add_extent(new, page, merge->error);
        }
    }
    for (uint32_t i = 0; added && i < old->piece_count; i++) {
        struct memory_piece piece = old->pieces[i];
        const struct source *source = state->sources[piece.layer];
        if (source) {
            piece.layer = target;
            piece.file_page = source->moved[piece.file_page];
        }
        added = memory_table_add_piece(new, piece, merge->error);
    }
    memory_table_drop_unused(new);
    return added;
}

static bool merge_run(struct merge *merge, const struct saved_rewrite *states, unsigned state_count,
                      uv_file merged)
{
    bool done = true;
    for (unsigned i = 0; done && i < state_count; i++) {
        struct loaded state = {0};
        done = state_open(merge, states[i].from, &state) && uses_note(merge, &state);
        state_close(&state);
    }
    done = done && layer_write(merge, merged);
    for (unsigned i = 0; done && i < state_count; i++) {
        struct loaded state = {0};
        struct memory_table table = {0};
        done = state_open(merge, states[i].from, &state) && table_rewrite(merge, &state, &table) &&
               state_file_save(states[i].to, state.records, state.size, &table, merge->error);
        memory_table_free(&table);
        state_close(&state);
    }
    return done;
}

bool saved_merge(const uv_file *layers, unsigned layer_count, const struct saved_rewrite *states,
                 unsigned state_count, uv_file merged, struct error *error)
{
    struct merge merge = {.sources = calloc(layer_count + 1, sizeof *merge.sources),
                          .source_count = layer_count,
                          .error = error};
    if (!merge.sources)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    bool done = true;
    for (unsigned i = 0; done && i < layer_count; i++) {
        merge.sources[i].file = layers[i];
        done = memory_layer_read_id(layers[i], &merge.sources[i].layer.id, error);
    }
    done = done && merge_run(&merge, states, state_count, merged);
    for (unsigned i = 0; i < layer_count; i++)
        free(merge.sources[i].moved);
    free(merge.sources);
    memory_table_free(&merge.used);
    layer_writer_free(&merge.writer);
    return done;
}
