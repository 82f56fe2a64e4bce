#include "vmm/soft/cache.h"

#include <string.h>

#include "host/pages.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"

enum {
    RECORDS_SIZE = 96 << 20,
    THUNKS_SIZE = 8192,
    BLOCK_ROOM = 64 << 10, /* more than any block or trace takes of each */
    IDS_ROOM = 4,
    MAPPING_STEP = 64 << 10,
    LOCK_SPINS = 2000,
    /* The cache uses huge pages only from this size on, so that an idle fork stays small. */
    HUGE_FROM = 16 << 20,
    ORDER_SIZE = SOFT_MAX_BLOCKS * sizeof(void *),
};

static const size_t region_sizes[SOFT_REGIONS] = {[SOFT_TRACES] = 56 << 20,
                                                  [SOFT_SIDE_EXITS] = 8 << 20,
                                                  [SOFT_BLOCKS] = 80 << 20,
                                                  [SOFT_STUBS] = 80 << 20};

static void start_empty(struct soft_cache *cache)
{
    for (unsigned i = 0; i < SOFT_REGIONS; i++) {
        struct soft_region *region = &cache->regions[i];
        region->out.at = cache->code.writable + (region->start ? region->start : THUNKS_SIZE);
        region->count = 0;
    }
    cache->records_used = 8; /* no record has the number zero */
    cache->ids_used = 1;
    cache->suspects = NULL;
}

bool soft_cache_init(struct soft_cache *cache, struct error *error)
{
    uv_mutex_init(&cache->lock);
    uv_mutex_init(&cache->emptying_lock);
    cache->heat_per_run = SOFT_HEAT_PER_RUN;
    size_t size = 0;
    for (unsigned i = 0; i < SOFT_REGIONS; i++) {
        cache->regions[i].start = cache->regions[i].mapped = cache->regions[i].huge = size;
        cache->regions[i].end = size += region_sizes[i];
    }
    struct soft_region *traces = &cache->regions[SOFT_TRACES],
                       *blocks = &cache->regions[SOFT_BLOCKS];
    cache->records = host_pages_allocate(RECORDS_SIZE);
    traces->in_order = host_pages_allocate(ORDER_SIZE);
    blocks->in_order = host_pages_allocate(ORDER_SIZE);
    if (!cache->records || !traces->in_order || !blocks->in_order)
        return error_set(error, ERR_OUT_OF_MEMORY, "no memory for the soft engine's code cache");
    if (!host_code_create(&cache->code, size, error))
        return false;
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
    for (unsigned i = 0; i < SOFT_REGIONS; i++)
        if (cache->regions[i].in_order)
            host_pages_free(cache->regions[i].in_order, ORDER_SIZE);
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
        memset(cache->code_frames, 0, sizeof cache->code_frames);
        memset(cache->pages, 0, sizeof cache->pages);
        memset(cache->retired, 0, sizeof cache->retired);
        for (unsigned i = 0; i < cpu->soft->cpu_count; i++)
            memset(cpu->soft->cpus[i]->heat, 0,
                   cache->regions[SOFT_BLOCKS].count * sizeof(struct soft_heat));
        start_empty(cache);
        cache->generation++;
        uv_mutex_unlock(&cache->lock);
        __atomic_store_n(&cache->emptying, false, __ATOMIC_SEQ_CST);
    }
    uv_mutex_unlock(&cache->emptying_lock);
    soft_cache_enter(cpu);
}

static size_t used_up_to(const struct soft_cache *cache, const struct soft_region *region)
{
    return region->out.at - cache->code.writable;
}

static bool has_room(const struct soft_cache *cache)
{
    for (const struct soft_region *r = cache->regions; r < cache->regions + SOFT_REGIONS; r++)
        if (used_up_to(cache, r) >= r->end - BLOCK_ROOM || r->count == SOFT_MAX_BLOCKS)
            return false;
    return cache->records_used < RECORDS_SIZE - BLOCK_ROOM &&
           cache->ids_used < SOFT_PAGE_IDS - IDS_ROOM;
}

/* Asking for several pages at once costs far less than a fault for each. */
static void map_ahead(struct soft_cache *cache, struct soft_region *region)
{
    size_t used = used_up_to(cache, region);
    for (; cache->is_huge && used + BLOCK_ROOM > region->huge; region->huge += HOST_HUGE_PAGE)
        host_code_prefer_huge(&cache->code, region->huge);
    for (; used + X86_PAGE_SIZE > region->mapped; region->mapped += MAPPING_STEP)
        host_code_populate(&cache->code, region->mapped, MAPPING_STEP);
}

bool soft_cache_make_room(struct soft_cache *cache)
{
    if (!has_room(cache))
        return false;
    for (unsigned i = 0; i < SOFT_REGIONS; i++)
        map_ahead(cache, &cache->regions[i]);
    for (; cache->records_used + X86_PAGE_SIZE > cache->records_mapped;
         cache->records_mapped += MAPPING_STEP)
        host_pages_populate(cache->records + cache->records_mapped, MAPPING_STEP);
    return true;
}

void soft_cache_lock(struct soft_cache *cache)
{
    for (unsigned i = 0; i < LOCK_SPINS; i++) {
        if (uv_mutex_trylock(&cache->lock) == 0)
            return;
        __builtin_ia32_pause();
    }
    uv_mutex_lock(&cache->lock);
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
    soft_cache_lock(cache);
    if (!cache->is_huge && soft_cache_size(cache) >= HUGE_FROM)
        go_huge(cpu->soft);
    while (!soft_cache_make_room(cache)) {
        uv_mutex_unlock(&cache->lock);
        empty(cpu);
        soft_cache_lock(cache);
    }
}

size_t soft_cache_size(const struct soft_cache *cache)
{
    size_t size = cache->records_used;
    for (unsigned i = 0; i < SOFT_REGIONS; i++)
        size += used_up_to(cache, &cache->regions[i]) - cache->regions[i].start;
    return size;
}

void *soft_cache_record(struct soft_cache *cache, size_t size)
{
    void *record = cache->records + cache->records_used;
    cache->records_used += (size + 7) & ~(size_t)7;
    return record;
}

/* A page's blocks stay close together, which spares the host's caches. */
static uint32_t *bucket(struct soft_cache *cache, uint32_t key)
{
    return &cache->blocks[(key / X86_PAGE_SIZE * 211 + key % X86_PAGE_SIZE / 4) %
                          SOFT_BLOCK_BUCKETS];
}

static struct soft_block *first_in_bucket(struct soft_cache *cache, uint32_t key)
{
    uint32_t number = __atomic_load_n(bucket(cache, key), __ATOMIC_ACQUIRE);
    return number ? soft_record_at(cache, number) : NULL;
}

struct soft_block *soft_cache_find(struct soft_cache *cache, uint32_t key, unsigned variant)
{
    struct soft_block *block = first_in_bucket(cache, key);
    while (block && (block->key != key || block->variant != variant))
        block = block->next;
    return block;
}

const struct soft_site *soft_cache_find_site(struct soft_cache *cache, uintptr_t address)
{
    size_t offset = address - (uintptr_t)cache->code.executable;
    const uint8_t *code = cache->code.writable + offset;
    const struct soft_region *region =
        &cache->regions[offset < cache->regions[SOFT_TRACES].end ? SOFT_TRACES : SOFT_BLOCKS];
    size_t low = 0, high = __atomic_load_n(&region->count, __ATOMIC_ACQUIRE);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (region->in_order[middle]->code <= code)
            low = middle;
        else
            high = middle;
    }
    const struct soft_block *block = region->in_order[low];
    const struct soft_site *site = block->sites + block->site_count - 1;
    while (site->host_offset > code - block->code)
        site--;
    return site;
}

void soft_cache_add(struct soft_cache *cache, struct soft_block *block)
{
    struct soft_region *region = &cache->regions[block->is_trace ? SOFT_TRACES : SOFT_BLOCKS];
    region->in_order[region->count] = block;
    __atomic_store_n(&region->count, region->count + 1, __ATOMIC_RELEASE);
    if (block->is_trace) {
        cache->traces_translated++;
        return;
    }
    cache->blocks_translated++;
    block->next = first_in_bucket(cache, block->key);
    __atomic_store_n(bucket(cache, block->key), soft_record_number(cache, block), __ATOMIC_RELEASE);
}
