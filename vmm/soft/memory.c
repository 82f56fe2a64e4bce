#include "vmm/soft/memory.h"

#include <stdlib.h>

#include "host/event.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"

enum { TABLE_PAGES = 1 << 20 };

/* Made when first needed, and kept, so that a vCPU can read it at any time. */
struct soft_window_table {
    uint8_t *pages[TABLE_PAGES];
    bool starts[TABLE_PAGES]; /* the first page of each window */
};

void soft_memory_destroy(struct soft_memory *memory)
{
    for (unsigned i = 0; i < memory->slots.count; i++)
        free(memory->slots.slots[i].written);
    for (unsigned i = 0; i < SOFT_WINDOW_TABLES; i++)
        free(memory->windows[i]);
    uv_mutex_destroy(&memory->lock);
}

/* Runs with the guest's vector registers live, so it copies without a lock, and tries again if
 * the slots changed meanwhile. The version is odd during a change. */
static void copy_slots(struct soft_cpu *cpu)
{
    const struct soft_slots *shared = &cpu->soft->memory.slots;
    unsigned version;
    do {
        version = __atomic_load_n(&shared->version, __ATOMIC_ACQUIRE);
        x86_copy(&cpu->slots, shared, sizeof *shared);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (version & 1 || version != __atomic_load_n(&shared->version, __ATOMIC_RELAXED));
}

static void note_write(const struct soft_slot *slot, uint64_t page)
{
    uint64_t *word = &slot->written[page / 64], bit = 1ull << page % 64;
    if (!(__atomic_load_n(word, __ATOMIC_RELAXED) & bit))
        __atomic_fetch_or(word, bit, __ATOMIC_SEQ_CST);
}

uint8_t *soft_ram(struct soft_cpu *cpu, uint64_t physical, bool write)
{
    if (cpu->slots.version != __atomic_load_n(&cpu->soft->memory.slots.version, __ATOMIC_RELAXED))
        copy_slots(cpu);
    const struct soft_slot *slot = soft_slot_holding(&cpu->slots, physical);
    if (!slot)
        return NULL;
    uint64_t offset = physical - slot->range.address;
    if (write && slot->written)
        note_write(slot, offset / X86_PAGE_SIZE);
    return write && slot->range.read_only ? NULL : slot->range.host + offset;
}

static struct soft_window_table *table_of(struct soft_memory *memory, uint64_t page)
{
    return page / TABLE_PAGES < SOFT_WINDOW_TABLES
               ? __atomic_load_n(&memory->windows[page / TABLE_PAGES], __ATOMIC_ACQUIRE)
               : NULL;
}

static uint8_t *window_page(struct soft_memory *memory, uint64_t page)
{
    struct soft_window_table *table = table_of(memory, page);
    return table ? __atomic_load_n(&table->pages[page % TABLE_PAGES], __ATOMIC_ACQUIRE) : NULL;
}

uint8_t *soft_memory(struct soft_cpu *cpu, uint64_t physical, bool write)
{
    uint8_t *host = soft_ram(cpu, physical, write);
    if (host)
        return host;
    host = window_page(&cpu->soft->memory, physical / X86_PAGE_SIZE);
    return host ? host + physical % X86_PAGE_SIZE : NULL;
}

static bool map_window(struct soft_memory *memory, const struct engine_slot *slot,
                       struct error *error)
{
    uint64_t first = slot->address / X86_PAGE_SIZE, end = first + slot->size / X86_PAGE_SIZE;
    if (end > (uint64_t)SOFT_WINDOW_TABLES * TABLE_PAGES)
        return error_set(error, ERR_ENGINE_FAILED, "a window lies beyond the physical addresses");
    for (uint64_t i = first / TABLE_PAGES; i * TABLE_PAGES < end; i++) {
        if (!memory->windows[i])
            __atomic_store_n(&memory->windows[i], calloc(1, sizeof **memory->windows),
                             __ATOMIC_RELEASE);
        if (!memory->windows[i])
            return error_set(error, ERR_OUT_OF_MEMORY, "no memory to map a window");
    }
    for (uint64_t page = first; page < end; page++) {
        struct soft_window_table *table = table_of(memory, page);
        table->starts[page % TABLE_PAGES] = page == first;
        __atomic_store_n(&table->pages[page % TABLE_PAGES],
                         slot->host + (page - first) * X86_PAGE_SIZE, __ATOMIC_RELEASE);
    }
    return true;
}

static void unmap_window(struct soft_memory *memory, uint64_t first)
{
    for (uint64_t page = first; window_page(memory, page); page++) {
        struct soft_window_table *table = table_of(memory, page);
        if (table->starts[page % TABLE_PAGES] != (page == first))
            break;
        __atomic_store_n(&table->pages[page % TABLE_PAGES], NULL, __ATOMIC_RELAXED);
    }
}

/* Before and after each change. */
static void count_change(struct soft_slots *slots)
{
    __atomic_add_fetch(&slots->version, 1, __ATOMIC_SEQ_CST);
}

static bool map_ram(struct soft_slots *slots, const struct engine_slot *slot, struct error *error)
{
    if (slots->count == SOFT_MAX_SLOTS)
        return error_set(error, ERR_TOO_MANY_SLOTS, "a machine can have only %d memory ranges",
                         SOFT_MAX_SLOTS);
    count_change(slots);
    slots->slots[slots->count++] = (struct soft_slot){.range = *slot};
    count_change(slots);
    return true;
}

static struct soft_slot *slot_at(struct soft_slots *slots, uint64_t address)
{
    for (struct soft_slot *slot = slots->slots; slot < slots->slots + slots->count; slot++)
        if (slot->range.address == address)
            return slot;
    return NULL;
}

static void ask_all_to_flush(struct soft *soft)
{
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_tell(soft->cpus[i], SOFT_ASK_FLUSH);
}

bool soft_map(struct engine *engine, const struct engine_slot *slot, struct error *error)
{
    struct soft_memory *memory = &soft_of(engine)->memory;
    uv_mutex_lock(&memory->lock);
    bool mapped =
        slot->window ? map_window(memory, slot, error) : map_ram(&memory->slots, slot, error);
    uv_mutex_unlock(&memory->lock);
    return mapped;
}

void soft_unmap(struct engine *engine, uint64_t address)
{
    struct soft *soft = soft_of(engine);
    struct soft_slots *slots = &soft->memory.slots;
    uv_mutex_lock(&soft->memory.lock);
    struct soft_slot *slot = slot_at(slots, address);
    uint64_t size_with_code = slot ? slot->range.size : 0;
    if (slot) {
        count_change(slots);
        *slot = slots->slots[--slots->count];
        count_change(slots);
    } else {
        unmap_window(&soft->memory, address / X86_PAGE_SIZE);
    }
    uv_mutex_unlock(&soft->memory.lock);
    ask_all_to_flush(soft);
    soft_report_write(soft, address, size_with_code);
}

/* A vCPU that sleeps or is stopped will flush before it runs. */
void soft_settle(struct engine *engine)
{
    struct soft *soft = soft_of(engine);
    for (unsigned i = 0; i < soft->cpu_count; i++)
        while (__atomic_load_n(&soft->cpus[i]->asked, __ATOMIC_SEQ_CST) & SOFT_ASK_FLUSH &&
               __atomic_load_n(&soft->cpus[i]->active, __ATOMIC_SEQ_CST))
            host_thread_yield();
}

static size_t bitmap_words(const struct soft_slot *slot)
{
    return (slot->range.size / X86_PAGE_SIZE + 63) / 64;
}

bool soft_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error)
{
    struct soft *soft = soft_of(engine);
    uv_mutex_lock(&soft->memory.lock);
    struct soft_slot *slot = slot_at(&soft->memory.slots, address);
    count_change(&soft->memory.slots);
    free(slot->written);
    slot->written = on ? calloc(bitmap_words(slot), sizeof *slot->written) : NULL;
    bool done = !on || slot->written;
    count_change(&soft->memory.slots);
    uv_mutex_unlock(&soft->memory.lock);
    ask_all_to_flush(soft);
    return done || error_set(error, ERR_OUT_OF_MEMORY, "no memory to track the guest's writes");
}

/* A page is noted when a TLB comes to allow writing it, so every TLB must start again. */
bool soft_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                         struct error *error)
{
    struct soft *soft = soft_of(engine);
    (void)error;
    uv_mutex_lock(&soft->memory.lock);
    const struct soft_slot *slot = slot_at(&soft->memory.slots, address);
    for (size_t i = 0; i < bitmap_words(slot); i++)
        pages[i] = __atomic_exchange_n(&slot->written[i], 0, __ATOMIC_SEQ_CST);
    uv_mutex_unlock(&soft->memory.lock);
    ask_all_to_flush(soft);
    soft_settle(engine);
    return true;
}
