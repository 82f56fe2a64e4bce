/* The partition's memory, and the pages that are written. */
#include <stdlib.h>
#include <string.h>

#include "vmm/memory/own_writes.h"
#include "vmm/whp/whp.h"

/* The first slot that ends after the address, or the end of the list. Needs the lock. */
static struct whp_slot *slot_from(struct whp *whp, uint64_t address)
{
    unsigned low = 0, high = whp->slot_count;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        const struct engine_slot *range = &whp->slots[middle].range;
        if (range->address + range->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return &whp->slots[low];
}

struct whp_slot *whp_slot_holding(struct whp *whp, uint64_t address)
{
    struct whp_slot *slot = slot_from(whp, address);
    return slot < whp->slots + whp->slot_count && slot->range.address <= address ? slot : NULL;
}

static HRESULT dirty_query(struct whp *whp, const struct whp_slot *slot, uint64_t *pages)
{
    return whp->api.QueryGpaRangeDirtyBitmap(
        whp->partition, slot->range.address, slot->range.size, pages,
        pages ? own_writes_words(&slot->range) * sizeof *pages : 0);
}

static bool slot_map(struct whp *whp, const struct whp_slot *slot, struct error *error)
{
    const struct engine_slot *range = &slot->range;
    WHV_MAP_GPA_RANGE_FLAGS flags = WHvMapGpaRangeFlagRead |
                                    (range->read_only ? 0 : WHvMapGpaRangeFlagWrite) |
                                    (range->window ? 0 : WHvMapGpaRangeFlagExecute) |
                                    (slot->has_bitmap ? WHvMapGpaRangeFlagTrackDirtyPages : 0);
    return whp_check(
        whp->api.MapGpaRange(whp->partition, range->host, range->address, range->size, flags),
        "map guest memory", error);
}

/* Maps the slot. If the hypervisor refuses dirty tracking, maps it without, and never asks for
 * tracking again. */
static bool slot_map_with_fallback(struct whp *whp, struct whp_slot *slot, bool wants_bitmap,
                                   struct error *error)
{
    slot->has_bitmap = wants_bitmap && whp->can_track;
    if (slot_map(whp, slot, error))
        return true;
    if (!slot->has_bitmap)
        return false;
    slot->has_bitmap = false;
    if (!slot_map(whp, slot, error))
        return false;
    whp->can_track = false;
    return true;
}

void whp_slot_free(struct whp_slot *slot)
{
    free(slot->written);
    free(slot->pieces);
}

/* RAM is mapped with dirty tracking from the start. Mapping it again later would take time in
 * proportion to its size, and make the guest fault every page in anew. */
static bool slot_add(struct whp *whp, struct whp_slot *slot, struct error *error)
{
    const struct engine_slot *range = &slot->range;
    bool wants_bitmap =
        !range->read_only && !range->window && !(whp->config.fallbacks & ENGINE_NO_DIRTY_LOG);
    if (whp->slot_count == WHP_SLOTS)
        return error_set(error, ERR_TOO_MANY_SLOTS, "a machine can have only %d memory ranges",
                         WHP_SLOTS);
    if (!slot->pieces)
        return error_set(error, ERR_OUT_OF_MEMORY, "no memory to map a range");
    if (!slot_map_with_fallback(whp, slot, wants_bitmap, error))
        return false;
    struct whp_slot *place = slot_from(whp, range->address);
    memmove(place + 1, place, (whp->slots + whp->slot_count++ - place) * sizeof *place);
    *place = *slot;
    return true;
}

bool whp_map(struct engine *engine, const struct engine_slot *range, struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct whp_slot slot = {.range = *range, .pieces = whp_pieces_create(range)};
    uv_rwlock_wrlock(&whp->slots_lock);
    bool mapped = slot_add(whp, &slot, error);
    uv_rwlock_wrunlock(&whp->slots_lock);
    if (!mapped)
        whp_slot_free(&slot);
    return mapped;
}

/* Once this returns, the hypervisor has ended the vCPUs' accesses, and the lock the emulator's. */
void whp_unmap(struct engine *engine, uint64_t address)
{
    struct whp *whp = whp_of(engine);
    uv_rwlock_wrlock(&whp->slots_lock);
    struct whp_slot *slot = whp_slot_holding(whp, address);
    if (slot && slot->range.address == address) {
        whp->api.UnmapGpaRange(whp->partition, address, slot->range.size);
        whp_slot_free(slot);
        memmove(slot, slot + 1, (whp->slots + --whp->slot_count - slot) * sizeof *slot);
    }
    uv_rwlock_wrunlock(&whp->slots_lock);
}

/* A new bitmap may start with every page dirty. */
static bool bitmap_clear(struct whp *whp, const struct whp_slot *slot, struct error *error)
{
    return whp_check(dirty_query(whp, slot, NULL), "track writes", error);
}

bool whp_map_again(struct whp *whp, struct error *error)
{
    bool mapped = true;
    uv_rwlock_rdlock(&whp->slots_lock);
    for (struct whp_slot *slot = whp->slots; slot < whp->slots + whp->slot_count && mapped; slot++)
        mapped = slot_map(whp, slot, error) && (!slot->written || bitmap_clear(whp, slot, error));
    uv_rwlock_rdunlock(&whp->slots_lock);
    return mapped;
}

/* Mapping over a range is not known to change its flags, so the range is unmapped first. */
static bool bitmap_switch(struct whp *whp, struct whp_slot *slot, bool on, struct error *error)
{
    if (slot->has_bitmap == (on && whp->can_track))
        return true;
    HRESULT result = whp->api.UnmapGpaRange(whp->partition, slot->range.address, slot->range.size);
    return whp_check(result, "unmap guest memory", error) &&
           slot_map_with_fallback(whp, slot, on, error);
}

static bool tracking_change(struct whp *whp, struct whp_slot *slot, bool on, struct error *error)
{
    free(slot->written);
    slot->written = NULL;
    if (!bitmap_switch(whp, slot, on, error))
        return false;
    if (!on)
        return true;
    if (!slot->has_bitmap)
        return error_set(error, ERR_ENGINE_FAILED,
                         "the Windows hypervisor here does not track the guest's writes");
    if (!bitmap_clear(whp, slot, error))
        return false;
    slot->written = calloc(own_writes_words(&slot->range), sizeof *slot->written);
    return slot->written ||
           error_set(error, ERR_OUT_OF_MEMORY, "no memory to track the guest's writes");
}

bool whp_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error)
{
    struct whp *whp = whp_of(engine);
    uv_rwlock_wrlock(&whp->slots_lock);
    bool changed = tracking_change(whp, whp_slot_holding(whp, address), on, error);
    uv_rwlock_wrunlock(&whp->slots_lock);
    return changed;
}

bool whp_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                        struct error *error)
{
    struct whp *whp = whp_of(engine);
    uv_rwlock_rdlock(&whp->slots_lock);
    struct whp_slot *slot = whp_slot_holding(whp, address);
    bool listed = whp_check(dirty_query(whp, slot, pages), "list the pages written", error);
    if (listed)
        own_writes_collect(&slot->range, slot->written, pages, !whp->platform.scale);
    uv_rwlock_rdunlock(&whp->slots_lock);
    return listed;
}

static uint8_t *host_address(const struct whp_slot *slot, uint64_t physical, bool write)
{
    return slot ? own_writes_access(&slot->range, slot->written, physical, write) : NULL;
}

uint8_t *whp_ram(struct x86_vcpu *vcpu, uint64_t physical, bool write)
{
    struct whp *whp = whp_cpu_of(&vcpu->x86)->whp;
    uv_rwlock_rdlock(&whp->slots_lock);
    const struct whp_slot *slot = whp_slot_holding(whp, physical);
    uint8_t *host = slot && slot->range.window ? NULL : host_address(slot, physical, write);
    uv_rwlock_rdunlock(&whp->slots_lock);
    return host;
}

bool whp_memory_copy(struct whp *whp, uint64_t physical, void *data, unsigned size, bool write)
{
    uv_rwlock_rdlock(&whp->slots_lock);
    uint8_t *host = host_address(whp_slot_holding(whp, physical), physical, write);
    if (host)
        x86_copy(write ? host : data, write ? data : host, size);
    uv_rwlock_rdunlock(&whp->slots_lock);
    return host;
}
