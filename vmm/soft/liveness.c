/* Finds which flags may yet be read, and how they are best kept until then. */
#include "vmm/soft/translation.h"

/* How many instructions at an exit's target are decoded to prove that flags are dead. */
enum { LOOKAHEAD = 12, BUSY_LOOKAHEAD = 48 };

unsigned flags_killed(const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    if (step->form.shifts) {
        bool by_one = insn->map == 0 && (insn->opcode & ~1) == 0xd0;
        if (!by_one && !(insn->immediate & (insn->form.operand_size == 8 ? 63 : 31)))
            return 0;
    }
    return step->action == SOFT_COPY ? step->form.flags_written : 0;
}

/* Which of `wanted` the code at `place` may read before it writes them. */
static unsigned live_at(struct translation *t, const struct code_page *page, int64_t place,
                        unsigned wanted, int budget)
{
    unsigned live = 0;
    struct step step;
    while (wanted) {
        if (budget-- <= 0 || (uint64_t)(place - page->place) >= X86_PAGE_SIZE ||
            !decode_step(t, page, place, false, &step) || is_opaque(&step))
            return live | wanted;
        live |= wanted & step.form.flags_read;
        wanted &= ~(live | flags_killed(&step));
        place = step.next;
        if (step.action == SOFT_BRANCH)
            live |= live_at(t, page, place + step.insn.immediate, wanted, budget /= 2);
        else if (step.action == SOFT_JUMP || step.action == SOFT_CALL)
            place += step.insn.immediate;
    }
    return live;
}

/* Only a trace is worth looking ahead for. A guard that fails may lead to any code. */
static unsigned live_on_way(struct translation *t, struct way *way)
{
    way->live = X86_ARITHMETIC_FLAGS;
    if (t->head && way->page)
        way->live = live_at(t, way->page, way->target, X86_ARITHMETIC_FLAGS,
                            t->head->is_busy ? BUSY_LOOKAHEAD : LOOKAHEAD);
    return way->needs_guard ? X86_ARITHMETIC_FLAGS : way->live;
}

static bool overwrites_host_flags(const struct step *step)
{
    switch (step->action) {
    case SOFT_NOP:
    case SOFT_LEA:
    case SOFT_JUMP:
    case SOFT_BRANCH: return false;
    case SOFT_COPY: return step->insn.has_memory;
    default: return true;
    }
}

static bool stores_flags(const struct step *step)
{
    switch (step->action) {
    case SOFT_CALL: return step->exit.page && step->exit.live;
    case SOFT_COPY: return step->form.units && step->insn.has_memory;
    case SOFT_EMULATE:
    case SOFT_STEP:
    case SOFT_RETURN:
    case SOFT_PUSH_FLAGS: return true;
    default: return false;
    }
}

/* Goes backward through the steps, from the flags that are `live` after the last. */
static void find_live_before(struct translation *t, unsigned live)
{
    /* Whether the live flags are overwritten in the host, or stored, further down the path. */
    bool overwritten = t->runs_on && (t->end.needs_guard || !t->end.page);
    bool stored = t->runs_on && t->end.page && t->end.live;
    for (unsigned i = t->count; i--;) {
        struct step *step = &t->steps[i];
        step->live_after = live;
        step->recipe_pays = t->head && overwritten && !stored;
        if (step->action == SOFT_CALL)
            live = live_on_way(t, &step->exit);
        else if (step->action == SOFT_BRANCH)
            live |= live_on_way(t, &step->exit);
        live = is_opaque(step) || checks_target(step)
                   ? X86_ARITHMETIC_FLAGS
                   : (live & ~flags_killed(step)) | step->form.flags_read;
        step->live_before = live;
        if (is_call(step) || (step->action == SOFT_COPY && step->form.flags_written))
            overwritten = stored = false;
        overwritten |= step->guard || (live && overwrites_host_flags(step));
        stored |= live && stores_flags(step);
        if (step->guard)
            live = X86_ARITHMETIC_FLAGS;
    }
}

void find_live_flags(struct translation *t)
{
    if (!t->loops) {
        find_live_before(t, t->runs_on ? live_on_way(t, &t->end) : X86_ARITHMETIC_FLAGS);
        return;
    }
    const struct step *start = &t->steps[t->loop_start];
    t->end.live = 0;
    find_live_before(t, 0);
    t->end.live = start->guard ? X86_ARITHMETIC_FLAGS : start->live_before;
    if (t->end.live)
        find_live_before(t, t->end.live);
}
