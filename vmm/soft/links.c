/* Direct jumps between blocks, and their move to a block's trace and back. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/tlb.h"

enum { HALF_HEAT = 128 };

/* A tick is 1024 cycles of the TSC, so BUSY_TICKS is about 2 ms. */
enum { TICK_SHIFT = 10, BUSY_TICKS = 5000 };

/* A block counts every run, so it is always entered at its start. */
static const uint8_t *entry_of(const struct soft_block *block, bool polls)
{
    const struct soft_block *best = soft_best_code(block);
    return best->code + (best->is_trace && !polls ? best->body : 0);
}

static void aim_links(struct soft_cache *cache, const struct soft_block *block)
{
    for (const struct soft_link *link = block->links; link; link = link->next)
        emit_retarget(cache->code.writable + link->distance, entry_of(block, link->polls));
}

void soft_attach_link(struct soft_cache *cache, struct soft_link *link, struct soft_block *target)
{
    link->linked = true;
    link->next = target->links;
    target->links = link;
    emit_retarget(cache->code.writable + link->distance, entry_of(target, link->polls));
}

void soft_move_links(struct soft_cache *cache, struct soft_block *old, struct soft_block *block)
{
    while (old->links) {
        struct soft_link *link = old->links;
        old->links = link->next;
        soft_attach_link(cache, link, block);
    }
}

const uint8_t *soft_link(struct soft_cpu *cpu, struct soft_link *link, unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    unsigned generation = cpu->cache_generation, variant = link->plain ? SOFT_MODE_PLAIN : 0;
    struct soft_block *target = soft_cache_find(cache, link->key, variant);
    if (!target)
        target = soft_bind_block_at_rip(cpu, mode | variant);
    if (!target)
        return NULL;
    /* The keys differ if the guest has mapped another page at this address. */
    if (generation == cpu->cache_generation && target->key == link->key) {
        soft_fpu_release(cpu);
        soft_cache_lock(cache);
        if (!link->linked)
            soft_attach_link(cache, link, target);
        uv_mutex_unlock(&cache->lock);
    }
    return entry_of(target, false);
}

/* Returns whether the block is now hot. Its count must overflow twice: first it is warm, and then
 * hot. The time in between tells how busy it is. Tests skip the warm stage, as their runs must not
 * depend on time. */
static bool heat_up(const struct soft_cache *cache, struct soft_block *block)
{
    uint32_t now = __builtin_ia32_rdtsc() >> TICK_SHIFT | 1;
    bool is_timed = cache->heat_per_run == SOFT_HEAT_PER_RUN;
    if (is_timed && !block->warm_at) {
        block->warm_at = now;
        return false;
    }
    block->is_busy = !is_timed || now - block->warm_at < BUSY_TICKS;
    block->warm_at = 0;
    return true;
}

const uint8_t *soft_trace_if_hot(struct soft_cpu *cpu, struct soft_block *block, unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    struct soft_heat *heat = &cpu->heat[block->number];
    unsigned generation = cpu->cache_generation;
    if (heat->entered)
        return NULL;
    soft_cache_lock_for_block(cpu);
    if (generation != cpu->cache_generation) {
        uv_mutex_unlock(&cache->lock);
        return NULL;
    }
    if (!block->trace && !heat_up(cache, block)) {
        *heat = (struct soft_heat){HALF_HEAT, heat->fallen / 2};
        uv_mutex_unlock(&cache->lock);
        return block->code + block->body;
    }
    if (!block->trace) {
        block->fallen = heat->fallen;
        __atomic_store_n(&block->trace, soft_translate_trace(cpu, block, mode | block->variant),
                         __ATOMIC_RELEASE);
        aim_links(cache, block);
    }
    uv_mutex_unlock(&cache->lock);
    heat->fallen = 0;
    soft_code_tlb_forget_jump(cpu, mode, cpu->x86.r.rip);
    const struct soft_block *best = soft_best_code(block);
    return best->code + best->body;
}

/* A vCPU that still finds the dropped trace may run it, as the trace checks its own pages. */
void soft_drop_trace(struct soft_cpu *cpu, struct soft_block *trace, unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    struct soft_block *head = trace->head;
    soft_fpu_release(cpu);
    soft_cache_lock(cache);
    if (head->trace == trace) {
        __atomic_store_n(&head->trace, NULL, __ATOMIC_RELEASE);
        head->traces_dropped += head->traces_dropped < UINT8_MAX;
        aim_links(cache, head);
    }
    uv_mutex_unlock(&cache->lock);
    soft_code_tlb_forget_jump(
        cpu, mode, soft_page_base(cpu, head->key / X86_PAGE_SIZE) + head->key % X86_PAGE_SIZE);
}
