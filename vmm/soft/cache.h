/* Translations, shared by all vCPUs and found by physical address.
 *
 * Readers take no lock. Nothing is freed until the cache is full, when it is emptied with every
 * vCPU outside it. A page of code has an id for each mode that it runs in. Every way into
 * the page checks the id, so retiring it kills all its blocks at once. */
#pragma once

#include <uv.h>

#include "host/code.h"
#include "vmm/soft/cpu.h"
#include "vmm/soft/emit.h"

enum { SOFT_BLOCK_BUCKETS = 1 << 18, SOFT_PAGE_BUCKETS = 1 << 16 };

struct soft_page {
    uint64_t frame;
    struct soft_page *next;
    bool has_code; /* and so no TLB lets it be written */
    uint32_t writes, write_limit;
    struct soft_page_id *ids;

    /* While vCPUs may still finish writes that they began before the page had code. */
    uint64_t late_writers, checksum;
    const uint8_t *bytes;
    struct soft_page *next_suspect;

    struct soft_link *backends;          /* that lead here from other pages */
    uint64_t code[X86_PAGE_SIZE / 64];   /* the bytes that blocks depend on */
    uint64_t starts[X86_PAGE_SIZE / 64]; /* of blocks */
};

struct soft_page_id {
    struct soft_page_id *next;
    uint16_t mode, id;
};

/* Where a copied instruction lies, for when the host faults on it. */
struct soft_site {
    uint16_t host_offset;
    uint16_t guest_offset : 15;
    uint16_t flags_in_host : 1;
};

struct soft_block {
    uint32_t key;
    uint16_t variant;                    /* SOFT_MODE_VARIANT */
    uint16_t second_id;                  /* of the page that its one instruction crosses into */
    uint8_t polling_entry, direct_entry; /* offsets in `code` */
    uint8_t site_count;
    bool in_jumps;
    struct soft_block *next;
    uint8_t *code; /* in the writable view; starts by checking HOST_ADDRESS for its key */
    const struct soft_decoded *decoded; /* for SOFT_MODE_STEP */
    const struct soft_site *sites;
};

/* A jump or call whose target is found when it first runs. */
struct soft_link {
    struct soft_link *next;
    uint8_t *distance;
    const uint8_t *stub;
    uint32_t source; /* a key in the block's page */
    uint16_t mode;
    bool leaves_page, linked; /* such a link is undone when its target's page dies */
};

/* The fixed code, in the writable view. */
struct soft_thunks {
    const uint8_t *enter, *leave, *fault, *lookup, *group_lookup, *string;
    const uint8_t *dispatch;  /* jumps to the key in HOST_ADDRESS */
    const uint8_t *not_here;  /* where the last block that was tried for a key goes */
    const uint8_t *no_caller; /* lies at the bottom of the stack of returns */
};

struct soft_cache {
    uv_mutex_t lock, emptying_lock;
    struct host_code code;
    struct soft_thunks thunks;
    struct emitter hot, cold; /* rarely run code is kept apart */
    size_t hot_prepared, cold_prepared;
    uint8_t *records;
    size_t records_used;
    const struct soft_block **in_order; /* of their code */
    size_t block_count;
    struct soft_page *suspects; /* with late writers */
    bool emptying, is_huge;
    unsigned generation, ids_used;
    bool retired[SOFT_PAGE_IDS];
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
void soft_cache_add(struct soft_cache *cache, struct soft_block *block);

/* The newest such block. */
struct soft_block *soft_cache_find(struct soft_cache *cache, uint32_t key, unsigned variant);
const struct soft_block *soft_cache_find_by_code(struct soft_cache *cache, const uint8_t *code);

/* Where a jump within a page enters `target`. Every loop has a jump that polls for attention. */
static inline const uint8_t *soft_link_entry(uint32_t source, const struct soft_block *target)
{
    bool backward = target->key % X86_PAGE_SIZE <= source % X86_PAGE_SIZE;
    return target->code + (backward ? target->polling_entry : target->direct_entry);
}
