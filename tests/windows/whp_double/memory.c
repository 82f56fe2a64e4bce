/* Mappings and their dirty bitmaps. */
#include <stdlib.h>
#include <string.h>

#include "tests/windows/whp_double/double.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/watch.h"

/* Only one partition of a process can have memory. */
static struct partition *owner;
static SRWLOCK owner_lock;

enum { LOST_PAGES = 0x88 }; /* of each eight, by a bitmap with gaps */

static size_t bitmap_size(uint64_t bytes)
{
    return (bytes / X86_PAGE_SIZE + 63) / 64 * 8;
}

/* Wine has no record of what Linux's Vulkan driver has allocated, so that is tried instead. */
static bool is_committed(const uint8_t *host, uint64_t size)
{
    MEMORY_BASIC_INFORMATION region;
    for (const uint8_t *at = host; at < host + size;
         at = (const uint8_t *)region.BaseAddress + region.RegionSize)
        if (!VirtualQuery(at, &region, sizeof region) ||
            (region.State != MEM_COMMIT && IsBadReadPtr(at, 1)))
            return false;
    return true;
}

static bool has_file_view(const uint8_t *host, uint64_t size)
{
    MEMORY_BASIC_INFORMATION region;
    for (const uint8_t *at = host; at < host + size && VirtualQuery(at, &region, sizeof region);
         at = (const uint8_t *)region.BaseAddress + region.RegionSize)
        if (region.Type == MEM_MAPPED && region.AllocationProtect == PAGE_WRITECOPY)
            return true;
    return false;
}

const struct mapping *memory_find(const struct partition *partition, uint64_t address,
                                  uint64_t size)
{
    for (const struct mapping *mapping = partition->mappings;
         mapping < partition->mappings + partition->mapping_count; mapping++)
        if (address >= mapping->address && address + size <= mapping->address + mapping->size)
            return mapping;
    return NULL;
}

void memory_note_discard(const uint8_t *host, uint64_t size)
{
    AcquireSRWLockShared(&owner_lock);
    if (owner)
        paging_discard(owner, host, size);
    ReleaseSRWLockShared(&owner_lock);
}

static bool mapping_add(struct partition *partition, struct mapping mapping)
{
    struct error error;
    struct engine_slot slot = {mapping.address, mapping.size, mapping.host,
                               .read_only = !(mapping.flags & WHvMapGpaRangeFlagWrite)};
    bool tracks = mapping.flags & WHvMapGpaRangeFlagTrackDirtyPages;
    slot.window = !slot.read_only && !tracks && !(mapping.flags & WHvMapGpaRangeFlagExecute);
    if (partition->mapping_count == MAX_MAPPINGS ||
        !soft_engine.map(partition->engine, &slot, &error) ||
        (tracks && !soft_engine.track_writes(partition->engine, slot.address, true, &error)))
        return false;
    /* The first query finds everything dirty. */
    mapping.dirty = tracks ? malloc(bitmap_size(slot.size)) : NULL;
    if (mapping.dirty)
        memset(mapping.dirty, 0xff, bitmap_size(slot.size));
    partition->mappings[partition->mapping_count++] = mapping;
    return !tracks || mapping.dirty;
}

/* Returns whether anything was mapped there. */
static bool range_clear(struct partition *partition, uint64_t start, uint64_t end)
{
    bool found = false;
    for (unsigned i = partition->mapping_count; i--;) {
        struct mapping old = partition->mappings[i];
        if (old.address >= end || old.address + old.size <= start)
            continue;
        found = true;
        partition->mappings[i] = partition->mappings[--partition->mapping_count];
        soft_engine.unmap(partition->engine, old.address);
        free(old.dirty);
        if (old.address < start)
            mapping_add(partition, (struct mapping){old.address, start - old.address, old.host,
                                                    old.flags, NULL});
        if (old.address + old.size > end)
            mapping_add(partition,
                        (struct mapping){end, old.address + old.size - end,
                                         old.host + (end - old.address), old.flags, NULL});
    }
    if (found)
        soft_engine.settle(partition->engine);
    paging_forget(partition, start, end - start);
    return found;
}

static bool is_page_range(const struct partition *partition, uint64_t address, uint64_t size)
{
    uint64_t limit = 1ull << partition->model.physical_bits;
    return size && (address | size) % X86_PAGE_SIZE == 0 && address < limit &&
           size <= limit - address;
}

HRESULT WINAPI WHvMapGpaRange(WHV_PARTITION_HANDLE handle, VOID *host,
                              WHV_GUEST_PHYSICAL_ADDRESS address, UINT64 size,
                              WHV_MAP_GPA_RANGE_FLAGS flags)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(is_page_range(partition, address, size) && (uintptr_t)host % X86_PAGE_SIZE == 0,
            E_INVALIDARG, "the range is not whole pages");
    REQUIRE(flags & WHvMapGpaRangeFlagRead && flags < 16, E_INVALIDARG, "bad flags");
    REQUIRE(is_committed(host, size), E_INVALIDARG, "the host's memory is not committed");
    REQUIRE(!owner || owner == partition, VID_E_PARTITION_ALREADY_EXISTS,
            "another partition of this process has memory");
    bool tracks = flags & WHvMapGpaRangeFlagTrackDirtyPages;
    REQUIRE(!tracks || !partition->quirks.no_tracking, E_INVALIDARG,
            "DirtyPageTracking is not among the capabilities");
    owner = partition;
    COUNT(partition, map_calls);
    if ((tracks && partition->quirks.refuses_tracking) ||
        (partition->quirks.refuses_views && has_file_view(host, size)))
        return HRESULT_FROM_WIN32(ERROR_NOT_SUPPORTED);
    __atomic_add_fetch(&partition->counters.pages_mapped, size / X86_PAGE_SIZE, __ATOMIC_RELAXED);
    AcquireSRWLockExclusive(&partition->mappings_lock);
    /* Mapping over a range does not turn its tracking on or off. */
    const struct mapping *old = memory_find(partition, address, size);
    if (old && !old->dirty == tracks)
        flags ^= WHvMapGpaRangeFlagTrackDirtyPages;
    range_clear(partition, address, address + size);
    bool added = mapping_add(partition, (struct mapping){address, size, host, flags, NULL});
    ReleaseSRWLockExclusive(&partition->mappings_lock);
    return added ? S_OK : E_OUTOFMEMORY;
}

HRESULT WINAPI WHvUnmapGpaRange(WHV_PARTITION_HANDLE handle, WHV_GUEST_PHYSICAL_ADDRESS address,
                                UINT64 size)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(is_page_range(partition, address, size), E_INVALIDARG, "the range is not whole pages");
    COUNT(partition, unmap_calls);
    AcquireSRWLockExclusive(&partition->mappings_lock);
    bool found = range_clear(partition, address, address + size);
    ReleaseSRWLockExclusive(&partition->mappings_lock);
    REQUIRE(found, WHV_E_GPA_RANGE_NOT_FOUND, "nothing is mapped there");
    return S_OK;
}

static bool dirty_take(struct partition *partition, const struct mapping *mapping, uint64_t address,
                       uint64_t size, UINT64 *bitmap)
{
    struct error error;
    uint64_t *fresh = malloc(bitmap_size(mapping->size));
    if (!fresh)
        return false;
    soft_engine.collect_writes(partition->engine, mapping->address, fresh, &error);
    for (size_t word = 0; word < bitmap_size(mapping->size) / 8; word++)
        mapping->dirty[word] |= fresh[word];
    free(fresh);
    if (bitmap)
        memset(bitmap, 0, bitmap_size(size));
    for (uint64_t i = 0; i < size / X86_PAGE_SIZE; i++) {
        uint64_t page = (address - mapping->address) / X86_PAGE_SIZE + i;
        if (bitmap && !(partition->quirks.loses_dirty_pages && LOST_PAGES >> page % 8 & 1))
            bitmap[i / 64] |= (mapping->dirty[page / 64] >> page % 64 & 1) << i % 64;
        mapping->dirty[page / 64] &= ~(1ull << page % 64);
    }
    return true;
}

HRESULT WINAPI WHvQueryGpaRangeDirtyBitmap(WHV_PARTITION_HANDLE handle,
                                           WHV_GUEST_PHYSICAL_ADDRESS address, UINT64 size,
                                           UINT64 *bitmap, UINT32 bitmap_bytes)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(is_page_range(partition, address, size), E_INVALIDARG, "the range is not whole pages");
    REQUIRE(!bitmap_bytes || (bitmap && ((uintptr_t)bitmap | bitmap_bytes) % 8 == 0 &&
                              bitmap_bytes >= bitmap_size(size)),
            E_INVALIDARG, "the bitmap is too small, or not in aligned words");
    COUNT(partition, dirty_queries);
    AcquireSRWLockExclusive(&partition->mappings_lock);
    const struct mapping *mapping = memory_find(partition, address, size);
    bool found = mapping && mapping->dirty &&
                 dirty_take(partition, mapping, address, size, bitmap_bytes ? bitmap : NULL);
    ReleaseSRWLockExclusive(&partition->mappings_lock);
    REQUIRE(found, WHV_E_GPA_RANGE_NOT_FOUND, "the range is not mapped with TrackDirtyPages");
    return S_OK;
}

void memory_release(struct partition *partition)
{
    for (unsigned i = 0; i < partition->mapping_count; i++) {
        if (!is_committed(partition->mappings[i].host, partition->mappings[i].size))
            double_reject(E_FAIL, "WHvDeletePartition", "memory was freed while it was mapped");
        free(partition->mappings[i].dirty);
    }
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (partition->ports[i].event)
            CloseHandle(partition->ports[i].event);
    AcquireSRWLockExclusive(&owner_lock);
    if (owner == partition)
        owner = NULL;
    ReleaseSRWLockExclusive(&owner_lock);
}

/* Nobody tells a hypervisor when the host writes to guest memory, so translations could go stale.
 * A guest maps such a page before it runs it, and that brings it here. */
void memory_check_code(struct soft_cpu *cpu, uint64_t frame, const uint8_t *bytes)
{
    uint64_t lanes[4] = {0};
    for (const uint64_t *word = (const uint64_t *)bytes;
         word < (const uint64_t *)(bytes + X86_PAGE_SIZE); word += 4)
#pragma GCC unroll 4
        for (unsigned i = 0; i < 4; i++)
            __asm__("crc32q %1, %0" : "+r"(lanes[i]) : "m"(word[i]));
    uint32_t sum = lanes[0] + 3 * lanes[1] + 5 * lanes[2] + 7 * lanes[3];
    uint32_t *known =
        &processor_of(&cpu->x86)->partition->code_sums[frame / X86_PAGE_SIZE % CODE_FRAMES];
    if (__atomic_load_n(known, __ATOMIC_ACQUIRE) == sum)
        return;
    soft_fpu_release(cpu);
    soft_report_write(cpu->soft, frame, X86_PAGE_SIZE);
    __atomic_store_n(known, sum, __ATOMIC_RELEASE);
}
