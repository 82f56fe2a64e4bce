/* From RIP to a block, and making the way there quick: by the jump table, or by a link. */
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

static struct soft_block *find_or_translate(struct soft_cpu *cpu, const struct soft_source *source,
                                            unsigned mode)
{
    struct soft_cache *cache = &cpu->soft->cache;
    struct soft_block *block = find(cache, source, mode);
    if (block)
        return block;
    soft_cache_lock_for_block(cpu);
    block = find(cache, source, mode);
    if (!block)
        block = soft_translate(cpu->soft, source, mode);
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
    const struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    uint64_t key = soft_code_key(tlb, soft_code_address(cpu, mode, cpu->x86.r.rip));
    bool known = tlb->mode == (mode & ~(SOFT_MODE_PRIVILEGE | SOFT_MODE_VARIANT)) &&
                 key / X86_PAGE_SIZE < SOFT_PAGE_IDS &&
                 !__atomic_load_n(&cpu->soft->cache.retired[key / X86_PAGE_SIZE], __ATOMIC_RELAXED);
    struct soft_block *block =
        known ? soft_cache_find(&cpu->soft->cache, key, mode & SOFT_MODE_VARIANT) : NULL;
    struct soft_source source;
    return block && !block->second_id ? block : block_at_rip(cpu, mode, &source);
}

void soft_jumps_clear(struct soft_cpu *cpu)
{
    const struct soft_cache *cache = &cpu->soft->cache;
    for (unsigned slot = 0; slot < SOFT_JUMP_SLOTS; slot++)
        cpu->jumps[slot] = soft_executable(cache, cache->thunks.not_here);
}

/* Blocks that share a slot form a chain: each passes on the keys that are not its own. */
static void add_to_jumps(struct soft_cpu *cpu, struct soft_block *block)
{
    struct soft *soft = cpu->soft;
    struct soft_cache *cache = &soft->cache;
    unsigned slot = block->key * SOFT_JUMP_HASH >> (32 - SOFT_JUMP_BITS);
    soft_fpu_release(cpu);
    uv_mutex_lock(&cache->lock);
    if (!block->in_jumps) {
        emit_retarget(block->code + block->polling_entry - 4,
                      cache->code.writable + (cpu->jumps[slot] - cache->code.executable));
        for (unsigned i = 0; i < soft->cpu_count; i++)
            __atomic_store_n(&soft->cpus[i]->jumps[slot], soft_executable(cache, block->code),
                             __ATOMIC_RELEASE);
        __atomic_store_n(&block->in_jumps, true, __ATOMIC_RELEASE);
    }
    uv_mutex_unlock(&cache->lock);
}

/* A page with a breakpoint stays out of the code TLB, so that every way into it ends up here. */
static bool has_breakpoint(const struct soft_cpu *cpu, uint64_t page)
{
    return x86_debug_armed(&cpu->x86) && x86_debug_code_hits(&cpu->x86, page, X86_PAGE_SIZE);
}

static bool make_reachable(struct soft_cpu *cpu, unsigned mode, struct soft_block *block,
                           const struct soft_source *source)
{
    for (unsigned i = 0; i < source->page_count; i++)
        if (has_breakpoint(cpu, page_address(cpu, mode, i)))
            return false;
    soft_code_tlb_fill(cpu, mode, page_address(cpu, mode, 0), block->key / X86_PAGE_SIZE,
                       source->pages[0].global);
    if (block->second_id)
        soft_code_tlb_fill(cpu, mode, page_address(cpu, mode, 1), block->second_id,
                           source->pages[1].global);
    if (!__atomic_load_n(&block->in_jumps, __ATOMIC_ACQUIRE))
        add_to_jumps(cpu, block);
    return true;
}

/* After a flush, usually the code TLB alone is lacking. Returns whether it learnt something. */
static bool refill_code_tlb(struct soft_cpu *cpu, unsigned mode, uint64_t linear)
{
    uint64_t id = soft_code_key(&cpu->code_tlbs[soft_mode_privilege(mode)], linear) / X86_PAGE_SIZE;
    if (id && id < SOFT_PAGE_IDS)
        return false;
    struct soft_source_page page = soft_tlb_fetch(cpu, linear);
    id = id_of(&cpu->soft->cache, &page, mode);
    if (id)
        soft_code_tlb_fill(cpu, mode, linear, id, page.global);
    return id;
}

bool soft_prepare_jump(struct soft_cpu *cpu, unsigned mode)
{
    struct soft_source source;
    cpu->counters.code_misses++;
    return !has_breakpoint(cpu, page_address(cpu, mode, 0)) &&
           (refill_code_tlb(cpu, mode, soft_code_address(cpu, mode, cpu->x86.r.rip)) ||
            make_reachable(cpu, mode, block_at_rip(cpu, mode, &source), &source));
}

const uint8_t *soft_link(struct soft_cpu *cpu, struct soft_link *link)
{
    struct soft_cache *cache = &cpu->soft->cache;
    struct soft_source source;
    unsigned generation = cpu->cache_generation, mode = link->mode;
    if (has_breakpoint(cpu, page_address(cpu, mode, 0)))
        return NULL;
    const struct soft_block *target = block_at_rip(cpu, mode, &source);
    if (generation != cpu->cache_generation)
        return NULL;

    soft_fpu_release(cpu);
    uv_mutex_lock(&cache->lock);
    struct soft_page *page = soft_watched(cache, source.pages[0].frame);
    bool alive = !cache->retired[target->key / X86_PAGE_SIZE];
    if (alive && link->leaves_page && !link->linked) {
        /* A block that crosses pages may be replaced while its own page lives on. */
        emit_retarget(link->distance, target->second_id ? cache->thunks.dispatch : target->code);
        link->linked = true;
        link->next = page->backends;
        page->backends = link;
    } else if (alive && !link->leaves_page && !target->second_id &&
               soft_page_has_id(page, link->source / X86_PAGE_SIZE)) {
        /* The last check fails if the guest has mapped another page at this address. */
        emit_retarget(link->distance, soft_link_entry(link->source, target));
    }
    uv_mutex_unlock(&cache->lock);
    if (target->second_id)
        return NULL;
    soft_code_tlb_fill(cpu, mode, page_address(cpu, mode, 0), target->key / X86_PAGE_SIZE,
                       source.pages[0].global);
    return target->code + (mode & SOFT_MODE_HOST_FLAGS ? 0 : target->direct_entry);
}
