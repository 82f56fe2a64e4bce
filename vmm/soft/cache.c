#include "vmm/soft/cache.h"

#include <string.h>

#include "host/pages.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"

enum {
    HOT_SIZE = 128 << 20,
    COLD_SIZE = 96 << 20,
    RECORDS_SIZE = 96 << 20,
    THUNKS_SIZE = 4096,
    BLOCK_ROOM = 64 << 10, /* more than any block takes of each */
    IDS_ROOM = 4,
    /* A guest that stays below this, as an idle fork does, is spared the size of huge pages. */
    HUGE_FROM = 24 << 20,
    MAX_BLOCKS = RECORDS_SIZE / sizeof(struct soft_block),
};

static void start_empty(struct soft_cache *cache)
{
    cache->hot.at = cache->code.writable + THUNKS_SIZE;
    cache->cold.at = cache->code.writable + HOT_SIZE;
    cache->records_used = cache->block_count = 0;
    cache->ids_used = 1;
    cache->suspects = NULL;
}

bool soft_cache_init(struct soft_cache *cache, const struct x86_model *model, struct error *error)
{
    uv_mutex_init(&cache->lock);
    uv_mutex_init(&cache->emptying_lock);
    cache->forms.model = model;
    cache->records = host_pages_allocate(RECORDS_SIZE);
    cache->in_order = host_pages_allocate(MAX_BLOCKS * sizeof(void *));
    if (!cache->records || !cache->in_order)
        return error_set(error, ERR_OUT_OF_MEMORY, "no memory for the soft engine's code cache");
    if (!host_code_create(&cache->code, HOT_SIZE + COLD_SIZE, error))
        return false;
    cache->cold_prepared = HOT_SIZE;
    soft_emit_thunks(&cache->thunks, &(struct emitter){cache->code.writable});
    start_empty(cache);
    return true;
}

void soft_cache_destroy(struct soft_cache *cache)
{
    if (cache->code.writable)
        host_code_destroy(&cache->code);
    if (cache->records)
        host_pages_free(cache->records, RECORDS_SIZE);
    if (cache->in_order)
        host_pages_free(cache->in_order, MAX_BLOCKS * sizeof(void *));
    uv_mutex_destroy(&cache->lock);
    uv_mutex_destroy(&cache->emptying_lock);
}

void soft_cache_leave(struct soft_cpu *cpu)
{
    __atomic_store_n(&cpu->active, false, __ATOMIC_RELEASE);
}

void soft_cache_enter(struct soft_cpu *cpu)
{
    struct soft_cache *cache = &cpu->soft->cache;
    for (;;) {
        __atomic_store_n(&cpu->active, true, __ATOMIC_SEQ_CST);
        if (!__atomic_load_n(&cache->emptying, __ATOMIC_SEQ_CST))
            break;
        soft_cache_leave(cpu);
        soft_fpu_release(cpu);
        uv_mutex_lock(&cache->emptying_lock);
        uv_mutex_unlock(&cache->emptying_lock);
    }
    if (cpu->cache_generation != cache->generation) {
        cpu->cache_generation = cache->generation;
        soft_tlb_flush(&cpu->x86, true); /* data too, as soft_settle() may not have waited */
        soft_forget_returns(cpu);
    }
}

static void wait_until_all_are_out(struct soft *soft)
{
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_ask(soft->cpus[i], 0);
    for (unsigned i = 0; i < soft->cpu_count; i++)
        while (__atomic_load_n(&soft->cpus[i]->active, __ATOMIC_SEQ_CST))
            host_thread_yield();
}

static void empty(struct soft_cpu *cpu)
{
    struct soft_cache *cache = &cpu->soft->cache;
    soft_cache_leave(cpu);
    uv_mutex_lock(&cache->emptying_lock);
    if (cache->generation == cpu->cache_generation) {
        __atomic_store_n(&cache->emptying, true, __ATOMIC_SEQ_CST);
        wait_until_all_are_out(cpu->soft);
        uv_mutex_lock(&cache->lock);
        memset(cache->records, 0, cache->records_used);
        memset(cache->blocks, 0, sizeof cache->blocks);
        memset(cache->pages, 0, sizeof cache->pages);
        memset(cache->retired, 0, sizeof cache->retired);
        for (unsigned i = 0; i < cpu->soft->cpu_count; i++)
            soft_jumps_clear(cpu->soft->cpus[i]);
        start_empty(cache);
        cache->generation++;
        uv_mutex_unlock(&cache->lock);
        __atomic_store_n(&cache->emptying, false, __ATOMIC_SEQ_CST);
    }
    uv_mutex_unlock(&cache->emptying_lock);
    soft_cache_enter(cpu);
}

static bool has_room(const struct soft_cache *cache)
{
    return cache->hot.at - cache->code.writable < HOT_SIZE - BLOCK_ROOM &&
           cache->cold.at - cache->code.writable < HOT_SIZE + COLD_SIZE - BLOCK_ROOM &&
           cache->records_used < RECORDS_SIZE - BLOCK_ROOM &&
           cache->ids_used < SOFT_PAGE_IDS - IDS_ROOM;
}

static void prepare_room(struct soft_cache *cache, const struct emitter *out, size_t *prepared)
{
    for (; out->at + BLOCK_ROOM > cache->code.writable + *prepared; *prepared += HOST_HUGE_PAGE)
        host_code_prefer_huge(&cache->code, *prepared);
}

static void go_huge(struct soft *soft)
{
    struct soft_cache *cache = &soft->cache;
    host_pages_make_huge(soft, HOST_IN_HUGE_PAGES(sizeof *soft));
    for (unsigned i = 0; i < soft->cpu_count; i++)
        host_pages_make_huge(soft->cpus[i], HOST_HUGE_PAGE);
    host_pages_prefer_huge(cache->records, RECORDS_SIZE);
    host_pages_make_huge(cache->records, HOST_IN_HUGE_PAGES(cache->records_used));
    cache->is_huge = true;
}

void soft_cache_lock_for_block(struct soft_cpu *cpu)
{
    struct soft_cache *cache = &cpu->soft->cache;
    soft_fpu_release(cpu);
    uv_mutex_lock(&cache->lock);
    while (!has_room(cache)) {
        uv_mutex_unlock(&cache->lock);
        empty(cpu);
        uv_mutex_lock(&cache->lock);
    }
    if (!cache->is_huge && soft_cache_size(cache) >= HUGE_FROM)
        go_huge(cpu->soft);
    if (cache->is_huge) {
        prepare_room(cache, &cache->hot, &cache->hot_prepared);
        prepare_room(cache, &cache->cold, &cache->cold_prepared);
    }
}

size_t soft_cache_size(const struct soft_cache *cache)
{
    return (cache->hot.at - cache->code.writable) +
           (cache->cold.at - cache->code.writable - HOT_SIZE) + cache->records_used;
}

void *soft_cache_record(struct soft_cache *cache, size_t size)
{
    void *record = cache->records + cache->records_used;
    cache->records_used += (size + 7) & ~(size_t)7;
    return record;
}

/* A page's blocks stay close together, which spares the host's caches. */
static struct soft_block **bucket(struct soft_cache *cache, uint32_t key)
{
    return &cache->blocks[(key / X86_PAGE_SIZE * 101 + key % X86_PAGE_SIZE / 16) %
                          SOFT_BLOCK_BUCKETS];
}

struct soft_block *soft_cache_find(struct soft_cache *cache, uint32_t key, unsigned variant)
{
    struct soft_block *block = __atomic_load_n(bucket(cache, key), __ATOMIC_ACQUIRE);
    while (block && (block->key != key || block->variant != variant))
        block = block->next;
    return block;
}

const struct soft_block *soft_cache_find_by_code(struct soft_cache *cache, const uint8_t *code)
{
    size_t low = 0, high = __atomic_load_n(&cache->block_count, __ATOMIC_ACQUIRE);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (cache->in_order[middle]->code <= code)
            low = middle;
        else
            high = middle;
    }
    return cache->in_order[low];
}

void soft_cache_add(struct soft_cache *cache, struct soft_block *block)
{
    cache->in_order[cache->block_count] = block;
    __atomic_store_n(&cache->block_count, cache->block_count + 1, __ATOMIC_RELEASE);
    cache->blocks_translated++;

    struct soft_block **first = bucket(cache, block->key);
    block->next = *first;
    __atomic_store_n(first, block, __ATOMIC_RELEASE);
}
