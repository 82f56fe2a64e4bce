/* The tables of a vCPU's TLBs, as translated code and its helpers share them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SOFT_TLB_SLOTS = 1 << 16,
    SOFT_LOOKUP_PAGES = 1 << 20,
    SOFT_PAGE_IDS = 1 << 15,
    SOFT_WRITERS = 1 << 20,
    SOFT_JUMP_SLOTS = 1 << 15,
    SOFT_JUMP_MASK = (SOFT_JUMP_SLOTS - 1) * 4,
    SOFT_BINDING_BUCKETS = 1 << 12,
};

/* Translated code indexes these by the page number of an address's low 32 bits, which takes one
 * shift and no mask. Each array is the memory of SOFT_TLB_SLOTS entries, mapped over and over. */
struct soft_lookup {
    /* The page's linear address, or else that of a page which belongs to another slot. */
    uint64_t read_tags[SOFT_LOOKUP_PAGES];
    uint64_t write_tags[SOFT_LOOKUP_PAGES]; /* any thread may withdraw one */
    uint8_t *hosts[SOFT_LOOKUP_PAGES];
};

/* The slots that were filled since the last flush, so that a flush costs no more than they did. */
struct soft_logs {
    struct soft_log {
        unsigned count;
        uint16_t slots[SOFT_TLB_SLOTS];
    } by_reach[2]; /* local and global */
    uint8_t flags[SOFT_TLB_SLOTS];
};

enum { SOFT_LOGGED_LOCAL = 1, SOFT_LOGGED_GLOBAL = 2, SOFT_SLOT_GLOBAL = 4 };

static inline unsigned soft_slot_of(uint64_t linear)
{
    return (linear >> 12) % SOFT_TLB_SLOTS;
}

static inline void soft_log_fill(struct soft_logs *logs, unsigned slot, bool global)
{
    unsigned logged = global ? SOFT_LOGGED_GLOBAL : SOFT_LOGGED_LOCAL;
    struct soft_log *log = &logs->by_reach[global];
    if (!(logs->flags[slot] & logged))
        log->slots[log->count++] = slot;
    logs->flags[slot] =
        (logs->flags[slot] & ~SOFT_SLOT_GLOBAL) | logged | global * SOFT_SLOT_GLOBAL;
}

static inline __attribute__((always_inline)) void
soft_log_flush(struct soft_logs *logs, bool global_too, struct soft_lookup *lookup,
               void (*forget)(struct soft_lookup *lookup, unsigned slot))
{
    for (unsigned global = 0; global <= global_too; global++) {
        struct soft_log *log = &logs->by_reach[global];
        for (unsigned i = 0, count = log->count; i < count; i++) {
            unsigned slot = log->slots[i];
            logs->flags[slot] &= ~(global ? SOFT_LOGGED_GLOBAL : SOFT_LOGGED_LOCAL);
            if (global || !(logs->flags[slot] & SOFT_SLOT_GLOBAL))
                forget(lookup, slot);
        }
        log->count = 0;
    }
}

struct soft_tlb {
    struct soft_lookup *lookup;
    uint16_t *writers;               /* by frame: the only slot that may write to it */
    uint64_t frames[SOFT_TLB_SLOTS]; /* the lowest bit tells of a large page */
    struct soft_logs logs;
};

struct soft_jump {
    uint64_t rip;
    const uint8_t *code;
};

/* Binds pages of code to their ids. Bindings are only ever dropped all at once, so whatever was
 * found through one stays valid until that flush. */
struct soft_code_tlb {
    /* A block that reads no flags may be in its RIP's slot, and any block in the next one. */
    struct soft_jump jumps[SOFT_JUMP_SLOTS + 1];

    unsigned mode;         /* that the ids are for */
    uint64_t segment_base; /* the same for CS's */
    bool has_local;        /* a page that is not global */
    unsigned binding_count, filled_count;
    uint16_t buckets[SOFT_BINDING_BUCKETS]; /* these and `next` count bindings from one */
    uint16_t filled[SOFT_JUMP_SLOTS + 1];
    struct soft_binding {
        uint64_t linear;
        uint16_t id, next;
    } bindings[SOFT_PAGE_IDS];
};
