/* The guest's first touch of a page exits, and Berth has the 2 MiB around it backed in one call.
 * The hypervisor by itself would take a fault for every 4 KiB. */
#include <stdlib.h>

#include "host/pages.h"
#include "vmm/whp/whp.h"

/* Windows maps views of files in whole granules. */
enum { PIECE = HOST_HUGE_PAGE, GRANULE = 64 << 10, GRANULES = PIECE / GRANULE };

struct whp_piece {
    uint32_t views, populated; /* a bit for each granule */
};

/* An access that keeps exiting is first left to the hypervisor, and then to the emulator. */
enum { RETRIES_WITH_EXITS = 8, RETRIES = 16 };

static size_t piece_number(const struct engine_slot *range, uint64_t address)
{
    return address / PIECE - range->address / PIECE;
}

static uint32_t granule_bit(uint64_t address)
{
    return 1u << address / GRANULE % GRANULES;
}

struct whp_piece *whp_pieces_create(const struct engine_slot *range)
{
    uint64_t end = range->address + range->size;
    struct whp_piece *pieces = calloc(piece_number(range, end - 1) + 1, sizeof *pieces);
    for (uint64_t at = range->address, size; pieces && !range->window && at < end; at += size) {
        bool is_view;
        size = host_whp_region(range->host + (at - range->address), end - at, &is_view);
        for (uint64_t in = at / GRANULE * GRANULE; is_view && in < at + size; in += GRANULE)
            pieces[piece_number(range, in)].views |= granule_bit(in);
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

/* The granules of a piece around an address that are all views of files, or all anonymous. */
struct stretch {
    uint64_t start, end;
    uint32_t granules;
    bool is_view;
};

static struct stretch stretch_around(const struct whp_piece *piece, uint64_t address)
{
    uint64_t start = address / GRANULE * GRANULE;
    struct stretch stretch = {start, start, 0, piece->views & granule_bit(address)};
    uint32_t alike = stretch.is_view ? piece->views : ~piece->views;
    while (stretch.start % PIECE && alike & granule_bit(stretch.start - 1))
        stretch.start -= GRANULE;
    stretch.end = stretch.start;
    do {
        stretch.granules |= granule_bit(stretch.end);
        stretch.end += GRANULE;
    } while (stretch.end % PIECE && alike & granule_bit(stretch.end));
    return stretch;
}

/* Populates the stretch around a faulting address, and returns whether that also resolves the
 * fault.
 *
 * A view of saved memory is populated only for reading, as writing would copy pages that other VMs
 * share. Memory that faults again may have been paged out, and is not read back in as a whole. */
static bool populate_ahead(struct whp_cpu *cpu, const struct whp_slot *slot, uint64_t address,
                           WHV_MEMORY_ACCESS_TYPE type)
{
    const struct engine_slot *range = &slot->range;
    struct whp_piece *piece = &slot->pieces[piece_number(range, address)];
    struct stretch stretch = stretch_around(piece, address);
    bool was_populated =
        __atomic_fetch_or(&piece->populated, stretch.granules, __ATOMIC_RELAXED) & stretch.granules;
    if (stretch.is_view && was_populated)
        return false;
    WHV_ADVISE_GPA_RANGE_POPULATE how = {.Flags.AvoidHardFaults = was_populated,
                                         .AccessType = type};
    if (stretch.is_view && type == WHvMemoryAccessWrite)
        how.AccessType = WHvMemoryAccessRead;
    bool populated = advise(cpu, max(stretch.start, range->address),
                            min(stretch.end, range->address + range->size), how);
    return populated && how.AccessType == type && !was_populated;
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
    if (allowed && !(whp->has_extras && populate_ahead(cpu, slot, page, type)))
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
