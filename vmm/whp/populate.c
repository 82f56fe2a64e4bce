/* The guest's first touch of a page exits, and Berth has the 2 MiB around it backed in one call.
 * The hypervisor by itself would take a fault for every 4 KiB. */
#include <stdlib.h>

#include "host/pages.h"
#include "vmm/whp/whp.h"

enum { PIECE = HOST_HUGE_PAGE };
enum { HAS_VIEW = 1, WAS_POPULATED = 2 }; /* in a slot's `pieces` */

/* An access that keeps exiting is first left to the hypervisor, and then to the emulator. */
enum { RETRIES_WITH_EXITS = 8, RETRIES = 16 };

static size_t piece_number(const struct engine_slot *range, uint64_t address)
{
    return address / PIECE - range->address / PIECE;
}

uint8_t *whp_pieces_create(const struct engine_slot *range)
{
    uint64_t end = range->address + range->size;
    uint8_t *pieces = calloc(piece_number(range, end - 1) + 1, 1);
    for (uint64_t at = range->address, size; pieces && !range->window && at < end; at += size) {
        bool is_view;
        size = host_whp_region(range->host + (at - range->address), end - at, &is_view);
        size_t last = piece_number(range, at + size - 1);
        for (size_t i = piece_number(range, at); is_view && i <= last; i++)
            pieces[i] = HAS_VIEW;
    }
    return pieces;
}

static bool advise(struct whp_cpu *cpu, uint64_t start, uint64_t end,
                   WHV_ADVISE_GPA_RANGE_POPULATE how)
{
    WHV_MEMORY_RANGE_ENTRY range = {start, end - start};
    cpu->counters.populate_calls++;
    return SUCCEEDED(cpu->whp->api.AdviseGpaRange(cpu->whp->partition, &range, 1,
                                                  WHvAdviseGpaRangeCodePopulate, &how, sizeof how));
}

/* Returns whether that has served the access too.
 *
 * A view of saved memory is populated only for reading, as writing would copy pages that other VMs
 * share. A piece that faults again may have been paged out, and is not read back in as a whole. */
static bool piece_populate(struct whp_cpu *cpu, const struct whp_slot *slot, uint64_t address,
                           WHV_MEMORY_ACCESS_TYPE type)
{
    const struct engine_slot *range = &slot->range;
    uint8_t state = __atomic_fetch_or(&slot->pieces[piece_number(range, address)], WAS_POPULATED,
                                      __ATOMIC_RELAXED);
    if (state == (HAS_VIEW | WAS_POPULATED))
        return false;
    WHV_ADVISE_GPA_RANGE_POPULATE how = {.AccessType = type};
    if (state & HAS_VIEW && type == WHvMemoryAccessWrite)
        how.AccessType = WHvMemoryAccessRead;
    how.Flags.AvoidHardFaults = state == WAS_POPULATED;
    uint64_t start = address / PIECE * PIECE;
    bool populated = advise(cpu, max(start, range->address),
                            min(start + PIECE, range->address + range->size), how);
    return populated && how.AccessType == type && !how.Flags.AvoidHardFaults;
}

static bool slot_allows(const struct whp_slot *slot, WHV_MEMORY_ACCESS_TYPE type)
{
    return slot && !(type == WHvMemoryAccessWrite && slot->range.read_only) &&
           !(type == WHvMemoryAccessExecute && slot->range.window);
}

/* Returns whether the access is one that the mapping allows. */
static bool populate(struct whp_cpu *cpu, uint64_t page, WHV_MEMORY_ACCESS_TYPE type)
{
    struct whp *whp = cpu->whp;
    uv_rwlock_rdlock(&whp->slots_lock);
    const struct whp_slot *slot = whp_slot_holding(whp, page);
    bool allowed = slot_allows(slot, type);
    if (allowed && !(whp->has_extras && piece_populate(cpu, slot, page, type)))
        advise(cpu, page, page + X86_PAGE_SIZE,
               (WHV_ADVISE_GPA_RANGE_POPULATE){.AccessType = type});
    uv_rwlock_rdunlock(&whp->slots_lock);
    return allowed;
}

enum whp_fault whp_fault_resolve(struct whp_cpu *cpu)
{
    const WHV_MEMORY_ACCESS_CONTEXT *access = &cpu->exit.MemoryAccess;
    uint64_t page = access->Gpa & -X86_PAGE_SIZE, rip = cpu->exit.VpContext.Rip;
    if (access->AccessInfo.GpaUnmapped || !populate(cpu, page, access->AccessInfo.AccessType))
        return WHP_NO_FAULT;
    cpu->counters.exits_first_touch++;
    if (page != cpu->fault.page || rip != cpu->fault.rip)
        cpu->fault = (struct whp_last_fault){page, rip, 0};
    if (++cpu->fault.count == RETRIES_WITH_EXITS)
        whp_fault_exits_stop(cpu->whp);
    return cpu->fault.count < RETRIES ? WHP_FAULT_RESOLVED : WHP_FAULT_STUCK;
}
