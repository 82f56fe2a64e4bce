/* Lists the blocks that a machine has run, in the order in which it first needed them. */
#include <stdlib.h>
#include <string.h>

#include "vmm/soft/prepared.h"

enum { LEFT_OUT = UINT16_MAX };

struct lister {
    engine_page_test *is_changed;
    void *context;
    struct soft_list_header *header;
    struct soft_listed_page *pages;
    uint32_t blocks[SOFT_LISTED_BLOCKS];
    uint16_t places[SOFT_PAGE_IDS]; /* by id: one more than the page's index, LEFT_OUT, or zero */
};

/* A block that was itself prepared may never have run. */
static bool has_run(const struct soft *soft, const struct soft_block *block)
{
    for (unsigned i = 0; i < soft->cpu_count; i++)
        if (__atomic_load_n(&soft->cpus[i]->heat[block->number].entered, __ATOMIC_RELAXED))
            return true;
    return block->trace;
}

/* The guest is running, so the page is copied first and checked for writes afterwards. */
static bool copy_if_unchanged(const struct lister *lister, const struct soft_slots *slots,
                              struct soft_listed_page *listed)
{
    const struct soft_slot *slot = soft_slot_holding(slots, listed->frame);
    if (!slot || !slot->written)
        return false;
    uint64_t number = (listed->frame - slot->range.address) / X86_PAGE_SIZE;
    memcpy(listed->bytes, slot->range.host + number * X86_PAGE_SIZE, X86_PAGE_SIZE);
    return !(__atomic_load_n(&slot->written[number / 64], __ATOMIC_SEQ_CST) >> number % 64 & 1) &&
           !lister->is_changed(lister->context, listed->frame);
}

/* Returns the page's entry for `places`. */
static unsigned add_page(struct lister *lister, struct soft *soft, unsigned id)
{
    const struct soft_page *page = soft->cache.pages_by_id[id];
    const struct soft_page_id *entry = page->ids;
    while (entry && entry->id != id)
        entry = entry->next;
    if (!entry || lister->header->page_count == SOFT_LISTED_PAGES)
        return LEFT_OUT;
    struct soft_listed_page *listed = &lister->pages[lister->header->page_count];
    listed->frame = page->frame;
    listed->mode = entry->mode;
    return copy_if_unchanged(lister, &soft->memory.slots, listed) ? ++lister->header->page_count
                                                                  : LEFT_OUT;
}

static void add_blocks(struct lister *lister, struct soft *soft)
{
    const struct soft_region *region = &soft->cache.regions[SOFT_BLOCKS];
    struct soft_list_header *header = lister->header;
    for (size_t i = 0; i < region->count && header->block_count < SOFT_LISTED_BLOCKS; i++) {
        const struct soft_block *block = region->in_order[i];
        unsigned id = block->key / X86_PAGE_SIZE;
        if (block->variant || block->second_id || !has_run(soft, block))
            continue;
        if (!lister->places[id])
            lister->places[id] = add_page(lister, soft, id);
        if (lister->places[id] != LEFT_OUT)
            lister->blocks[header->block_count++] =
                (lister->places[id] - 1) * X86_PAGE_SIZE + block->key % X86_PAGE_SIZE;
    }
}

static void add_writes(struct soft_list_header *header, const struct soft_slot *slot)
{
    uint64_t first = slot->range.address / X86_PAGE_SIZE;
    for (uint64_t word = 0; slot->written && word * 64 < slot->range.size / X86_PAGE_SIZE; word++)
        for (uint64_t bits = __atomic_load_n(&slot->written[word], __ATOMIC_RELAXED);
             bits && header->write_count < SOFT_LISTED_WRITES; bits &= bits - 1)
            header->writes[header->write_count++] = first + word * 64 + __builtin_ctzll(bits);
}

void *soft_list_code(struct engine *engine, engine_page_test *is_changed, void *context,
                     size_t *size)
{
    struct soft *soft = soft_of(engine);
    const struct x86_model *model = soft->cache.forms.model;
    struct lister *lister = calloc(1, sizeof *lister);
    struct soft_list_header *header = lister ? calloc(1, ENGINE_CODE_LIST_MAX) : NULL;
    if (!header) {
        free(lister);
        return NULL;
    }
    lister->is_changed = is_changed;
    lister->context = context;
    lister->header = header;
    lister->pages = (struct soft_listed_page *)(header + 1);
    memcpy(header->features, model->features, sizeof model->features);
    memcpy(header->vendor, model->vendor, sizeof model->vendor);
    uv_mutex_lock(&soft->memory.lock);
    uv_mutex_lock(&soft->cache.lock);
    add_blocks(lister, soft);
    uv_mutex_unlock(&soft->cache.lock);
    for (unsigned i = 0; i < soft->memory.slots.count; i++)
        add_writes(header, &soft->memory.slots.slots[i]);
    /* A guest that has filled the list was busy with work of its own, which the next fork is
     * unlikely to repeat. */
    if (header->write_count == SOFT_LISTED_WRITES)
        header->write_count = 0;
    uv_mutex_unlock(&soft->memory.lock);

    uint8_t *blocks = (uint8_t *)(lister->pages + header->page_count);
    size_t blocks_size = header->block_count * sizeof lister->blocks[0];
    memcpy(blocks, lister->blocks, blocks_size);
    *size = blocks + blocks_size - (uint8_t *)header;
    free(lister);
    return header;
}

_Static_assert(sizeof(struct soft_list_header) +
                       SOFT_LISTED_PAGES * sizeof(struct soft_listed_page) +
                       SOFT_LISTED_BLOCKS * sizeof(uint32_t) <=
                   ENGINE_CODE_LIST_MAX,
               "the longest list fits");
