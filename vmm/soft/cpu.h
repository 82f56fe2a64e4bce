/* A vCPU of the soft engine. Only its own thread touches it, except where a comment says so. */
#pragma once

#include "host/pages.h"
#include "vmm/soft/form.h"
#include "vmm/soft/lookup.h"
#include "vmm/x86/platform.h"

enum {
    SOFT_MAX_BLOCKS = 1 << 20,
    SOFT_FILTER_SIZE = 1 << 16,
    SOFT_MAX_SLOTS = 64,
    SOFT_GROUPS = 16,
    SOFT_RETURNS = 1024,
    SOFT_PAUSES_PER_YIELD = 1024,
    SOFT_XSAVE_ROOM = 4096,
};

/* Added to a page's RIP in `bases`, so that zero is no page's. Outside 64-bit mode a page may start
 * at any RIP from -4095 on. */
enum { SOFT_BASE_BIAS = 2 * X86_PAGE_SIZE + 1 };

/* How often a block has run, and how often it fell through its final branch. */
struct soft_heat {
    uint8_t entered, fallen;
};

struct soft_slot {
    struct engine_slot range;
    uint64_t *written; /* a bit for each page, while writes are tracked */
};

struct soft_slots {
    unsigned version, count;
    struct soft_slot slots[SOFT_MAX_SLOTS];
};

#define SOFT_COUNTERS(X)                                                                           \
    X(tlb_misses)                                                                                  \
    X(tlb_flushes)                                                                                 \
    X(code_misses)                                                                                 \
    X(exits_emulated)                                                                              \
    X(exits_stepped)                                                                               \
    X(exceptions)

struct soft_counters {
#define SOFT_COUNTER_FIELD(name) uint64_t name;
    SOFT_COUNTERS(SOFT_COUNTER_FIELD)
#undef SOFT_COUNTER_FIELD
};

/* What other threads ask for, besides a look at the APIC. */
enum { SOFT_ASK_STOP = 1, SOFT_ASK_FLUSH = 2, SOFT_ASK_FORGET_CODE = 4, SOFT_ASK_RECHECK = 8 };

#define SOFT_ATTENTION UINT64_MAX

struct soft_cpu {
    /* Translated code reaches these, and the guest's registers, with one-byte displacements. */
    uint64_t group_pointers[SOFT_GROUPS];
    uint64_t flag_operands[2];
    uint64_t scratch;
    uint64_t return_limit; /* any thread sets SOFT_ATTENTION, to bring the vCPU to its run loop */
    uint32_t flags;        /* the arithmetic flags, as LAHF and SETO leave them in AX */
    uint32_t jump_mask;
    bool interrupt_waiting; /* for IF */
    bool fpu_live;          /* the host's vector registers hold the guest's */
    bool fpu_wanted;
    union {
        struct x86_cpu x86;
        struct x86_vcpu vcpu; /* which begins with it */
    };

    /* Guest calls and returns are the host's, so that returns are predicted. Their stack is only a
     * hint: each place that it leads to checks that the guest really returned there. */
    const uint8_t **returns, **returns_top;
    const uint8_t **user_returns; /* while the kernel's lie below them, or else NULL */
    bool returns_stale[X86_PRIVILEGES];
    uint32_t pauses_left;
    struct soft_block *stale_trace;        /* whose guard has found another page */
    uint64_t host_rsp, host_rbp, host_rip; /* where the run loop goes on */
    uint32_t bit_masks[3];                 /* 15, 31 and 63 */
    struct soft *soft;
    const struct soft_monitor *monitor; /* NULL but for a hypervisor that is built on the engine */
    uint32_t asked;                     /* set by any thread */
    bool active; /* may hold pointers into the code cache; read by any thread */
    bool triple_faulted;
    unsigned cache_generation;
    struct x86_pending_event pending_event;
    struct {
        unsigned vector;
        uintptr_t rip;
        uint64_t rflags;
    } host_fault;
    struct soft_counters counters;
    struct soft_slots slots; /* a copy, which needs no lock */

    _Alignas(64) uint8_t bounce[256];
    _Alignas(64) uint8_t xsave[SOFT_XSAVE_ROOM]; /* in the host's layout */

    /* Tells INVLPG when one page's entries may not be enough. */
    uint8_t large_regions[SOFT_FILTER_SIZE];

    uint64_t bases[SOFT_PAGE_IDS]; /* by id: the RIP that the page is bound at, or zero */
    struct soft_code_tlb code_tlbs[X86_PRIVILEGES];
    struct soft_tlb tlbs[X86_PRIVILEGES];
    uint16_t writers[X86_PRIVILEGES][SOFT_WRITERS];
    struct soft_heat heat[SOFT_MAX_BLOCKS];
};

/* Translated code holds the address of this byte of the vCPU, which is also its count for shifts
 * by a page. Each privilege's struct soft_lookup follows the vCPU. */
enum {
    SOFT_CONTEXT_BYTE = 160 + 12,
    SOFT_LOOKUPS_OFFSET = HOST_IN_HUGE_PAGES(sizeof(struct soft_cpu)),
};

static inline struct soft_cpu *soft_cpu_of(struct x86_cpu *x86)
{
    return (struct soft_cpu *)((char *)x86 - offsetof(struct soft_cpu, x86));
}

/* Everything but the bytes themselves that a translation depends on. */
enum {
    SOFT_MODE_CODE_SIZE = 0xe,
    SOFT_MODE_PRIVILEGE_SHIFT = 4,
    SOFT_MODE_PRIVILEGE = 3 << SOFT_MODE_PRIVILEGE_SHIFT,
    SOFT_MODE_UNITS_SHIFT = 6,
    SOFT_MODE_FLAT =
        1 << 10, /* DS, ES and SS start at zero, and the stack is as wide as the code */
    SOFT_MODE_RING_0 = 1 << 11,
    SOFT_MODE_SMAP = 1 << 12, /* in ring 0 */
    SOFT_MODE_TSC = 1 << 13,  /* RDTSC is allowed */

    SOFT_MODE_PLAIN = 1 << 14, /* this block shares no TLB lookups */
    SOFT_MODE_STEP = 1 << 15,  /* this block is one instruction, for soft_step() */
    SOFT_MODE_VARIANT = SOFT_MODE_PLAIN | SOFT_MODE_STEP,
};

static inline enum x86_privilege soft_mode_privilege(unsigned mode)
{
    return (mode & SOFT_MODE_PRIVILEGE) >> SOFT_MODE_PRIVILEGE_SHIFT;
}

static inline unsigned soft_mode_with_privilege(unsigned mode, enum x86_privilege privilege)
{
    return (mode & ~SOFT_MODE_PRIVILEGE) | privilege << SOFT_MODE_PRIVILEGE_SHIFT;
}

/* Why translated code returned, in the low bits of HOST_SCRATCH. */
enum soft_exit {
    /* The other bits hold a page's id, and RIP's distance from that page. */
    SOFT_EXIT_RESUME,
    SOFT_EXIT_EMULATE, /* HOST_ADDRESS names the record of a struct soft_decoded */
    SOFT_EXIT_STEP,
    SOFT_EXIT_SHADOW, /* STI found an interrupt waiting */
    SOFT_EXIT_FPU,    /* the next instruction needs the vector registers */
    SOFT_EXIT_SPIN,   /* the guest keeps pausing */

    /* The other bits hold the number of a record. */
    SOFT_EXIT_LINK,
    SOFT_EXIT_BLOCK, /* at its start, because it is hot or found the vCPU wanted */

    /* The other bits are zero. */
    SOFT_EXIT_JUMP,   /* no block is within reach for the RIP in HOST_ADDRESS */
    SOFT_EXIT_LOOKUP, /* a lookup failed; HOST_ADDRESS is its thunk's return address */
    SOFT_EXIT_FAULT,  /* see host_fault */
};

enum { SOFT_EXIT_BITS = 4, SOFT_EXIT_OFFSET_BITS = 13 };

struct soft_decoded {
    struct x86_insn insn;
    struct soft_form form;
};

/* Takes the place of the APIC and the platform, together with a struct x86_cpu_ops of its own. */
struct soft_monitor {
    bool (*attend)(struct soft_cpu *cpu);                          /* ends soft_attend() */
    void (*deliver)(struct soft_cpu *cpu, struct x86_event event); /* replaces soft_deliver() */
    /* Sees each instruction that goes to the emulator, and may raise a fault in its place. */
    void (*emulating)(struct soft_cpu *cpu, const struct x86_insn *insn);
    /* Sees each page of code whose address is looked up. */
    void (*fetching)(struct soft_cpu *cpu, uint64_t frame, const uint8_t *bytes);
    /* Sees each page of data that a TLB is to take, and returns it, another or NULL. */
    uint8_t *(*touching)(struct soft_cpu *cpu, uint64_t frame, bool write, uint8_t *host);
};

extern const struct x86_cpu_ops soft_cpu_ops;
extern const struct x86_platform_ops soft_platform_ops;

enum engine_stop soft_run(struct soft_cpu *cpu);

/* Runs a block for SOFT_MODE_STEP, or raises its fault. */
void soft_run_step_block(struct soft_cpu *cpu, const struct soft_block *block);

/* Runs one instruction of any kind, with every check. */
void soft_step(struct soft_cpu *cpu, unsigned mode);
void soft_emulate(struct soft_cpu *cpu, const struct soft_decoded *decoded);

/* Delivers an event, or notes that the vCPU cannot go on. */
void soft_deliver(struct soft_cpu *cpu, struct x86_event event);

/* Takes signals and interrupts, and waits while halted. Returns false to stop running. */
bool soft_attend(struct soft_cpu *cpu);

/* After anything that may have changed the APIC's pending interrupts or its timer. */
void soft_apic_changed(struct soft_cpu *cpu);

/* From any thread. A vCPU that sleeps sleeps on. */
static inline void soft_tell(struct soft_cpu *cpu, uint32_t asked)
{
    if (asked)
        __atomic_fetch_or(&cpu->asked, asked, __ATOMIC_SEQ_CST);
    __atomic_store_n(&cpu->return_limit, SOFT_ATTENTION, __ATOMIC_SEQ_CST);
}

static inline bool soft_is_wanted(const struct soft_cpu *cpu)
{
    return __atomic_load_n(&cpu->return_limit, __ATOMIC_SEQ_CST) == SOFT_ATTENTION;
}

/* The same as soft_tell(), and wakes it. May call a library. */
void soft_ask(struct soft_cpu *cpu, uint32_t asked);
