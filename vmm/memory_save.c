/* Writes guest RAM into a new layer, straight from where it lies. */
#include "vmm/memory.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "host/descriptor.h"

enum {
    GRANULE_PAGES = MEMORY_GRANULE / HOST_PAGE_SIZE,
    BATCH_PAGES = 8192,
    WRITE_PAGES = 256, /* hashed and written while still in the cache */
    WRITE_BEHIND = 4 << 20,
};

struct writer {
    struct memory *memory;
    struct memory_table *table;
    struct error *error;
    size_t capacity;
    uint32_t old; /* the first old extent that does not end before the current page */

    uv_file file;
    XXH3_state_t *hash;
    uint32_t layer, file_page;
    uint32_t pending_page, pending_count; /* in the table, not in the file yet */
    uint64_t size, started;
};

static bool layer_append(struct writer *writer, const void *data, size_t size)
{
    XXH3_64bits_update(writer->hash, data, size);
    if (!descriptor_write(writer->file, data, size, writer->size, "the saved memory",
                          writer->error))
        return false;
    writer->size += size;
    if (writer->size - writer->started >= WRITE_BEHIND) {
        host_file_write_behind(writer->file, writer->started, writer->size - writer->started);
        writer->started = writer->size;
    }
    return true;
}

static const uint8_t *page_address(const struct writer *writer, uint32_t page)
{
    return writer->memory->base + (uint64_t)page * HOST_PAGE_SIZE;
}

static bool pending_write(struct writer *writer)
{
    size_t size = (size_t)writer->pending_count * HOST_PAGE_SIZE;
    writer->pending_count = 0;
    return layer_append(writer, page_address(writer, writer->pending_page), size);
}

static bool extent_add(struct writer *writer, struct memory_extent extent)
{
    struct memory_table *table = writer->table;
    if (table->extent_count > 0) {
        struct memory_extent *last = &table->extents[table->extent_count - 1];
        if (last->layer == extent.layer && last->page + last->count == extent.page &&
            last->file_page + last->count == extent.file_page) {
            last->count += extent.count;
            return true;
        }
    }
    if (table->extent_count == writer->capacity) {
        writer->capacity = 2 * writer->capacity + 256;
        void *grown = realloc(table->extents, writer->capacity * sizeof extent);
        if (!grown)
            return error_set(writer->error, "out_of_memory", "out of memory");
        table->extents = grown;
    }
    table->extents[table->extent_count++] = extent;
    return true;
}

static bool pages_store(struct writer *writer, uint32_t page, uint32_t count)
{
    const uint8_t *bytes = page_address(writer, page);
    if (bytes[0] == 0 && memcmp(bytes, bytes + 1, (size_t)count * HOST_PAGE_SIZE - 1) == 0)
        return true;
    if ((writer->pending_page + writer->pending_count != page ||
         writer->pending_count >= WRITE_PAGES) &&
        !pending_write(writer))
        return false;
    if (writer->pending_count == 0)
        writer->pending_page = page;
    writer->pending_count += count;
    struct memory_extent extent = {page, count, writer->layer, writer->file_page};
    writer->file_page += count;
    return extent_add(writer, extent);
}

/* The old extent that holds the page, if any. Calls come in order of page. */
static const struct memory_extent *old_extent(struct writer *writer, uint32_t page)
{
    const struct memory_table *old = &writer->memory->table;
    for (; writer->old < old->extent_count; writer->old++) {
        const struct memory_extent *extent = &old->extents[writer->old];
        if (extent->page + extent->count > page)
            return extent->page <= page ? extent : NULL;
    }
    return NULL;
}

static bool granule_save(struct writer *writer, uint32_t page, const bool *written,
                         bool incremental)
{
    bool any_written = memchr(written, true, GRANULE_PAGES);
    bool any_old = writer->memory->backed[page / GRANULE_PAGES];
    if (!any_written && !any_old)
        return true;
    if (!incremental || !any_old)
        return pages_store(writer, page, GRANULE_PAGES);
    for (uint32_t i = page; i < page + GRANULE_PAGES; i++) {
        const struct memory_extent *old = old_extent(writer, i);
        if (written[i - page] && !pages_store(writer, i, 1))
            return false;
        if (!written[i - page] && old &&
            !extent_add(writer,
                        (struct memory_extent){i, 1, old->layer, old->file_page + i - old->page}))
            return false;
    }
    return true;
}

static bool header_write(struct writer *writer, struct memory_layer *layer)
{
    int result = uv_random(NULL, NULL, layer->id, sizeof layer->id, 0, NULL);
    if (result != 0)
        return error_set(writer->error, "io_error", "no random numbers: %s", uv_strerror(result));
    union {
        uint8_t bytes[MEMORY_GRANULE];
        struct memory_layer_header header;
    } first = {0};
    memcpy(first.header.magic, MEMORY_LAYER_MAGIC, sizeof first.header.magic);
    first.header.version = MEMORY_LAYER_VERSION;
    memcpy(first.header.id, layer->id, sizeof layer->id);
    writer->file_page = GRANULE_PAGES;
    return layer_append(writer, &first, sizeof first);
}

static bool layer_write(struct writer *writer, bool incremental)
{
    struct memory_layer *layer = &writer->table->layers[writer->layer];
    XXH3_64bits_reset(writer->hash);
    if (!header_write(writer, layer))
        return false;
    uint32_t pages = writer->memory->size / HOST_PAGE_SIZE;
    for (uint32_t batch = 0; batch < pages; batch += BATCH_PAGES) {
        bool written[BATCH_PAGES];
        uint32_t count = pages - batch < BATCH_PAGES ? pages - batch : BATCH_PAGES;
        host_ram_find_written(writer->memory->ram, (uint64_t)batch * HOST_PAGE_SIZE, count,
                              written);
        for (uint32_t i = 0; i < count; i += GRANULE_PAGES)
            if (!granule_save(writer, batch + i, written + i, incremental))
                return false;
    }
    if (!pending_write(writer))
        return false;
    layer->size = writer->size;
    layer->checksum = XXH3_64bits_digest(writer->hash);
    return descriptor_sync(writer->file, "the saved memory", writer->error);
}

bool memory_save(struct memory *memory, uv_file file, bool incremental, struct memory_table *table,
                 struct error *error)
{
    struct writer writer = {.memory = memory, .table = table, .error = error, .file = file};
    writer.layer = incremental ? memory->table.layer_count : 0;
    if (writer.layer == MACHINE_MAX_MEMORY_LAYERS)
        return error_set(error, "too_many_layers", "a saved state has at most %d memory layers",
                         MACHINE_MAX_MEMORY_LAYERS);
    *table = (struct memory_table){.layer_count = writer.layer + 1};
    memcpy(table->layers, memory->table.layers, writer.layer * sizeof *table->layers);
    writer.hash = XXH3_createState();
    bool saved = writer.hash ? layer_write(&writer, incremental)
                             : error_set(error, "out_of_memory", "out of memory");
    XXH3_freeState(writer.hash);
    if (!saved)
        memory_table_free(table);
    return saved;
}
