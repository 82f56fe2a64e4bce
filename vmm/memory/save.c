#include "vmm/memory/save.h"

#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "host/pages.h"

enum {
    BLOCK_PAGES = 512,
    WRITE_PAGES = 256, /* hashed and written while still in the cache */
};

/* Pages that have their places in the file and have not been written there yet. */
struct pending {
    const uint8_t *bytes;
    uint32_t file_page, count;
};

static uint32_t page_count(const struct memory_save *save)
{
    return save->taken.word_count * 64;
}

/* Keeps the chain short: the pages in the parent's smallest layers are saved again, so that the
 * new state does not need those layers. */
static void chain_shorten(struct memory_save *save)
{
    struct memory_table *parent = &save->parent;
    while (parent->layer_count >= MEMORY_CHAIN_LIMIT) {
        uint64_t used[MACHINE_MAX_MEMORY_LAYERS];
        memory_table_count_use(parent, used);
        uint32_t least = 0, extents = 0, pieces = 0;
        for (uint32_t i = 1; i + 1 < parent->layer_count; i++)
            least = used[i] < used[least] ? i : least;
        for (uint32_t i = 0; i < parent->extent_count; i++)
            if (parent->extents[i].layer == least)
                page_set_add(&save->wanted, parent->extents[i].page, parent->extents[i].count);
            else
                parent->extents[extents++] = parent->extents[i];
        for (uint32_t i = 0; i < parent->piece_count; i++)
            if (parent->pieces[i].layer != least)
                parent->pieces[pieces++] = parent->pieces[i];
        parent->extent_count = extents;
        parent->piece_count = pieces;
        memory_table_drop_unused(parent);
    }
}

bool memory_save_start(struct memory_save *save, const struct memory *memory, uv_file file,
                       const struct page_set *written, struct error *error)
{
    uint64_t pages = memory->size / HOST_PAGE_SIZE;
    save->memory = memory;
    save->file_pages = calloc(pages, sizeof *save->file_pages);
    save->stage.places = calloc(pages, sizeof *save->stage.places);
    if (!save->file_pages || !save->stage.places)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    if (!page_set_init(&save->wanted, pages, error) || !page_set_init(&save->taken, pages, error))
        return false;
    if (written) {
        page_set_add_all(&save->wanted, written);
        chain_shorten(save);
        memory_bulk_sort(&save->parent);
    } else {
        page_set_fill(&save->wanted, true);
        memory_table_free(&save->parent);
    }
    save->table.layer_count = save->parent.layer_count + 1;
    memcpy(save->table.layers, save->parent.layers, sizeof save->table.layers);
    return layer_writer_start(&save->layer, file, error);
}

static void stage_release(struct memory_stage *stage)
{
    if (stage->bytes)
        host_pages_free(stage->bytes, (size_t)stage->capacity * HOST_PAGE_SIZE);
    stage->bytes = NULL;
    stage->capacity = 0;
}

void memory_save_free(struct memory_save *save)
{
    stage_release(&save->stage);
    free(save->stage.places);
    free(save->file_pages);
    page_set_free(&save->wanted);
    page_set_free(&save->taken);
    layer_writer_free(&save->layer);
    memory_table_free(&save->parent);
    memory_table_free(&save->table);
}

bool memory_save_reserve(struct memory_save *save, uint32_t pages, struct error *error)
{
    struct memory_stage *stage = &save->stage;
    size_t size = (size_t)pages * HOST_PAGE_SIZE;
    stage_release(stage);
    stage->bytes = host_pages_allocate(size);
    if (!stage->bytes)
        return error_set(error, ERR_OUT_OF_MEMORY, "the host lacks %u MiB for a live snapshot",
                         (unsigned)(size >> 20));
    stage->capacity = pages;
    host_pages_prefer_huge(stage->bytes, size);
    for (size_t at = 0; at < size && !save->cancel; at += HOST_PAGE_SIZE)
        stage->bytes[at] = 0; /* takes the page faults before the pause */
    return true;
}

static bool pending_write(struct memory_save *save, struct pending *pending, struct error *error)
{
    size_t size = (size_t)pending->count * HOST_PAGE_SIZE;
    pending->count = 0;
    return size == 0 ||
           layer_writer_put(&save->layer, pending->file_page, pending->bytes, size, error);
}

/* `run` is how many pages, from this one on, are likely to follow each other. */
static bool page_write(struct memory_save *save, struct pending *pending, uint32_t page,
                       uint32_t run, const uint8_t *bytes, struct error *error)
{
    uint32_t next = pending->file_page + pending->count, *place = &save->file_pages[page];
    if (*place == 0)
        *place = layer_writer_place(next > save->layer.pages ? next : save->layer.pages, page, run);
    bool follows = pending->count > 0 && pending->count < WRITE_PAGES && *place == next &&
                   bytes == pending->bytes + (size_t)pending->count * HOST_PAGE_SIZE;
    if (!follows) {
        if (!pending_write(save, pending, error))
            return false;
        *pending = (struct pending){bytes, *place, 0};
    }
    pending->count++;
    return true;
}

static bool stage_take(struct memory_stage *stage, uint32_t page, const uint8_t *bytes)
{
    if (!stage->in_use || (stage->places[page] == 0 && stage->count == stage->capacity))
        return false;
    if (stage->places[page] == 0)
        stage->places[page] = ++stage->count;
    memcpy(stage->bytes + (size_t)(stage->places[page] - 1) * HOST_PAGE_SIZE, bytes,
           HOST_PAGE_SIZE);
    return true;
}

static bool history_rules_out(const struct memory_save *save, uint32_t granule_page)
{
    uint32_t end = granule_page + MEMORY_GRANULE_PAGES;
    return save->ever_written && page_set_find(save->ever_written, granule_page, end, true) == end;
}

/* Copies a run of wanted pages. Whole granules of zeros are left out, and pages that are known to
 * be untouched are not read. */
static bool run_copy(struct memory_save *save, struct pending *pending, uint32_t first,
                     uint32_t end, struct error *error)
{
    const struct memory *memory = save->memory;
    bool touched[BLOCK_PAGES];
    uint32_t known = 0, known_end = 0;
    for (uint32_t page = first, count; page < end && !save->cancel; page += count) {
        const uint8_t *bytes = memory->base + (uint64_t)page * HOST_PAGE_SIZE;
        bool whole = page % MEMORY_GRANULE_PAGES == 0 && end - page >= MEMORY_GRANULE_PAGES;
        bool untouched = false;
        count = whole ? MEMORY_GRANULE_PAGES : 1;
        if (whole && !memory->backed[page / MEMORY_GRANULE_PAGES]) {
            if (host_ram_knows_writes && page >= known_end) {
                known = page;
                known_end = end - page < BLOCK_PAGES ? end : page + BLOCK_PAGES;
                host_ram_find_written(memory->ram, bytes - memory->base, known_end - known,
                                      touched);
            }
            untouched = host_ram_knows_writes ? !memchr(touched + (page - known), true, count)
                                              : history_rules_out(save, page);
        }
        bool zero = untouched || bytes_are_zero(bytes, (size_t)count * HOST_PAGE_SIZE);
        if (zero && whole && !untouched)
            host_ram_trim(memory->ram, bytes - memory->base, MEMORY_GRANULE);
        bool again = page_set_find(&save->taken, page, page + count, true) < page + count;
        for (uint32_t i = page; (!zero || again) && i < page + count; i++, bytes += HOST_PAGE_SIZE)
            if ((!zero || save->file_pages[i] || save->stage.places[i]) &&
                !stage_take(&save->stage, i, bytes) &&
                !page_write(save, pending, i, end - i, bytes, error))
                return false;
        save->pages_done += count;
    }
    return !save->cancel || error_set(error, ERR_CANCELLED, "the snapshot was cancelled");
}

bool memory_save_copy(struct memory_save *save, struct error *error)
{
    struct pending pending = {0};
    uint32_t pages = page_count(save);
    for (uint32_t page = 0, end; (page = page_set_find(&save->wanted, page, pages, true)) < pages;
         page = end) {
        end = page_set_find(&save->wanted, page, pages, false);
        if (!run_copy(save, &pending, page, end, error))
            return false;
    }
    page_set_add_all(&save->taken, &save->wanted);
    page_set_fill(&save->wanted, false);
    return pending_write(save, &pending, error);
}

static bool stage_write(struct memory_save *save, struct error *error)
{
    const struct memory_stage *stage = &save->stage;
    struct pending pending = {0};
    for (uint32_t page = 0, left = stage->count; left > 0; page++) {
        if (stage->places[page] == 0)
            continue;
        left--;
        if (!page_write(save, &pending, page, 1,
                        stage->bytes + (size_t)(stage->places[page] - 1) * HOST_PAGE_SIZE, error))
            return false;
    }
    return pending_write(save, &pending, error);
}

/* Adds the parent's extents within a range of pages. `*old` is the index of the parent's first
 * extent that may reach into the range. */
static bool extents_inherit(struct memory_save *save, uint32_t *old, uint32_t page, uint32_t end,
                            struct error *error)
{
    for (; *old < save->parent.extent_count && save->parent.extents[*old].page < end; ++*old) {
        const struct memory_extent *whole = &save->parent.extents[*old];
        uint32_t from = whole->page > page ? whole->page : page, to = whole->page + whole->count;
        struct memory_extent part = {from, (to < end ? to : end) - from, whole->layer,
                                     whole->file_page + (from - whole->page)};
        if (from < to && from < end && !memory_table_add_extent(&save->table, part, error))
            return false;
        if (to > end)
            break;
    }
    return true;
}

bool memory_save_finish(struct memory_save *save, struct error *error)
{
    struct memory_table *table = &save->table;
    uint32_t own = table->layer_count - 1, pages = page_count(save), old = 0;
    if (!stage_write(save, error))
        return false;
    stage_release(&save->stage);
    for (uint32_t page = 0; page < pages;) {
        uint32_t first = page_set_find(&save->taken, page, pages, true);
        uint32_t end = page_set_find(&save->taken, first, pages, false);
        if (!extents_inherit(save, &old, page, first, error))
            return false;
        for (page = first; page < end; page++) {
            struct memory_extent extent = {page, 1, own, save->file_pages[page]};
            if (extent.file_page && !memory_table_add_extent(table, extent, error))
                return false;
        }
    }
    table->id = save->layer.id;
    if (!layer_writer_finish(&save->layer, &table->layers[own], error))
        return false;
    memory_table_drop_unused(table);
    return true;
}
