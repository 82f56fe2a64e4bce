/* Translations, shared by all vCPUs and found by physical address.
 *
 * Readers take no lock. Nothing is freed until the cache is full, when it is emptied with every
 * vCPU outside it. Blocks jump straight to each other only within a page, and die by the page. */
#pragma once

#include <uv.h>

#include "host/code.h"
#include "vmm/soft/cpu.h"
#include "vmm/soft/emit.h"

#define SOFT_NO_FRAME UINT64_MAX

enum { SOFT_BLOCK_BUCKETS = 1 << 18, SOFT_PAGE_BUCKETS = 1 << 16 };

struct soft_page {
    uint64_t frame;
    struct soft_page *next;
    bool has_code; /* and so no TLB lets it be written */
    uint32_t writes, write_limit;
    struct soft_block *blocks;
    struct soft_block *intruders;        /* whose one instruction starts on the page before */
    uint64_t code[X86_PAGE_SIZE / 64];   /* the bytes that blocks depend on */
    uint64_t starts[X86_PAGE_SIZE / 64]; /* of blocks */
};

/* Where a copied instruction lies, for when the host faults on it. */
struct soft_site {
    uint16_t host_offset;
    uint16_t guest_offset : 15;
    uint16_t flags_in_host : 1;
};

struct soft_block {
    uint64_t physical;
    struct soft_block *next;
    uint16_t mode;
    uint8_t polling_entry, direct_entry; /* offsets in `code` */
    bool dead;
    uint8_t site_count;
    uint64_t second_frame; /* of an instruction that crosses into it */
    uint8_t *code;         /* in the writable view; takes its RIP in HOST_ADDRESS */
    struct soft_block *next_in_page, *next_intruder;
    const struct soft_decoded *decoded; /* for SOFT_MODE_STEP */
    const struct soft_site *sites;
};

/* A jump within a page, whose target was not translated yet. */
struct soft_link {
    const struct soft_block *source;
    uint8_t *distance;
    uint16_t mode;
};

/* The fixed code, in the writable view. */
struct soft_thunks {
    const uint8_t *enter, *leave, *jump_miss, *fault, *lookup, *group_lookup;
};

struct soft_cache {
    uv_mutex_t lock, emptying_lock;
    struct host_code code;
    struct soft_thunks thunks;
    struct emitter hot, cold; /* rarely run code is kept apart */
    uint8_t *records;
    size_t records_used;
    const struct soft_block **in_order; /* of their code */
    size_t block_count;
    bool emptying;
    unsigned generation;
    uint64_t blocks_translated, pages_invalidated;
    struct soft_forms forms;
    struct soft_block *blocks[SOFT_BLOCK_BUCKETS];
    struct soft_page *pages[SOFT_PAGE_BUCKETS];
};

bool soft_cache_init(struct soft_cache *cache, const struct x86_model *model, struct error *error);
void soft_cache_destroy(struct soft_cache *cache);
void soft_emit_thunks(struct soft_thunks *thunks, struct emitter *out);

static inline const uint8_t *soft_executable(const struct soft_cache *cache, const uint8_t *code)
{
    return cache->code.executable + (code - cache->code.writable);
}

/* A vCPU is inside the cache while it runs, and outside while it sleeps or is stopped. Entering
 * waits for an emptying to end. */
void soft_cache_enter(struct soft_cpu *cpu);
void soft_cache_leave(struct soft_cpu *cpu);

/* Locks the cache with room for one more block, emptying it first if need be. */
void soft_cache_lock_for_block(struct soft_cpu *cpu);

/* These need the lock. Memory from soft_cache_record() is zeroed. */
size_t soft_cache_size(const struct soft_cache *cache);
void *soft_cache_record(struct soft_cache *cache, size_t size);
void soft_cache_add(struct soft_cache *cache, struct soft_block *block, struct soft_page *page,
                    struct soft_page *second);
void soft_cache_kill(struct soft_cache *cache, struct soft_block *block);

struct soft_block *soft_cache_find(struct soft_cache *cache, uint64_t physical, unsigned mode);
const struct soft_block *soft_cache_find_by_code(struct soft_cache *cache, const uint8_t *code);

/* Where a jump from `source` enters `target`. Every loop has a jump that polls for attention. */
static inline const uint8_t *soft_link_entry(const struct soft_block *source,
                                             const struct soft_block *target)
{
    return target->code +
           (target->physical <= source->physical ? target->polling_entry : target->direct_entry);
}
