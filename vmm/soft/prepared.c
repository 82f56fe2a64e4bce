#include "vmm/soft/prepared.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/soft/watch.h"

/* This is global, as a worker has only one machine. */
static struct soft *prepared;

static const struct soft_listed_page *pages_of(const struct soft_list_header *list)
{
    return (const struct soft_listed_page *)(list + 1);
}

static const uint32_t *blocks_of(const struct soft_list_header *list)
{
    return (const uint32_t *)(pages_of(list) + list->page_count);
}

static bool is_valid_page(const struct soft_listed_page *page)
{
    unsigned code_size = page->mode & SOFT_MODE_CODE_SIZE;
    return page->frame % X86_PAGE_SIZE == 0 && page->mode < SOFT_MODE_PLAIN &&
           (code_size == 2 || code_size == 4 || code_size == 8) &&
           soft_mode_privilege(page->mode) < X86_PRIVILEGES;
}

static bool is_valid_list(const struct soft_list_header *list, size_t size)
{
    if (size < sizeof *list || list->page_count > SOFT_LISTED_PAGES ||
        list->block_count > SOFT_LISTED_BLOCKS || list->write_count > SOFT_LISTED_WRITES)
        return false;
    if (size != sizeof *list + list->page_count * sizeof(struct soft_listed_page) +
                    list->block_count * sizeof(uint32_t))
        return false;
    for (unsigned i = 0; i < list->page_count; i++)
        if (!is_valid_page(&pages_of(list)[i]))
            return false;
    for (unsigned i = 0; i < list->block_count; i++)
        if (blocks_of(list)[i] / X86_PAGE_SIZE >= list->page_count)
            return false;
    return true;
}

static void translate_listed(struct soft *soft, const _Atomic bool *should_stop)
{
    const struct soft_list_header *list = soft->unchecked_list;
    for (unsigned i = 0; i < list->block_count && !*should_stop; i++) {
        uint32_t block = blocks_of(list)[i];
        const struct soft_listed_page *page = &pages_of(list)[block / X86_PAGE_SIZE];
        struct soft_source source = {block % X86_PAGE_SIZE, 1, {{page->bytes, page->frame, false}}};
        if (!soft_cache_make_room(&soft->cache))
            return;
        soft_translate_block(soft, &source, page->mode);
    }
}

static void attach_loose_links(struct soft_cache *cache, struct soft_link *links)
{
    for (struct soft_link *link = links, *next; link; link = next) {
        struct soft_block *target = soft_cache_find(cache, link->key, 0);
        next = link->next;
        if (target && !link->plain)
            soft_attach_link(cache, link, target);
    }
}

void soft_prepare_code(void *list, size_t size, const _Atomic bool *should_stop)
{
    struct error error;
    struct soft *soft = is_valid_list(list, size) ? soft_allocate(&error) : NULL;
    if (!soft) {
        free(list);
        return;
    }
    struct soft_list_header *header = soft->unchecked_list = list;
    struct x86_model model = {0};
    memcpy(model.features, header->features, sizeof model.features);
    memcpy(model.vendor, header->vendor, sizeof model.vendor - 1);
    struct soft_link *loose_links = NULL;
    soft->cache.forms.model = &model;
    soft->cache.loose_links = &loose_links;
    translate_listed(soft, should_stop);
    attach_loose_links(&soft->cache, loose_links);
    soft->cache.forms.model = NULL;
    soft->cache.loose_links = NULL;
    soft->blocks_prepared = soft->cache.blocks_translated;
    soft->cache.blocks_translated = 0;
    prepared = soft;
}

struct soft *soft_take_prepared(const struct x86_model *model)
{
    struct soft *soft = prepared;
    if (!soft)
        return NULL;
    prepared = NULL;
    const struct soft_list_header *list = soft->unchecked_list;
    if (memcmp(list->features, model->features, sizeof model->features) == 0 &&
        memcmp(list->vendor, model->vendor, sizeof model->vendor) == 0)
        return soft;
    soft_free(soft);
    return NULL;
}

/* Takes the copy-on-write faults for the pages that the sibling wrote before the guest runs. Later,
 * each such fault would interrupt every other running vCPU. */
static void copy_written_pages(struct soft_cpu *cpu, const struct soft_list_header *list)
{
    for (unsigned i = 0; i < list->write_count; i++) {
        uint8_t *page = soft_ram(cpu, (uint64_t)list->writes[i] * X86_PAGE_SIZE, false);
        if (page)
            host_pages_populate(page, X86_PAGE_SIZE);
    }
}

void soft_check_prepared(struct soft_cpu *cpu)
{
    struct soft *soft = cpu->soft;
    uv_mutex_lock(&soft->cache.lock);
    const struct soft_list_header *list = soft->unchecked_list;
    if (list)
        copy_written_pages(cpu, list);
    for (unsigned i = 0; list && i < list->page_count; i++) {
        const struct soft_listed_page *listed = &pages_of(list)[i];
        struct soft_page *page = soft_watched(&soft->cache, listed->frame);
        if (!page)
            continue;
        page->bytes = soft_ram(cpu, listed->frame, false);
        if (!page->bytes || memcmp(page->bytes, listed->bytes, X86_PAGE_SIZE) != 0)
            soft_invalidate(soft, page);
    }
    free(soft->unchecked_list);
    soft->unchecked_list = NULL;
    uv_mutex_unlock(&soft->cache.lock);
}
