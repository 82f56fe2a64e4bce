/* Mapped memory is backed page by page, at its first touch or when the client advises it. */
#include <string.h>

#include "tests/windows/whp_double/double.h"

enum { READABLE = 1, WRITABLE = 2, STALE = 4 };

static uint8_t *state_of(struct partition *partition, uint64_t address)
{
    return address / X86_PAGE_SIZE < PAGED_FRAMES ? &partition->frames[address / X86_PAGE_SIZE]
                                                  : NULL;
}

/* A page that was backed for reading faults again at its first write. */
static uint8_t rights_for(bool write)
{
    return write ? READABLE | WRITABLE : READABLE;
}

bool paging_would_exit(const struct processor *processor, uint64_t address, bool write)
{
    struct partition *partition = processor->partition;
    const uint8_t *state = state_of(partition, address);
    return state && !processor->backs_at_once &&
           rights_for(write) & ~__atomic_load_n(state, __ATOMIC_RELAXED) &&
           (partition->exits.GpaAccessFaultExit || (write && partition->quirks.exits_on_ram));
}

/* Returns whether the page lacked the right. */
static bool page_back(struct partition *partition, uint64_t address, bool write)
{
    uint8_t *state = state_of(partition, address), rights = rights_for(write);
    return state && rights & ~__atomic_load_n(state, __ATOMIC_RELAXED) &&
           rights & ~__atomic_fetch_or(state, rights, __ATOMIC_RELAXED);
}

uint8_t *paging_touch(struct soft_cpu *cpu, uint64_t frame, bool write, uint8_t *host)
{
    struct partition *partition = processor_of(&cpu->x86)->partition;
    if (paging_would_exit(processor_of(&cpu->x86), frame, write))
        return NULL;
    if (page_back(partition, frame, write))
        COUNT(partition, faults_in_hypervisor);
    const uint8_t *state = state_of(partition, frame);
    return state && __atomic_load_n(state, __ATOMIC_RELAXED) & STALE ? partition->stale_page : host;
}

static void states_set(struct partition *partition, uint64_t address, uint64_t size, uint8_t value)
{
    for (uint64_t at = address; at < address + size && state_of(partition, at); at += X86_PAGE_SIZE)
        if (__atomic_load_n(state_of(partition, at), __ATOMIC_RELAXED) != value)
            __atomic_store_n(state_of(partition, at), value, __ATOMIC_RELAXED);
}

void paging_forget(struct partition *partition, uint64_t address, uint64_t size)
{
    states_set(partition, address, size, 0);
}

void paging_discard(struct partition *partition, const uint8_t *host, uint64_t size)
{
    bool found = false;
    AcquireSRWLockShared(&partition->mappings_lock);
    for (unsigned i = 0; i < partition->mapping_count; i++) {
        const struct mapping *mapping = &partition->mappings[i];
        const uint8_t *start = max(host, mapping->host);
        const uint8_t *end = min(host + size, mapping->host + mapping->size);
        if (start >= end)
            continue;
        found = true;
        states_set(partition, mapping->address + (start - mapping->host), end - start,
                   partition->quirks.stale_after_discard ? STALE : 0);
    }
    ReleaseSRWLockShared(&partition->mappings_lock);
    for (unsigned i = 0; i < partition->processor_count && found; i++)
        soft_tell(soft_of(partition->engine)->cpus[i], SOFT_ASK_FLUSH);
    if (found)
        soft_engine.settle(partition->engine);
}

/* A page that is backed for writing counts as written. */
static bool range_populate(struct partition *partition, const WHV_MEMORY_RANGE_ENTRY *range,
                           bool write)
{
    uint64_t start = range->GuestAddress & -X86_PAGE_SIZE;
    uint64_t end = range->GuestAddress + range->SizeInBytes;
    const struct mapping *mapping = memory_find(partition, start, end - start);
    if (!mapping || (write && !(mapping->flags & WHvMapGpaRangeFlagWrite)))
        return false;
    for (uint64_t at = start; at < end && !partition->quirks.populates_nothing;
         at += X86_PAGE_SIZE) {
        uint64_t page = (at - mapping->address) / X86_PAGE_SIZE;
        if (!page_back(partition, at, write))
            continue;
        if (write)
            COUNT(partition, pages_populated_to_write);
        else
            COUNT(partition, pages_populated_to_read);
        if (write && mapping->dirty)
            mapping->dirty[page / 64] |= 1ull << page % 64;
    }
    return true;
}

HRESULT WINAPI WHvAdviseGpaRange(WHV_PARTITION_HANDLE handle, const WHV_MEMORY_RANGE_ENTRY *ranges,
                                 UINT32 count, WHV_ADVISE_GPA_RANGE_CODE advice, const VOID *buffer,
                                 UINT32 size)
{
    struct partition *partition = handle;
    const WHV_ADVISE_GPA_RANGE_POPULATE *populate = buffer;
    REQUIRE_SET_UP(partition);
    REQUIRE(count && advice == WHvAdviseGpaRangeCodePopulate && size >= sizeof *populate &&
                !populate->Flags.Reserved && populate->AccessType <= WHvMemoryAccessExecute,
            E_INVALIDARG, "not advice to populate");
    COUNT(partition, advise_calls);
    if (partition->quirks.refuses_advice)
        return HRESULT_FROM_WIN32(ERROR_NOT_SUPPORTED);
    bool mapped = true;
    AcquireSRWLockExclusive(&partition->mappings_lock);
    for (UINT32 i = 0; i < count && mapped; i++)
        mapped =
            range_populate(partition, &ranges[i], populate->AccessType == WHvMemoryAccessWrite);
    ReleaseSRWLockExclusive(&partition->mappings_lock);
    REQUIRE(mapped, WHV_E_GPA_RANGE_NOT_FOUND, "the range is not mapped for that access");
    return S_OK;
}
