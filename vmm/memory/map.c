/* Maps a table with few mappings. Later layers cut an old layer's runs into many short extents.
 * Each such run is mapped whole, and the later pages are laid over it. */
#include "vmm/memory/memory.h"

#include <stdlib.h>
#include <string.h>

#include "host/descriptor.h"
#include "vmm/memory/layer.h"

enum { MAX_GAP_PAGES = 64 };

/* A span is an extent that stands for several, from `first` to `last` of the table's. */
struct span {
    struct memory_extent extent;
    uint32_t first, last;
};

static uint32_t end_of(const struct memory_extent *extent)
{
    return extent->page + extent->count;
}

static bool in_line(const struct memory_extent *a, const struct memory_extent *b)
{
    return a->layer == b->layer &&
           (int64_t)b->page - a->page == (int64_t)b->file_page - a->file_page;
}

static struct span span_from(const struct memory_table *table, uint32_t first)
{
    struct span span = {table->extents[first], first, first};
    for (uint32_t i = first + 1; i < table->extent_count; i++) {
        const struct memory_extent *next = &table->extents[i];
        if (next->page - end_of(&span.extent) > MAX_GAP_PAGES)
            break;
        if (in_line(&span.extent, next)) {
            span.extent.count = end_of(next) - span.extent.page;
            span.last = i;
        }
    }
    return span;
}

/* Returns the least length at which a span or an overlay is mapped instead of copied. Mapping is
 * better: a copy has to be read at once, and is not shared with forks. */
static uint32_t mapping_threshold(const struct memory_table *table)
{
    uint32_t by_order[32] = {0}, count = 0;
    for (uint32_t first = 0; first < table->extent_count;) {
        struct span span = span_from(table, first);
        by_order[31 - __builtin_clz(span.extent.count)]++;
        for (; first <= span.last; first++)
            if (!in_line(&span.extent, &table->extents[first]))
                by_order[31 - __builtin_clz(table->extents[first].count)]++;
    }
    for (unsigned order = 31; order-- > 0;) {
        count += by_order[order];
        if (count > MEMORY_MAX_MAPPINGS)
            return 2U << order;
    }
    return 1;
}

static struct host_ram_view view_of(const struct memory *memory, const struct memory_extent *extent)
{
    return (struct host_ram_view){.offset = (uint64_t)extent->page * HOST_PAGE_SIZE,
                                  .size = (uint64_t)extent->count * HOST_PAGE_SIZE,
                                  .file = memory->files[extent->layer],
                                  .file_offset = (uint64_t)extent->file_page * HOST_PAGE_SIZE};
}

/* Fills in the span's pages that its own mapping lacks, or all of them if it is not mapped. */
static bool span_complete(struct memory *memory, const struct span *span, uint32_t threshold,
                          struct error *error)
{
    bool mapped = span->extent.count >= threshold;
    uint32_t page = span->extent.page;
    for (uint32_t i = span->first; i <= span->last; i++) {
        const struct memory_extent *extent = &memory->table.extents[i];
        struct host_ram_view view = view_of(memory, extent);
        if (mapped)
            memset(memory->base + (uint64_t)page * HOST_PAGE_SIZE, 0,
                   (size_t)(extent->page - page) * HOST_PAGE_SIZE);
        page = end_of(extent);
        bool shown = (mapped && in_line(&span->extent, extent)) ||
                     (extent->count >= threshold && host_ram_overlay(memory->ram, &view));
        if (!shown && !descriptor_read(view.file, memory->base + view.offset, view.size,
                                       view.file_offset, MEMORY_LAYER_NAME, error))
            return false;
    }
    uint32_t granule = span->extent.page / MEMORY_GRANULE_PAGES;
    memset(memory->backed + granule, true, (page - 1) / MEMORY_GRANULE_PAGES + 1 - granule);
    return true;
}

bool memory_map(struct memory *memory, struct error *error)
{
    const struct memory_table *table = &memory->table;
    struct host_ram_view *views = calloc(MEMORY_MAX_MAPPINGS, sizeof *views);
    if (!views)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    uint32_t threshold = memory->reads_layers ? UINT32_MAX : mapping_threshold(table), count = 0;
    struct span span;
    for (uint32_t first = 0; first < table->extent_count; first = span.last + 1) {
        span = span_from(table, first);
        if (span.extent.count >= threshold)
            views[count++] = view_of(memory, &span.extent);
    }
    memory->ram = host_ram_create(memory->size, views, count, error);
    free(views);
    if (!memory->ram)
        return false;
    memory->base = host_ram_base(memory->ram);
    for (uint32_t first = 0; first < table->extent_count; first = span.last + 1) {
        span = span_from(table, first);
        if (!span_complete(memory, &span, threshold, error))
            return false;
    }
    return true;
}
