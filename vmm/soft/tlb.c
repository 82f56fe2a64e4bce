#include "vmm/soft/tlb.h"

#include "vmm/soft/watch.h"
#include "vmm/x86/debug.h"
#include "vmm/x86/emulate.h"
#include "vmm/x86/paging.h"

#define PAGE_MASK (~(uint64_t)X86_PAGE_OFFSET)

enum { LARGE = 1 }; /* in a frame */

/* A region is as big as the biggest page. */
enum { REGION_SHIFT = 22, REGION_SLOTS = 1 << (REGION_SHIFT - 12) };
enum { REGION_MAPPED = 1, REGION_EXECUTED = 2 };

/* Zero wherever that will do, so that untouched memory is an empty TLB. */
static uint64_t empty_tag(unsigned slot)
{
    return slot ? 0 : SOFT_TLB_SLOTS / 2 * X86_PAGE_SIZE;
}

static void forbid_write(struct soft_lookup *lookup, unsigned slot)
{
    __atomic_store_n(&lookup->write_tags[slot], empty_tag(slot), __ATOMIC_RELAXED);
}

static void forget(struct soft_lookup *lookup, unsigned slot)
{
    lookup->read_tags[slot] = empty_tag(slot);
    forbid_write(lookup, slot);
}

void soft_tlb_init(struct soft_cpu *cpu)
{
    struct soft_lookup *lookups = (struct soft_lookup *)((char *)cpu + SOFT_LOOKUPS_OFFSET);
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        cpu->tlbs[privilege].lookup = &lookups[privilege];
        cpu->tlbs[privilege].writers = cpu->writers[privilege];
        forget(&lookups[privilege], 0);
    }
    soft_code_tlb_init(cpu);
}

/* Regions that share a byte also share their slots. */
static uint8_t *region_of(struct soft_cpu *cpu, uint64_t linear)
{
    unsigned above_slots = linear / X86_PAGE_SIZE / SOFT_TLB_SLOTS * 0x9e3779b97f4a7c15 >> 54;
    return &cpu->large_regions[above_slots << 6 | soft_slot_of(linear) / REGION_SLOTS];
}

static uint16_t *writer_of(struct soft_tlb *tlb, uint64_t frame)
{
    return &tlb->writers[frame / X86_PAGE_SIZE % SOFT_WRITERS];
}

/* Returns whether there was one. */
static bool withdraw_writer(struct soft_tlb *tlb, uint64_t frame)
{
    unsigned slot = __atomic_load_n(writer_of(tlb, frame), __ATOMIC_RELAXED);
    if (writer_of(tlb, __atomic_load_n(&tlb->frames[slot], __ATOMIC_RELAXED)) !=
            writer_of(tlb, frame) ||
        __atomic_load_n(&tlb->lookup->write_tags[slot], __ATOMIC_RELAXED) == empty_tag(slot))
        return false;
    forbid_write(tlb->lookup, slot);
    return true;
}

bool soft_tlb_forbid_writes(struct soft_cpu *cpu, uint64_t frame)
{
    bool could = false;
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        could |= withdraw_writer(&cpu->tlbs[privilege], frame);
    return could;
}

/* The slot is losing its right to write, so other vCPUs can no longer tell that this one writes to
 * the page. A loop may still hold a pointer to it, and must return to the run loop. */
static void lose_writer(struct soft_cpu *cpu, const struct soft_tlb *tlb, unsigned slot)
{
    for (unsigned i = 0; i < SOFT_GROUPS; i++)
        if (cpu->group_pointers[i] - (uintptr_t)tlb->lookup->hosts[slot] < X86_PAGE_SIZE)
            soft_tell(cpu, 0);
}

/* Grants first and checks after, as another vCPU may be starting to translate the page. */
static bool allow_write(struct soft_cpu *cpu, struct soft_tlb *tlb, uint64_t page, uint64_t frame)
{
    unsigned slot = soft_slot_of(page);
    if (*writer_of(tlb, frame) != slot) {
        if (withdraw_writer(tlb, frame))
            lose_writer(cpu, tlb, *writer_of(tlb, frame));
        __atomic_store_n(writer_of(tlb, frame), slot, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&tlb->lookup->write_tags[slot], page, __ATOMIC_SEQ_CST);
    if (!soft_watched(&cpu->soft->cache, frame))
        return true;
    forbid_write(tlb->lookup, slot);
    return false;
}

/* Returns the page's host address if that is all the access needs. */
static uint8_t *fill(struct soft_cpu *cpu, enum x86_privilege privilege, uint64_t linear,
                     const struct x86_translation *translation, bool write)
{
    struct soft_tlb *tlb = &cpu->tlbs[privilege];
    uint64_t page = linear & PAGE_MASK, frame = translation->frame;
    unsigned slot = soft_slot_of(page);
    uint8_t *host = soft_memory(cpu, frame, write);
    if (host && cpu->monitor)
        host = cpu->monitor->touching(cpu, frame, write, host);
    cpu->counters.tlb_misses++;
    if (translation->large)
        *region_of(cpu, page) |= REGION_MAPPED;
    if (!host || !translation->readable ||
        (x86_debug_armed(&cpu->x86) && x86_debug_data_hits(&cpu->x86, page, X86_PAGE_SIZE, true)))
        return write ? NULL : host;

    soft_log_fill(&tlb->logs, slot, translation->global);
    if (__atomic_load_n(&tlb->lookup->write_tags[slot], __ATOMIC_RELAXED) != empty_tag(slot))
        lose_writer(cpu, tlb, slot);
    forbid_write(tlb->lookup, slot);
    tlb->lookup->read_tags[slot] = page;
    tlb->lookup->hosts[slot] = host;
    __atomic_store_n(&tlb->frames[slot], frame | translation->large * LARGE, __ATOMIC_RELAXED);
    return !write || allow_write(cpu, tlb, page, frame) ? host : NULL;
}

static bool hits(const struct soft_tlb *tlb, uint64_t linear, bool write)
{
    const uint64_t *tags = write ? tlb->lookup->write_tags : tlb->lookup->read_tags;
    return __atomic_load_n(&tags[soft_slot_of(linear)], __ATOMIC_RELAXED) == (linear & PAGE_MASK);
}

struct x86_span soft_tlb_map(struct x86_cpu *x86, uint64_t linear, bool write,
                             enum x86_privilege privilege)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    unsigned slot = soft_slot_of(linear), offset = linear & X86_PAGE_OFFSET;
    const struct soft_tlb *tlb = &cpu->tlbs[privilege];
    if (hits(tlb, linear, write))
        return (struct x86_span){tlb->lookup->hosts[slot] + offset,
                                 (tlb->frames[slot] & PAGE_MASK) + offset};
    struct x86_translation translation;
    x86_translate(x86, linear, write ? X86_WRITE : X86_READ, privilege, &translation);
    uint8_t *host = fill(cpu, privilege, linear, &translation, write);
    return (struct x86_span){host ? host + offset : NULL, translation.frame + offset};
}

/* Field by field, as a sanitizer would copy the whole through the guest's vector registers. */
static void describe_page(struct soft_cpu *cpu, uint64_t linear,
                          const struct x86_translation *translation, struct soft_source_page *page)
{
    if (translation->large)
        *region_of(cpu, linear) |= REGION_EXECUTED;
    page->bytes = soft_ram(cpu, translation->frame, false);
    page->frame = translation->frame;
    page->global = translation->global;
}

struct soft_source_page soft_tlb_fetch(struct soft_cpu *cpu, uint64_t linear)
{
    struct x86_translation translation;
    x86_translate(&cpu->x86, linear, X86_FETCH, x86_privilege(&cpu->x86), &translation);
    struct soft_source_page page;
    describe_page(cpu, linear, &translation, &page);
    /* Where there is no memory, a fetch reads FF FF, which is no instruction. */
    x86_require(&cpu->x86, page.bytes, X86_VECTOR_UD, 0);
    if (cpu->monitor)
        cpu->monitor->fetching(cpu, page.frame, page.bytes);
    return page;
}

bool soft_tlb_try_fetch(struct soft_cpu *cpu, uint64_t linear, enum x86_privilege privilege,
                        struct soft_source_page *page)
{
    struct x86_translation translation;
    if (!x86_is_canonical(linear) ||
        !x86_walk(&cpu->x86, linear, X86_FETCH, privilege, &translation))
        return false;
    describe_page(cpu, linear, &translation, page);
    return page->bytes;
}

static uint8_t *resolve(struct soft_cpu *cpu, enum x86_privilege privilege, uint64_t linear,
                        unsigned size, bool write)
{
    unsigned slot = soft_slot_of(linear), offset = linear & X86_PAGE_OFFSET;
    const struct soft_tlb *tlb = &cpu->tlbs[privilege];
    if (hits(tlb, linear, write))
        return tlb->lookup->hosts[slot] + offset;
    struct x86_translation translation;
    if (!x86_is_canonical(linear) ||
        !x86_walk(&cpu->x86, linear, write ? X86_WRITE : X86_READ, privilege, &translation) ||
        (x86_debug_armed(&cpu->x86) && x86_debug_data_hits(&cpu->x86, linear, size, write)))
        return NULL;
    uint8_t *host = fill(cpu, privilege, linear, &translation, write);
    /* With other vCPUs, one may be translating these bytes: the write must then be reported. */
    if (!host && write && cpu->soft->cpu_count == 1) {
        struct soft_page *page = soft_watched(&cpu->soft->cache, translation.frame);
        if (page && soft_write_is_harmless(page, offset, size))
            host = soft_memory(cpu, translation.frame, true);
    }
    return host ? host + offset : NULL;
}

bool soft_tlb_peek(struct soft_cpu *cpu, uint64_t linear, enum x86_privilege privilege,
                   uint64_t *value)
{
    const struct soft_tlb *tlb = &cpu->tlbs[privilege];
    if (linear % sizeof *value || !hits(tlb, linear, false))
        return false;
    x86_copy(value, tlb->lookup->hosts[soft_slot_of(linear)] + linear % X86_PAGE_SIZE,
             sizeof *value);
    return true;
}

__attribute__((sysv_abi)) uint8_t *soft_tlb_miss(struct x86_cpu *x86, uint32_t request,
                                                 uint64_t distance, uint32_t page_number)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    enum x86_privilege privilege = request >> SOFT_LOOKUP_PRIVILEGE_SHIFT;
    unsigned slot = page_number % SOFT_TLB_SLOTS, size = request & SOFT_LOOKUP_SIZE;
    bool write = request & SOFT_LOOKUP_WRITE;

    /* The tag was the read tag or the empty one, and only the true one gives this slot again. */
    uint64_t linear = distance + cpu->tlbs[privilege].lookup->read_tags[slot];
    if (soft_slot_of(linear) != slot)
        linear = distance + empty_tag(slot);

    unsigned room = X86_PAGE_SIZE - (linear & X86_PAGE_OFFSET);
    if (size <= room)
        return resolve(cpu, privilege, linear, size, write);
    if (request & SOFT_LOOKUP_GROUP)
        return NULL;
    uint8_t *first = resolve(cpu, privilege, linear, room, write);
    uint8_t *second = first ? resolve(cpu, privilege, linear + room, size - room, write) : NULL;
    if (second && second == first + room)
        return first;
    if (second && request & SOFT_LOOKUP_STAGED) {
        x86_copy(first, cpu->bounce, room);
        x86_copy(second, cpu->bounce + room, size - room);
        return cpu->bounce;
    }
    if (!second || write)
        return NULL;
    uint8_t *joined = cpu->bounce + linear % 64;
    x86_copy(joined, first, room);
    x86_copy(joined + room, second, size - room);
    return joined;
}

static uint8_t *resolve_run(struct soft_cpu *cpu, uint32_t request, uint64_t linear, unsigned bytes,
                            bool write)
{
    if (bytes > X86_PAGE_SIZE - (linear & X86_PAGE_OFFSET))
        return NULL;
    return resolve(cpu, request >> SOFT_LOOKUP_PRIVILEGE_SHIFT, linear, bytes, write);
}

__attribute__((sysv_abi)) uintptr_t soft_tlb_string(struct x86_cpu *x86, uint32_t request)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    uint64_t *gpr = x86->r.gpr, width = request & SOFT_STRING_32 ? UINT32_MAX : UINT64_MAX;
    uint64_t count = request & SOFT_STRING_REPEATS ? gpr[X86_RCX] & width : 1;
    unsigned shift = request & SOFT_STRING_SHIFT, bytes = count << shift;
    if (count - 1 >= X86_PAGE_SIZE || x86->r.rflags & X86_DF)
        return count == 0;
    const uint8_t *from = NULL;
    if (request & SOFT_STRING_MOVES &&
        !(from = resolve_run(cpu, request, gpr[X86_RSI] & width, bytes, false)))
        return false;
    uint8_t *to = resolve_run(cpu, request, gpr[X86_RDI] & width, bytes, true);
    if (!to || !x86_string_run(to, from, gpr[X86_RAX], 1 << shift, bytes))
        return false;
    if (from)
        gpr[X86_RSI] = (gpr[X86_RSI] + bytes) & width;
    gpr[X86_RDI] = (gpr[X86_RDI] + bytes) & width;
    if (request & SOFT_STRING_REPEATS)
        gpr[X86_RCX] = 0;
    return true;
}

void soft_tlb_flush(struct x86_cpu *x86, bool global_too)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    cpu->counters.tlb_flushes++;
    for (struct soft_tlb *tlb = cpu->tlbs; tlb < cpu->tlbs + X86_PRIVILEGES; tlb++)
        soft_log_flush(&tlb->logs, global_too, tlb->lookup, forget);
    soft_code_tlb_flush(cpu, global_too);
}

void soft_tlb_flush_page(struct x86_cpu *x86, uint64_t linear)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    uint8_t *region = region_of(cpu, linear);
    unsigned first = soft_slot_of(linear) / REGION_SLOTS * REGION_SLOTS;
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        struct soft_tlb *tlb = &cpu->tlbs[privilege];
        if (hits(tlb, linear, false))
            forget(tlb->lookup, soft_slot_of(linear));
        for (unsigned slot = first; *region && slot < first + REGION_SLOTS; slot++)
            if (tlb->frames[slot] & LARGE)
                forget(tlb->lookup, slot);
    }
    if (*region & REGION_EXECUTED)
        soft_code_tlb_flush(cpu, true);
    else
        soft_code_tlb_flush_page(cpu, linear);
    *region = 0;
}
