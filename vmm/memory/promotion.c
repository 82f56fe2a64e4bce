#include "vmm/memory/promotion.h"

#include <stdlib.h>
#include <string.h>

enum { HUGE_PAGES = HOST_HUGE_PAGE / HOST_PAGE_SIZE };

static bool layer_is_shared(uv_file file)
{
    uv_fs_t request;
    bool is_shared = uv_fs_fstat(NULL, &request, file, NULL) != 0 || request.statbuf.st_nlink > 1;
    uv_fs_req_cleanup(&request);
    return is_shared;
}

static void extent_mark(bool *is_wanted, const struct memory_extent *extent, bool value)
{
    uint32_t first = extent->page / HUGE_PAGES;
    uint32_t last = (extent->page + extent->count - 1) / HUGE_PAGES;
    memset(is_wanted + first, value, last + 1 - first);
}

bool memory_promotion_start(struct memory_promotion *promotion, struct memory *memory,
                            struct memory_scan *scan, struct error *error)
{
    const struct memory_table *table = &memory->table;
    promotion->memory = memory;
    promotion->scan = scan;
    promotion->is_wanted = calloc(memory->size / HOST_HUGE_PAGE + 1, sizeof(bool));
    promotion->buffer = host_pages_allocate(MEMORY_PROMOTION_STEP);
    if (!promotion->is_wanted || !promotion->buffer)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    bool is_shared[MACHINE_MAX_MEMORY_LAYERS];
    for (uint32_t i = 0; i < table->layer_count; i++)
        is_shared[i] = layer_is_shared(memory->files[i]);
    for (uint32_t i = 0; i < table->extent_count; i++)
        extent_mark(promotion->is_wanted, &table->extents[i], true);
    for (uint32_t i = 0; i < table->extent_count; i++)
        if (is_shared[table->extents[i].layer])
            extent_mark(promotion->is_wanted, &table->extents[i], false);
    promotion->is_wanted[memory->size / HOST_HUGE_PAGE] = false; /* a partial one at the end */
    return memory_scan_start(scan, memory, error);
}

void memory_promotion_free(struct memory_promotion *promotion)
{
    free(promotion->is_wanted);
    if (promotion->buffer)
        host_pages_free(promotion->buffer, MEMORY_PROMOTION_STEP);
    *promotion = (struct memory_promotion){0};
}

/* Memory that the balloon has freed since the restore has no file behind it, and is skipped. */
static bool is_due(const struct memory_promotion *promotion, uint64_t offset)
{
    return promotion->is_wanted[offset / HOST_HUGE_PAGE] &&
           memory_is_backed(promotion->memory, offset, HOST_HUGE_PAGE);
}

bool memory_promotion_prepare(struct memory_promotion *promotion)
{
    const struct memory *memory = promotion->memory;
    while (promotion->offset < memory->size && !is_due(promotion, promotion->offset))
        promotion->offset += HOST_HUGE_PAGE;
    promotion->size = 0;
    while (promotion->offset + promotion->size < memory->size &&
           promotion->size < MEMORY_PROMOTION_STEP &&
           is_due(promotion, promotion->offset + promotion->size))
        promotion->size += HOST_HUGE_PAGE;
    /* Fault in the pages and the buffer now, so that the step holds the guest for less time. */
    const volatile uint8_t *bytes = memory->base + promotion->offset;
    for (uint64_t at = 0; at < promotion->size; at += HOST_PAGE_SIZE)
        promotion->buffer[at] = bytes[at];
    return promotion->size > 0;
}

bool memory_promotion_step(struct memory_promotion *promotion)
{
    struct memory *memory = promotion->memory;
    uint64_t offset = promotion->offset, size = promotion->size;
    memory_scan_learn(promotion->scan, memory, offset, size);
    memcpy(promotion->buffer, memory->base + offset, size);
    if (!memory_detach(memory, offset, size))
        return false;
    /* Test for a huge page: only then does a write to the first small page also bring in the
     * last. */
    bool is_huge;
    *(volatile uint8_t *)(memory->base + offset) = 0;
    host_ram_find_written(memory->ram, offset + HOST_HUGE_PAGE - HOST_PAGE_SIZE, 1, &is_huge);
    memcpy(memory->base + offset, promotion->buffer, size);
    return is_huge;
}
