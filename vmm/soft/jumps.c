/* From RIP to translated code: the jump caches, and behind them the shared cache. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"
#include "vmm/x86/debug.h"

enum { LOGGED_LOCAL = 1, LOGGED_GLOBAL = 2, IS_GLOBAL = 4 };

/* An empty entry holds a RIP of another slot: zero wherever that will do. */
static void forget(struct soft_jumps *jumps, struct soft_jump *entry)
{
    entry->rip = entry == jumps->entries;
}

static void flush_log(struct soft_jumps *jumps, bool global)
{
    struct soft_log *log = &jumps->logs[global];
    for (unsigned i = 0; i < log->count; i++) {
        unsigned slot = log->slots[i];
        jumps->logged[slot] &= ~(global ? LOGGED_GLOBAL : LOGGED_LOCAL);
        if (global || !(jumps->logged[slot] & IS_GLOBAL))
            forget(jumps, &jumps->entries[slot]);
    }
    log->count = 0;
}

void soft_jumps_init(struct soft_cpu *cpu)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        forget(&cpu->jumps[privilege], cpu->jumps[privilege].entries);
    soft_jumps_flush(cpu, true);
}

void soft_jumps_flush(struct soft_cpu *cpu, bool global_too)
{
    for (unsigned global = 0; global <= global_too; global++) {
        for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
            flush_log(&cpu->jumps[privilege], global);
        cpu->jump_epochs[global] = cpu->jump_epochs[global] % UINT8_MAX + 1;
    }
}

static uint8_t *last_executed(struct soft_cpu *cpu, uint64_t linear, bool global)
{
    uint64_t page = linear / X86_PAGE_SIZE;
    return &cpu->executed_pages[global][(page + (page >> 16) * SOFT_JUMP_HASH) % SOFT_FILTER_SIZE];
}

void soft_jumps_flush_page(struct soft_cpu *cpu, uint64_t linear)
{
    if (*last_executed(cpu, linear, true) == cpu->jump_epochs[true])
        soft_jumps_flush(cpu, true);
    else if (*last_executed(cpu, linear, false) == cpu->jump_epochs[false])
        soft_jumps_flush(cpu, false);
}

void soft_jumps_forget(struct soft_cpu *cpu, uint64_t rip)
{
    struct soft_jumps *jumps = &cpu->jumps[x86_privilege(&cpu->x86)];
    forget(jumps, soft_jump_for(jumps, rip));
}

static uint64_t code_base(const struct soft_cpu *cpu, unsigned mode)
{
    return (mode & SOFT_MODE_CODE_SIZE) == 8 ? 0 : (uint32_t)cpu->x86.r.segment[X86_CS].base;
}

static uint64_t code_address(const struct soft_cpu *cpu, unsigned mode, uint64_t rip)
{
    return (mode & SOFT_MODE_CODE_SIZE) == 8 ? rip : (uint32_t)(code_base(cpu, mode) + rip);
}

/* Where there is no memory, a fetch reads FF FF, which is no instruction. */
static struct soft_fetched fetch(struct soft_cpu *cpu, uint64_t linear)
{
    struct soft_fetched fetched = soft_tlb_fetch(cpu, linear);
    x86_require(&cpu->x86, fetched.page, X86_VECTOR_UD, 0);
    return fetched;
}

static struct soft_block *translate(struct soft_cpu *cpu, const struct soft_source *source,
                                    unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    soft_cache_lock_for_block(cpu);
    struct soft_block *block = soft_cache_find(cache, source->physical, mode);
    if (block && block->second_frame != source->second_frame) {
        if (source->second)
            soft_cache_kill(cache, block);
        block = NULL;
    }
    if (!block)
        block = soft_translate(cpu->soft, source, mode);
    uv_mutex_unlock(&cache->lock);
    return block;
}

/* `global` says whether every page that the block lies in is. */
static const struct soft_block *find_block(struct soft_cpu *cpu, unsigned mode, bool *global)
{
    uint64_t linear = code_address(cpu, mode, cpu->x86.r.rip), offset = linear & X86_PAGE_OFFSET;
    struct soft_fetched first = fetch(cpu, linear);
    struct soft_source source = {first.frame + offset, SOFT_NO_FRAME, first.page, NULL};
    struct soft_block *block = soft_cache_find(&cpu->soft->cache, source.physical, mode);
    if (!block)
        block = translate(cpu, &source, mode);
    *global = first.global;
    if (block && block->second_frame == SOFT_NO_FRAME) {
        *last_executed(cpu, linear, *global) = cpu->jump_epochs[*global];
        return block;
    }

    x86_require(&cpu->x86, X86_PAGE_SIZE - offset < X86_MAX_INSN_LENGTH, X86_VECTOR_GP, 0);
    uint64_t next = code_address(cpu, mode, cpu->x86.r.rip - offset + X86_PAGE_SIZE);
    struct soft_fetched second = fetch(cpu, next);
    source.second_frame = second.frame;
    source.second = second.page;
    if (!block || block->second_frame != second.frame)
        block = translate(cpu, &source, mode);
    x86_require(&cpu->x86, block, X86_VECTOR_GP, 0);
    *global &= second.global;
    *last_executed(cpu, linear, *global) = cpu->jump_epochs[*global];
    *last_executed(cpu, next, *global) = cpu->jump_epochs[*global];
    return block;
}

const struct soft_block *soft_block_at_rip(struct soft_cpu *cpu, unsigned mode)
{
    bool global;
    return find_block(cpu, mode, &global);
}

/* STAC and CLAC move between the kernel's two caches without leaving translated code. */
static void change_context(struct soft_cpu *cpu, bool user, uint64_t context)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        if ((privilege == X86_USER) != user)
            continue;
        flush_log(&cpu->jumps[privilege], false);
        flush_log(&cpu->jumps[privilege], true);
        cpu->jumps[privilege].context = context;
    }
}

const uint8_t *soft_code_at_rip(struct soft_cpu *cpu, unsigned mode)
{
    uint64_t rip = cpu->x86.r.rip;
    uint64_t context = code_base(cpu, mode) << 32 | (mode & ~SOFT_MODE_PRIVILEGE);
    struct soft_jumps *jumps = &cpu->jumps[soft_mode_privilege(mode)];
    struct soft_jump *entry = soft_jump_for(jumps, rip);
    if (jumps->context != context)
        change_context(cpu, soft_mode_privilege(mode) == X86_USER, context);
    if (entry->rip == rip)
        return entry->code;

    uint64_t page = code_address(cpu, mode, rip) & ~(uint64_t)X86_PAGE_OFFSET;
    if (x86_debug_armed(&cpu->x86) && x86_debug_code_hits(&cpu->x86, page, X86_PAGE_SIZE))
        return NULL;
    bool global;
    const struct soft_block *block = find_block(cpu, mode, &global);
    unsigned slot = entry - jumps->entries, log_flag = global ? LOGGED_GLOBAL : LOGGED_LOCAL;
    if (!(jumps->logged[slot] & log_flag))
        jumps->logs[global].slots[jumps->logs[global].count++] = slot;
    jumps->logged[slot] = (jumps->logged[slot] & ~IS_GLOBAL) | log_flag | global * IS_GLOBAL;
    *entry = (struct soft_jump){rip, soft_executable(&cpu->soft->cache, block->code)};
    cpu->counters.jump_misses++;
    return entry->code;
}

void soft_link(struct soft_cpu *cpu, const struct soft_link *link)
{
    struct soft_cache *cache = &cpu->soft->cache;
    unsigned generation = cpu->cache_generation;
    const struct soft_block *target = soft_block_at_rip(cpu, link->mode);
    if (generation != cpu->cache_generation)
        return;
    /* The guest may have mapped another page at this address since the source was entered. */
    bool same_page = (target->physical ^ link->source->physical) < X86_PAGE_SIZE &&
                     target->second_frame == SOFT_NO_FRAME;
    soft_fpu_release(cpu);
    uv_mutex_lock(&cache->lock);
    if (same_page && !target->dead)
        emit_retarget(link->distance, soft_link_entry(link->source, target));
    uv_mutex_unlock(&cache->lock);
}
