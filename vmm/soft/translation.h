/* One block or trace on its way from the guest's instructions to the host's.
 *
 * The code holds no guest address. A place is a distance from the start of the first page. */
#pragma once

#include "vmm/soft/soft.h"

enum { MAX_STEPS = 128, MAX_PAGES = 12, NO_GROUP = 0xff };

/* A field of the vCPU, as an operand. */
#define CONTEXT_OFFSET(field) ((int32_t)offsetof(struct soft_cpu, field) - SOFT_CONTEXT_BYTE)
#define CONTEXT(field) at(HOST_CONTEXT, CONTEXT_OFFSET(field))

/* The entry of a struct soft_lookup's array for the page that HOST_SCRATCH numbers. */
#define LOOKUP(privilege, array)                                                                   \
    at_index(HOST_CONTEXT, HOST_SCRATCH, 3,                                                        \
             SOFT_LOOKUPS_OFFSET - SOFT_CONTEXT_BYTE +                                             \
                 (int32_t)((privilege) * sizeof(struct soft_lookup) +                              \
                           offsetof(struct soft_lookup, array)))

/* A field of the jump table's entry that emit_jump_slot() has found, or of the next if `way` is
 * 1. */
#define JUMP(privilege, way, field)                                                                \
    at_index(HOST_CONTEXT, HOST_SCRATCH, 2,                                                        \
             CONTEXT_OFFSET(code_tlbs[0].jumps[0].field) +                                         \
                 (int32_t)((privilege) * sizeof(struct soft_code_tlb) +                            \
                           (way) * sizeof(struct soft_jump)))

static inline struct operand context_gpr(unsigned guest)
{
    return at(HOST_CONTEXT, CONTEXT_OFFSET(x86.r.gpr) + 8 * (int32_t)guest);
}

/* Where a guest register lives. */
static inline struct operand guest_gpr(unsigned guest)
{
    return host_register(guest) == HOST_NONE ? context_gpr(guest) : in(host_register(guest));
}

/* Nearby accesses through the same registers form a group, which shares one TLB lookup. */
struct access {
    int64_t displacement; /* a place, if the base is RIP */
    uint8_t base, index, shift, segment, address_size;
    uint8_t group;
    bool write, leads, is_last;
    uint16_t size;     /* zero if there is no access; once it leads, the whole group's */
    uint16_t position; /* from the group's lowest address */
};

struct code_page {
    struct soft_page *watched;
    const uint8_t *bytes;
    int64_t place;
    uint16_t id;
    bool guarded; /* on the path so far; the first page needs no guard */
};

/* An exit from the translation to a known place. */
struct way {
    int64_t target;
    const struct code_page *page; /* NULL if the target is to be found by its RIP */
    bool needs_guard, likely;
    uint16_t live; /* the flags that may be read there, if the page is the expected one */
};

struct step {
    struct x86_insn insn;
    struct soft_form form;
    int64_t place, next;
    const struct code_page *page;
    const struct code_page *guard; /* to be checked first, or NULL */
    uint8_t action;                /* enum soft_action, for this mode */
    bool follows_branch;           /* the path goes on at its target */
    struct way exit;               /* of a call, or a branch's other way */
    int64_t expected;              /* where an inlined return or an expected jump should lead */
    const struct step *caller;     /* the inlined call that led here, or NULL */
    const uint8_t *landing;        /* of an inlined call, for paths that leave the callee early */
    uint16_t live_before, live_after; /* flags that may yet be read */
    bool recipe_pays;                 /* a recipe is cheaper than saving the flags it writes */
    struct access operand, stack;
};

/* How to recompute the flags: take the left operand, apply `undo` if the instruction overwrote it,
 * and then repeat `operation`. */
struct recipe {
    bool valid, has_undo, has_constant;
    uint8_t operation, undo, size;
    uint8_t guests[2];          /* whose registers the operands are, or X86_NO_REGISTER */
    struct operand operands[2]; /* left and right */
    int32_t constant;           /* in place of the right one */
};

/* Between blocks, live flags are in the context. Within one they may be in any of these. */
struct flags {
    bool in_host, in_context;
    bool tell_zero; /* if ZF is set, all flags are those of a zero result */
    bool are_zero;  /* the flags are known to be those of a zero result */
    struct recipe recipe;
};

struct translation {
    struct soft_cpu *cpu; /* NULL for a block, which depends on no vCPU */
    struct soft_cache *cache;
    struct soft_block *block;
    const struct soft_block *head; /* of a trace, or else NULL */
    unsigned mode, code_size, count, page_count;
    enum x86_privilege privilege;
    struct code_page pages[MAX_PAGES];
    struct step steps[MAX_STEPS];
    bool runs_on; /* past its last instruction, to `end` */
    struct way end;
    bool loops;          /* `end` is its own start */
    unsigned loop_start; /* the step that later rounds begin at, if the first is peeled off */

    struct emitter *out, *stubs;
    const uint8_t *loop_code;
    struct soft_site sites[2 * MAX_STEPS];
    struct flags flags;
    bool fpu_checked;
    bool has_called;          /* on the way out that is being emitted, which must then poll */
    int32_t stack_owed;       /* a run of pushes or pops moves RSP once */
    uint8_t group_in_address; /* whose pointer HOST_ADDRESS holds, with members to come */
    bool pointer_stored;
};

/* steps.c */
/* Returns false if the instruction does not end within the page, or with `may_cross` the next. */
bool decode_step(struct translation *t, const struct code_page *page, int64_t place, bool may_cross,
                 struct step *step);
/* NULL if the translation does not have the page, and with `may_add` cannot get it. */
struct code_page *page_at(struct translation *t, int64_t place, bool may_add);
unsigned registers_written(const struct step *step); /* a bit for each */

/* Whether the translator cannot know what runs after the instruction. */
static inline bool is_opaque(const struct step *step)
{
    return step->action == SOFT_EMULATE || step->action == SOFT_STEP ||
           step->action == SOFT_JUMP_INDIRECT || step->action == SOFT_CALL_INDIRECT ||
           step->action == SOFT_RETURN || step->action == SOFT_TAIL_CALL ||
           step->action == SOFT_CLAC || step->action == SOFT_STAC;
}

/* Whether the path goes on only if the guest's target is the expected one. */
static inline bool checks_target(const struct step *step)
{
    return step->action == SOFT_INLINED_RETURN || step->action == SOFT_EXPECTED_JUMP;
}

static inline bool is_call(const struct step *step)
{
    return step->action == SOFT_CALL || step->action == SOFT_CALL_INDIRECT ||
           step->action == SOFT_TAIL_CALL;
}

/* With SMAP lifted, calls and returns are plain jumps: the stack of returns is the kernel's. */
static inline bool uses_returns(const struct translation *t)
{
    return t->privilege != X86_KERNEL_AC;
}

/* path.c: fills the steps, or returns false if not even one instruction fits. */
bool find_path(struct translation *t, unsigned offset);

/* liveness.c */
unsigned flags_killed(const struct step *step);
void find_live_flags(struct translation *t);

/* groups.c */
bool ends_groups(const struct step *step); /* no lookup is shared across it */
void plan_accesses(struct translation *t);

/* flags.c. These use HOST_SCRATCH. */
void emit_save_flags(struct emitter *out);
void emit_load_flags(struct emitter *out);
void start_flags(struct translation *t); /* they are in the context */
void protect_recipe(struct translation *t, const struct step *step);
void note_flags_written(struct translation *t, const struct step *step);
void store_flags(struct translation *t, struct emitter *out); /* on a path that leaves */
void keep_flags(struct translation *t, unsigned live);
void clobber_flags(struct translation *t, unsigned live);
void need_flags(struct translation *t);

/* address.c. Each may use both scratch registers. */
void free_address_register(struct translation *t);
struct operand emit_access(struct translation *t, const struct step *step,
                           const struct access *access);
/* Turns the address in HOST_ADDRESS, and in `copy`, into the host's. Returns the jump for a miss.
 */
uint8_t *emit_probe(struct emitter *out, enum x86_privilege privilege, unsigned copy, bool write,
                    unsigned size);
/* Clears ZF if the helper succeeds. */
void emit_helper_call(struct emitter *out, const uint8_t *thunk, enum x86_privilege privilege,
                      uint32_t request);
void emit_lea(struct translation *t, const struct step *step);
void emit_rip(struct translation *t, struct emitter *out, unsigned size, unsigned reg,
              int64_t place);
/* The host register with a guest register's value, loaded into `spare` if it has none. */
unsigned emit_gpr_value(struct emitter *out, unsigned guest, unsigned spare);

static inline struct operand base_of(const struct code_page *page)
{
    return at(HOST_CONTEXT, CONTEXT_OFFSET(bases) + 8 * page->id);
}

/* copy.c */
void note_site(struct translation *t, const struct step *step);
void emit_copied(struct translation *t, const struct step *step);

/* exits.c. These save the flags where that is needed. `condition` is ALWAYS or AS_CALL. */
void emit_exit(struct translation *t, struct emitter *out, enum soft_exit reason,
               const struct code_page *page, int64_t place);
void emit_exit_with_record(struct translation *t, enum soft_exit reason, const void *record);
void emit_plain_link(struct translation *t, const struct step *step);
/* Leaves for `place` unless the page is bound where it was. */
void emit_guard(struct translation *t, const struct code_page *page, int64_t place);
void emit_jump_slot(struct emitter *out);
/* Jumps to, or calls, the code for the RIP in HOST_ADDRESS. */
void emit_indirect(struct translation *t, unsigned condition, enum x86_privilege privilege);
void emit_way(struct translation *t, const struct way *way, unsigned condition);
/* Emits the code after a host call, which checks that the guest has really returned here. */
void emit_landing(struct translation *t, const struct step *step);
const uint8_t *emit_early_landing(struct translation *t, const struct step *call);
void emit_target_check(struct translation *t, const struct step *step, struct operand target);
void emit_branch(struct translation *t, const struct step *step);

static inline struct operand heat_of(const struct translation *t, size_t field)
{
    return at(HOST_CONTEXT, CONTEXT_OFFSET(heat) +
                                (int32_t)(t->block->number * sizeof(struct soft_heat) + field));
}

/* rewrite.c: every action but copying and emulating. */
void emit_rewritten(struct translation *t, struct step *step);
