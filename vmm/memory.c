#include "vmm/memory.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "devices/chipset/layout.h"
#include "host/descriptor.h"

enum { GRANULE_PAGES = MEMORY_GRANULE / HOST_PAGE_SIZE, VERIFY_CHUNK = 256 << 10 };

static void extents_fields(struct memory_table *table, uint64_t pages, struct state *state)
{
    state_u32(state, 3, &table->extent_count);
    if (!state_check(state, table->extent_count <= pages, "the number of memory extents"))
        return;
    if (state_loading(state))
        table->extents = calloc(table->extent_count + 1, sizeof *table->extents);
    if (!state_check(state, table->extents, "more memory extents than this host can hold"))
        return;
    _Static_assert(sizeof *table->extents == 4 * sizeof(uint32_t), "an array of plain integers");
    state_bytes(state, 4, table->extents, table->extent_count * sizeof *table->extents);
    uint64_t next = 0;
    for (uint32_t i = 0; i < table->extent_count; i++) {
        const struct memory_extent *extent = &table->extents[i];
        uint64_t end = (uint64_t)extent->page + extent->count;
        bool valid = extent->count > 0 && extent->page >= next && end <= pages &&
                     extent->layer < table->layer_count && extent->file_page >= GRANULE_PAGES &&
                     (uint64_t)extent->file_page + extent->count <=
                         table->layers[extent->layer].size / HOST_PAGE_SIZE;
        if (!state_check(state, valid, "a memory extent"))
            return;
        next = end;
    }
}

void memory_table_fields(struct memory_table *table, uint64_t size, struct state *state)
{
    state_u32(state, 1, &table->layer_count);
    if (!state_check(state, table->layer_count <= MACHINE_MAX_MEMORY_LAYERS,
                     "the number of memory layers"))
        return;
    for (uint32_t i = 0; i < table->layer_count; i++) {
        if (!state_enter(state, 2, i)) {
            state_check(state, false, "a missing memory layer");
            return;
        }
        state_bytes(state, 1, table->layers[i].id, sizeof table->layers[i].id);
        state_u64(state, 2, &table->layers[i].size);
        state_u64(state, 3, &table->layers[i].checksum);
        state_leave(state);
    }
    extents_fields(table, size / HOST_PAGE_SIZE, state);
}

void memory_table_free(struct memory_table *table)
{
    free(table->extents);
    *table = (struct memory_table){0};
}

static bool layer_check(const struct memory_layer *layer, uv_file file, struct error *error)
{
    uint64_t size;
    struct memory_layer_header header;
    if (!descriptor_size(file, &size, "the saved memory", error))
        return false;
    if (size != layer->size)
        return error_set(error, size < layer->size ? "state_truncated" : "state_damaged",
                         "the saved memory is %s: it has %llu bytes instead of %llu",
                         size < layer->size ? "truncated" : "damaged", (unsigned long long)size,
                         (unsigned long long)layer->size);
    if (!descriptor_read(file, &header, sizeof header, 0, "the saved memory", error))
        return false;
    if (memcmp(header.magic, MEMORY_LAYER_MAGIC, sizeof header.magic) != 0 ||
        header.version != MEMORY_LAYER_VERSION)
        return error_set(error, "state_damaged", "the saved memory is damaged: bad header");
    if (memcmp(header.id, layer->id, sizeof header.id) != 0)
        return error_set(error, "state_damaged",
                         "the saved memory is damaged or belongs to another saved state");
    return true;
}

/* The shortest extent that is mapped. A copied one has to be read at once, and saved again. */
static uint64_t mapping_threshold(const struct memory_table *table)
{
    for (uint64_t pages = 1;; pages *= 2) {
        size_t count = 0;
        for (uint32_t i = 0; i < table->extent_count; i++)
            count += table->extents[i].count >= pages;
        if (count <= MEMORY_MAX_MAPPINGS)
            return pages;
    }
}

static struct host_ram_view extent_view(const struct memory *memory, uint32_t index)
{
    const struct memory_extent *extent = &memory->table.extents[index];
    return (struct host_ram_view){.offset = (uint64_t)extent->page * HOST_PAGE_SIZE,
                                  .size = (uint64_t)extent->count * HOST_PAGE_SIZE,
                                  .file = memory->files[extent->layer],
                                  .file_offset = (uint64_t)extent->file_page * HOST_PAGE_SIZE};
}

bool memory_open(struct memory *memory, uint64_t size, const uv_file *files, unsigned file_count,
                 struct error *error)
{
    const struct memory_table *table = &memory->table;
    if (file_count != table->layer_count)
        return error_set(error, "state_damaged", "the saved state needs %u memory files, not %u",
                         table->layer_count, file_count);
    for (unsigned i = 0; i < file_count; i++) {
        memory->files[i] = files[i];
        if (!layer_check(&table->layers[i], files[i], error))
            return false;
    }
    struct host_ram_view *views = calloc(MEMORY_MAX_MAPPINGS, sizeof *views);
    memory->backed = calloc(size / MEMORY_GRANULE, sizeof *memory->backed);
    if (!views || !memory->backed) {
        free(views);
        return error_set(error, "out_of_memory", "out of memory");
    }
    uint64_t threshold = mapping_threshold(table);
    size_t count = 0;
    for (uint32_t i = 0; i < table->extent_count; i++)
        if (table->extents[i].count >= threshold)
            views[count++] = extent_view(memory, i);
    memory->ram = host_ram_create(size, views, count, error);
    free(views);
    if (!memory->ram)
        return false;
    memory->base = host_ram_base(memory->ram);
    memory->size = size;
    memory->low_size = size < LAYOUT_LOW_RAM_LIMIT ? size : LAYOUT_LOW_RAM_LIMIT;
    for (uint32_t i = 0; i < table->extent_count; i++) {
        struct host_ram_view view = extent_view(memory, i);
        for (uint64_t at = view.offset / MEMORY_GRANULE;
             at * MEMORY_GRANULE < view.offset + view.size; at++)
            memory->backed[at] = true;
        if (table->extents[i].count < threshold &&
            !descriptor_read(view.file, memory->base + view.offset, view.size, view.file_offset,
                             "the saved memory", error))
            return false;
    }
    return true;
}

void memory_close(struct memory *memory)
{
    host_ram_destroy(memory->ram);
    memory_table_free(&memory->table);
    free(memory->backed);
    *memory = (struct memory){0};
}

void *memory_at(const struct memory *memory, uint64_t address, uint64_t size)
{
    if (address < memory->low_size)
        return size <= memory->low_size - address ? memory->base + address : NULL;
    uint64_t offset = address - LAYOUT_HIGH_RAM, high_size = memory->size - memory->low_size;
    if (address < LAYOUT_HIGH_RAM || offset >= high_size || size > high_size - offset)
        return NULL;
    return memory->base + memory->low_size + offset;
}

bool memory_discard(struct memory *memory, uint64_t address, uint64_t size)
{
    const uint8_t *start = memory_at(memory, address, size);
    if (!start)
        return false;
    uint64_t offset = start - memory->base, first = (offset + MEMORY_GRANULE - 1) / MEMORY_GRANULE;
    uint64_t end = (offset + size) / MEMORY_GRANULE;
    if (first >= end)
        return false;
    /* Over a layer, a mere discard would bring back its dead bytes, to be read and saved again. */
    size = (end - first) * MEMORY_GRANULE;
    if (memchr(memory->backed + first, true, end - first) &&
        host_ram_detach(memory->ram, first * MEMORY_GRANULE, size))
        memset(memory->backed + first, false, end - first);
    else
        host_ram_discard(memory->ram, first * MEMORY_GRANULE, size);
    return true;
}

bool memory_verify(const struct memory *memory, const _Atomic bool *cancel, struct error *error)
{
    XXH3_state_t *hash = XXH3_createState();
    uint8_t *chunk = malloc(VERIFY_CHUNK);
    bool intact = (hash && chunk) || error_set(error, "out_of_memory", "out of memory");
    for (uint32_t i = 0; intact && i < memory->table.layer_count; i++) {
        const struct memory_layer *layer = &memory->table.layers[i];
        XXH3_64bits_reset(hash);
        for (uint64_t at = 0; intact && at < layer->size && !*cancel; at += VERIFY_CHUNK) {
            size_t size = layer->size - at < VERIFY_CHUNK ? layer->size - at : VERIFY_CHUNK;
            intact = descriptor_read(memory->files[i], chunk, size, at, "the saved memory", error);
            XXH3_64bits_update(hash, chunk, size);
        }
        if (intact && !*cancel && XXH3_64bits_digest(hash) != layer->checksum)
            intact = error_set(error, "state_damaged",
                               "the saved memory is damaged: its checksum does not match");
    }
    free(chunk);
    XXH3_freeState(hash);
    return intact;
}
