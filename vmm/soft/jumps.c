/* From RIP to a block, and binding the pages that it runs in. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/tlb.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/debug.h"

static unsigned id_of(struct soft_cache *cache, const struct soft_source_page *source,
                      unsigned mode)
{
    const struct soft_page *page = soft_watched(cache, source->frame);
    return page ? soft_page_id(page, mode) : 0;
}

/* With only its first page, this also finds a block that crosses into a second. */
static struct soft_block *find(struct soft_cache *cache, const struct soft_source *source,
                               unsigned mode)
{
    struct soft_block *block = soft_cache_find(
        cache, id_of(cache, &source->pages[0], mode) * X86_PAGE_SIZE + source->offset,
        mode & SOFT_MODE_VARIANT);
    bool stale = block && block->second_id && source->page_count > 1 &&
                 block->second_id != id_of(cache, &source->pages[1], mode);
    return stale ? NULL : block;
}

static struct soft_block *older_than(const struct soft_block *block)
{
    struct soft_block *old = block->next;
    while (old && (old->key != block->key || old->variant != block->variant))
        old = old->next;
    return old;
}

static struct soft_block *find_or_translate(struct soft_cpu *cpu, const struct soft_source *source,
                                            unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    struct soft_block *block = find(cache, source, mode);
    if (block)
        return block;
    soft_cache_lock_for_block(cpu);
    block = find(cache, source, mode);
    if (!block) {
        block = soft_translate_block(cpu->soft, source, mode);
        /* An older block at this place crosses into a different second page, and is replaced. */
        struct soft_block *old = block && block->second_id ? older_than(block) : NULL;
        if (old)
            soft_move_links(cache, old, block);
    }
    uv_mutex_unlock(&cache->lock);
    return block;
}

static uint64_t page_address(const struct soft_cpu *cpu, unsigned mode, unsigned number)
{
    return soft_code_address(cpu, mode, cpu->x86.r.rip + (uint64_t)number * X86_PAGE_SIZE) &
           ~(uint64_t)X86_PAGE_OFFSET;
}

static struct soft_block *block_at_rip(struct soft_cpu *cpu, unsigned mode,
                                       struct soft_source *source)
{
    uint64_t linear = soft_code_address(cpu, mode, cpu->x86.r.rip);
    source->offset = linear & X86_PAGE_OFFSET;
    source->pages[0] = soft_tlb_fetch(cpu, linear);
    source->page_count = 1;
    struct soft_block *block = find_or_translate(cpu, source, mode);
    if (block && !block->second_id)
        return block;

    x86_require(&cpu->x86, X86_PAGE_SIZE - source->offset < X86_MAX_INSN_LENGTH, X86_VECTOR_GP, 0);
    source->pages[source->page_count++] = soft_tlb_fetch(cpu, page_address(cpu, mode, 1));
    block = find_or_translate(cpu, source, mode);
    x86_require(&cpu->x86, block, X86_VECTOR_GP, 0);
    return block;
}

struct soft_block *soft_block_at_rip(struct soft_cpu *cpu, unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    const struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    uint64_t linear = soft_code_address(cpu, mode, cpu->x86.r.rip);
    unsigned id = tlb->mode == (mode & ~SOFT_MODE_VARIANT) ? soft_code_tlb_find(tlb, linear) : 0;
    struct soft_block *block = NULL;
    if (id && !__atomic_load_n(&cache->retired[id], __ATOMIC_RELAXED))
        block = soft_cache_find(cache, id * X86_PAGE_SIZE + linear % X86_PAGE_SIZE,
                                mode & SOFT_MODE_VARIANT);
    struct soft_source source;
    return block && !block->second_id ? block : block_at_rip(cpu, mode, &source);
}

/* A page with a breakpoint is never bound, so that every way into it ends up in the run loop. */
static bool has_breakpoint(const struct soft_cpu *cpu, uint64_t page)
{
    return x86_debug_armed(&cpu->x86) && x86_debug_code_hits(&cpu->x86, page, X86_PAGE_SIZE);
}

static bool bind_pages(struct soft_cpu *cpu, unsigned mode, const struct soft_block *block,
                       const struct soft_source *source)
{
    uint64_t base = cpu->x86.r.rip - source->offset;
    return soft_code_tlb_bind(cpu, mode, base, block->key / X86_PAGE_SIZE,
                              source->pages[0].global) &&
           (!block->second_id || soft_code_tlb_bind(cpu, mode, base + X86_PAGE_SIZE,
                                                    block->second_id, source->pages[1].global));
}

struct soft_block *soft_bind_block_at_rip(struct soft_cpu *cpu, unsigned mode)
{
    struct soft_source source;
    if (has_breakpoint(cpu, page_address(cpu, mode, 0)))
        return NULL;
    struct soft_block *block = block_at_rip(cpu, mode, &source);
    if (block->second_id && has_breakpoint(cpu, page_address(cpu, mode, 1)))
        return NULL;
    if (bind_pages(cpu, mode, block, &source))
        return block;
    /* Try again with an empty TLB. That fails only if one frame is mapped twice in a row, as its id
     * cannot be bound at both addresses. */
    soft_code_tlb_empty(cpu, soft_mode_privilege(mode));
    return bind_pages(cpu, mode, block, &source) ? block : NULL;
}

unsigned soft_reach_page(struct soft_cpu *cpu, unsigned mode, uint64_t base)
{
    enum x86_privilege privilege = soft_mode_privilege(mode);
    uint64_t linear = soft_code_address(cpu, mode, base);
    unsigned id = soft_code_tlb_find(&cpu->code_tlbs[privilege], linear);
    if (id)
        return soft_page_base(cpu, id) == base ? id : 0;
    struct soft_source_page page;
    cpu->counters.code_misses++;
    if (cpu->monitor || has_breakpoint(cpu, linear) ||
        !soft_tlb_try_fetch(cpu, linear, privilege, &page))
        return 0;
    id = id_of(&cpu->soft->cache, &page, mode);
    return id && soft_code_tlb_bind(cpu, mode, base, id, page.global) ? id : 0;
}

__attribute__((sysv_abi)) const uint8_t *soft_jump_miss(struct x86_cpu *x86, uint32_t request,
                                                        uint64_t rip)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    unsigned mode = cpu->code_tlbs[request >> SOFT_LOOKUP_PRIVILEGE_SHIFT].mode;
    unsigned offset = soft_code_address(cpu, mode, rip) % X86_PAGE_SIZE;
    unsigned id = soft_reach_page(cpu, mode, rip - offset);
    const struct soft_block *block =
        id ? soft_cache_find(&cpu->soft->cache, id * X86_PAGE_SIZE + offset, 0) : NULL;
    return block ? soft_code_tlb_add_jump(cpu, mode, rip, block) : NULL;
}

__attribute__((sysv_abi)) uintptr_t soft_guard_miss(struct x86_cpu *x86, uint32_t request,
                                                    uint64_t biased_base, uint32_t block)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    unsigned mode = cpu->code_tlbs[request >> SOFT_LOOKUP_PRIVILEGE_SHIFT].mode;
    unsigned id = soft_reach_page(cpu, mode, biased_base - SOFT_BASE_BIAS);
    if (id == request % SOFT_PAGE_IDS)
        return true;
    struct soft_block *guarded = soft_record_at(&cpu->soft->cache, block);
    if (id && guarded->is_trace)
        cpu->stale_trace = guarded;
    return false;
}
