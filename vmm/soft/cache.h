/* Translations, shared by all vCPUs and found by physical address.
 *
 * Readers take no lock. Nothing is freed until the cache is full, when it is emptied with every
 * vCPU outside it. A page of code has an id for each mode that it runs in. Its code runs only
 * while a vCPU has that id bound, so retiring the id kills it all at once. */
#pragma once

#include <uv.h>

#include "host/code.h"
#include "vmm/soft/cpu.h"
#include "vmm/soft/emit.h"

enum { SOFT_BLOCK_BUCKETS = 1 << 20, SOFT_PAGE_BUCKETS = 1 << 16, SOFT_FRAME_BITS = 1 << 22 };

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

    uint64_t code[X86_PAGE_SIZE / 64];   /* the bytes that blocks depend on */
    uint64_t starts[X86_PAGE_SIZE / 64]; /* of blocks */
};

struct soft_page_id {
    struct soft_page_id *next;
    uint16_t mode, id;
};

/* Where an instruction lies, for when the host faults on it or a thunk fails to look it up. */
struct soft_site {
    uint16_t host_offset, id;
    uint16_t guest_offset : 15;
    uint16_t flags_in_host : 1;
};

/* Code first runs as a block, which is quick to make and counts its runs. A hot block gets a trace,
 * which follows the likely path from there. */
struct soft_block {
    uint32_t key;       /* its page's id times 4096, plus its offset */
    uint32_t number;    /* of its struct soft_heat */
    uint16_t variant;   /* SOFT_MODE_VARIANT */
    uint16_t second_id; /* of the page that its one instruction crosses into */
    uint16_t last_offset;
    uint8_t body; /* the offset in `code` past the poll and the count */
    uint8_t site_count;
    uint8_t fallen; /* as counted when it got its trace */
    uint8_t traces_dropped;
    bool is_trace, reads_flags;
    bool is_busy;     /* it went from warm to hot in a short time */
    uint32_t warm_at; /* the time when it became warm, or zero */
    uint8_t *code;    /* in the writable view */
    const struct soft_site *sites;
    union {
        struct soft_block *next; /* in its bucket */
        struct soft_block *head; /* of a trace */
    };
    union {
        struct soft_block *trace;
        const struct soft_decoded *decoded; /* for SOFT_MODE_STEP */
    };
    struct soft_link *links; /* that lead to it, or to its trace */
};

/* A jump or call to a page that is known to be bound. */
struct soft_link {
    struct soft_link *next;
    uint32_t distance; /* where that lies in the code */
    uint32_t key : 27;
    uint32_t plain : 1, polls : 1, linked : 1;
};

enum { SOFT_LOOKUP_THUNKS = 4 }; /* for 1, 2, 4 and 8 bytes */

/* The fixed code, in the writable view. */
struct soft_thunks {
    const uint8_t *enter, *leave, *fault, *save_flags, *load_flags;
    const uint8_t *lookup, *group_lookup, *string, *guard; /* these call helpers */
    struct {
        const uint8_t *dispatch;  /* jumps to the RIP in HOST_ADDRESS */
        const uint8_t *no_caller; /* lies at the bottom of the stack of returns */
        const uint8_t *lookups[2][SOFT_LOOKUP_THUNKS]; /* to read and to write */
    } by_privilege[X86_PRIVILEGES];
};

/* Code is kept apart by how often it runs. */
enum soft_region_name { SOFT_TRACES, SOFT_SIDE_EXITS, SOFT_BLOCKS, SOFT_STUBS, SOFT_REGIONS };

struct soft_region {
    struct emitter out;
    size_t start, end;
    size_t mapped, huge; /* up to where the host has been asked for pages, and for huge ones */
    const struct soft_block **in_order; /* of their code */
    size_t count;
};

enum { SOFT_HEAT_PER_RUN = 2, SOFT_HOT_AT_ONCE = 256 };

struct soft_cache {
    uv_mutex_t lock, emptying_lock;
    struct host_code code;
    struct soft_thunks thunks;
    struct soft_region regions[SOFT_REGIONS];
    uint8_t *records;
    size_t records_used;
    struct soft_page *suspects;     /* with late writers */
    struct soft_link **loose_links; /* while code is prepared: a list of those without a target */
    size_t records_mapped;
    bool emptying, is_huge;
    unsigned generation, ids_used;
    unsigned heat_per_run; /* tests raise it, to a power of two up to SOFT_HOT_AT_ONCE */
    bool retired[SOFT_PAGE_IDS];
    struct soft_page *pages_by_id[SOFT_PAGE_IDS];
    uint64_t blocks_translated, traces_translated, pages_invalidated;
    struct soft_forms forms;
    uint32_t blocks[SOFT_BLOCK_BUCKETS]; /* numbers of records, or zero */
    /* Clear for most frames without code, so that a refill of the TLB need not search `pages`. */
    uint64_t code_frames[SOFT_FRAME_BITS / 64];
    struct soft_page *pages[SOFT_PAGE_BUCKETS];
};

bool soft_cache_init(struct soft_cache *cache, struct error *error);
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

/* Spins for a while first, as the lock is held only briefly. */
void soft_cache_lock(struct soft_cache *cache);

/* Makes room for one more block. Returns false if the cache is full. */
bool soft_cache_make_room(struct soft_cache *cache);

/* Locks the cache with room for one more block, emptying it first if need be. */
void soft_cache_lock_for_block(struct soft_cpu *cpu);

/* These need the lock. Memory from soft_cache_record() is zeroed. */
size_t soft_cache_size(const struct soft_cache *cache);
void *soft_cache_record(struct soft_cache *cache, size_t size);
void soft_cache_add(struct soft_cache *cache, struct soft_block *block);

/* Translated code names a record by a number that fits beside an exit's reason. */
static inline uint32_t soft_record_number(const struct soft_cache *cache, const void *record)
{
    return ((const uint8_t *)record - cache->records) / 8;
}

static inline void *soft_record_at(const struct soft_cache *cache, uint32_t number)
{
    return cache->records + (size_t)number * 8;
}

/* The newest such block, and never a trace. */
struct soft_block *soft_cache_find(struct soft_cache *cache, uint32_t key, unsigned variant);

/* The last site at or before an address in the executable view. */
const struct soft_site *soft_cache_find_site(struct soft_cache *cache, uintptr_t address);

/* What runs for a block: its trace if it has one. */
static inline const struct soft_block *soft_best_code(const struct soft_block *block)
{
    const struct soft_block *trace = __atomic_load_n(&block->trace, __ATOMIC_ACQUIRE);
    return trace ? trace : block;
}
