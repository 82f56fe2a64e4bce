#include "vmm/memory/history.h"

#include <string.h>

#include "devices/layout.h"

static bool has_high_ram(const struct memory *memory)
{
    return memory->size > memory->low_size;
}

bool memory_history_start(struct memory_history *history, struct engine *engine,
                          const struct memory *memory, struct error *error)
{
    if (history->engine)
        return true;
    uint64_t pages = memory->size / HOST_PAGE_SIZE;
    if (page_set_init(&history->by_devices, pages, error) &&
        page_set_init(&history->latest, pages, error) &&
        engine->ops->track_writes(engine, 0, true, error) &&
        (!has_high_ram(memory) ||
         engine->ops->track_writes(engine, LAYOUT_HIGH_RAM, true, error))) {
        history->memory = memory;
        history->engine = engine;
        return true;
    }
    memory_history_free(history);
    return false;
}

void memory_history_free(struct memory_history *history)
{
    page_set_free(&history->by_devices);
    page_set_free(&history->latest);
    for (unsigned i = 0; i < history->mark_count; i++)
        page_set_free(&history->marks[i].written);
    *history = (struct memory_history){0};
}

void memory_history_note(struct memory_history *history, uint64_t address, uint64_t size)
{
    const uint8_t *start = history->engine ? memory_at(history->memory, address, size) : NULL;
    if (!start || size == 0)
        return;
    uint64_t offset = start - history->memory->base, first = offset / HOST_PAGE_SIZE;
    page_set_add(&history->by_devices, first, (offset + size - 1) / HOST_PAGE_SIZE + 1 - first);
}

bool memory_history_collect(struct memory_history *history, struct page_set *pages,
                            struct error *error)
{
    struct engine *engine = history->engine;
    uint64_t *low = history->latest.words;
    uint64_t *high = low + history->memory->low_size / HOST_PAGE_SIZE / 64;
    bool collected = engine->ops->collect_writes(engine, 0, low, error) &&
                     (!has_high_ram(history->memory) ||
                      engine->ops->collect_writes(engine, LAYOUT_HIGH_RAM, high, error));
    if (!collected)
        page_set_fill(&history->latest, true); /* the engine may have lost writes */
    for (size_t i = 0; i < history->latest.word_count; i++) {
        uint64_t *word = &history->by_devices.words[i];
        if (__atomic_load_n(word, __ATOMIC_RELAXED))
            low[i] |= __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST);
    }
    for (unsigned i = 0; i < history->mark_count; i++)
        page_set_add_all(&history->marks[i].written, &history->latest);
    page_set_add_all(pages, &history->latest);
    return collected;
}

bool memory_history_mark(struct memory_history *history, struct memory_id id, struct error *error)
{
    struct memory_mark mark = {.id = id};
    if (!page_set_init(&mark.written, history->memory->size / HOST_PAGE_SIZE, error))
        return false;
    if (history->mark_count == MEMORY_HISTORY_DEPTH) {
        page_set_free(&history->marks[0].written);
        memmove(history->marks, history->marks + 1, --history->mark_count * sizeof mark);
    }
    history->marks[history->mark_count++] = mark;
    return true;
}

const struct page_set *memory_history_since(const struct memory_history *history,
                                            struct memory_id id)
{
    for (unsigned i = 0; i < history->mark_count; i++)
        if (memory_id_equal(history->marks[i].id, id))
            return &history->marks[i].written;
    return NULL;
}
