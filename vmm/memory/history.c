#include "vmm/memory/history.h"

#include <string.h>

#include "devices/layout.h"

static bool has_high_ram(const struct memory *memory)
{
    return memory->size > memory->low_size;
}

static bool log_switch(struct memory_history *history, bool on, struct error *error)
{
    struct engine *engine = history->engine;
    if (!engine->ops->track_writes(engine, 0, on, error))
        return false;
    return !has_high_ram(history->memory) ||
           engine->ops->track_writes(engine, LAYOUT_HIGH_RAM, on, error);
}

static void log_stop(struct memory_history *history)
{
    struct error error;
    if (!log_switch(history, false, &error))
        error_log(&error, "cannot stop the log of written pages");
    history->is_logging = false;
    history->needs_scan = true;
}

/* A hypervisor that refuses the log once is not asked again, as a scan does the same job. */
static void log_start(struct memory_history *history)
{
    struct error error;
    if (history->is_logging || !history->may_log)
        return;
    if (log_switch(history, true, &error)) {
        history->is_logging = true;
        return;
    }
    history->may_log = false;
    error_log(&error, "snapshots will pause the guest");
    log_stop(history);
}

bool memory_history_start(struct memory_history *history, struct engine *engine,
                          const struct memory *memory, struct memory_history_options options,
                          struct error *error)
{
    if (history->engine)
        return true;
    uint64_t pages = memory->size / HOST_PAGE_SIZE;
    history->memory = memory;
    history->engine = engine;
    history->may_log = options.may_log;
    if (!engine->ops->has_costly_log)
        log_start(history);
    history->needs_scan = !history->is_logging;
    bool is_complete = history->is_logging && options.is_unused;
    if (page_set_init(&history->by_devices, pages, error) &&
        page_set_init(&history->latest, pages, error) &&
        (!is_complete || page_set_init(&history->ever, pages, error)))
        return true;
    memory_history_free(history);
    return false;
}

bool memory_history_hold_log(struct memory_history *history)
{
    log_start(history);
    return history->is_logging;
}

void memory_history_release_log(struct memory_history *history)
{
    if (history->is_logging && history->engine->ops->has_costly_log)
        log_stop(history);
}

void memory_history_free(struct memory_history *history)
{
    page_set_free(&history->by_devices);
    page_set_free(&history->latest);
    page_set_free(&history->ever);
    memory_scan_free(&history->scan);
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

static bool log_read(struct memory_history *history, struct error *error)
{
    struct engine *engine = history->engine;
    uint64_t *low = history->latest.words;
    uint64_t *high = low + history->memory->low_size / HOST_PAGE_SIZE / 64;
    if (!history->is_logging) {
        page_set_fill(&history->latest, false);
        return true;
    }
    if (!engine->ops->collect_writes(engine, 0, low, error))
        return false;
    return !has_high_ram(history->memory) ||
           engine->ops->collect_writes(engine, LAYOUT_HIGH_RAM, high, error);
}

bool memory_history_collect(struct memory_history *history, struct page_set *pages,
                            struct error *error)
{
    struct page_set *latest = &history->latest;
    bool collected = log_read(history, error);
    if (!collected)
        page_set_fill(latest, true); /* the engine may have lost writes */
    for (size_t i = 0; i < latest->word_count; i++) {
        uint64_t *word = &history->by_devices.words[i];
        if (__atomic_load_n(word, __ATOMIC_RELAXED))
            latest->words[i] |= __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST);
    }
    /* The scan comes last: a write that races with it is then in the next collection's log. */
    memory_scan_forget(&history->scan, latest);
    if (collected && history->needs_scan) {
        collected = memory_scan_run(&history->scan, history->memory, latest, error);
        history->needs_scan = !collected || !history->is_logging;
    }
    for (unsigned i = 0; i < history->mark_count; i++)
        page_set_add_all(&history->marks[i].written, latest);
    if (history->ever.words)
        page_set_add_all(&history->ever, latest);
    page_set_add_all(pages, latest);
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

const struct page_set *memory_history_ever(const struct memory_history *history)
{
    return history->ever.words ? &history->ever : NULL;
}

bool memory_history_has_seen(const struct memory_history *history, uint64_t address)
{
    const uint8_t *start = history->ever.words ? memory_at(history->memory, address, 1) : NULL;
    if (!start)
        return true;
    uint64_t page = (start - history->memory->base) / HOST_PAGE_SIZE;
    uint64_t bits = history->ever.words[page / 64] |
                    __atomic_load_n(&history->by_devices.words[page / 64], __ATOMIC_SEQ_CST);
    return bits >> page % 64 & 1;
}
