/* Decides where a block ends, what becomes of each instruction, and which flags are live. */
#include "vmm/soft/translation.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"

enum { LOOKAHEAD = 16 }; /* instructions read at a branch's target to prove flags dead */

static enum soft_action action_in_mode(const struct step *step, unsigned mode)
{
    const struct soft_form *form = &step->form;
    enum soft_action action = form->action;
    bool natural_size = step->insn.form.operand_size == step->insn.code_size;
    bool possible = true;
    switch (action) {
    case SOFT_COPY: return form->units & ~(mode >> SOFT_MODE_UNITS_SHIFT) ? SOFT_STEP : SOFT_COPY;
    case SOFT_CALL:
    case SOFT_CALL_INDIRECT:
    case SOFT_JUMP_INDIRECT:
    case SOFT_RETURN:
    case SOFT_PUSH:
    case SOFT_POP:
    case SOFT_LEAVE:
    case SOFT_PUSH_FLAGS: possible = natural_size && mode & SOFT_MODE_FLAT; break;
    case SOFT_JUMP:
    case SOFT_BRANCH: possible = natural_size; break;
    case SOFT_CLI:
    case SOFT_STI:
    case SOFT_SWAPGS: possible = mode & SOFT_MODE_RING_0; break;
    case SOFT_CLAC:
    case SOFT_STAC: possible = mode & SOFT_MODE_SMAP; break;
    case SOFT_STRING:
        possible = mode & SOFT_MODE_FLAT && step->insn.address_size == step->insn.code_size &&
                   step->insn.segment < X86_FS && step->insn.segment != X86_CS;
        break;
    case SOFT_RDTSC: possible = mode & SOFT_MODE_TSC; break;
    default: break;
    }
    return possible ? action : SOFT_EMULATE;
}

/* Works on a private copy of the bytes, as another vCPU may be changing them. */
static bool decode_at(struct translation *t, int32_t offset, bool may_cross, struct step *step)
{
    uint8_t bytes[X86_MAX_INSN_LENGTH];
    unsigned room = X86_PAGE_SIZE - offset, size = room < sizeof bytes ? room : sizeof bytes;
    x86_copy(bytes, t->source->pages[0].bytes + offset, size);
    if (may_cross && t->second_page) {
        x86_copy(bytes + size, t->source->pages[1].bytes, sizeof bytes - size);
        size = sizeof bytes;
    }
    bool whole = soft_decode(&t->cache->forms, bytes, size, t->code_size, &step->insn, &step->form);
    unsigned looked_at = whole ? step->insn.length : size;
    soft_watch_bytes(t->page, offset, looked_at < room ? looked_at : room);
    if (looked_at > room)
        soft_watch_bytes(t->second_page, 0, looked_at - room);
    if (!whole)
        return false;
    step->offset = offset;
    step->next = offset + step->insn.length;
    step->action = action_in_mode(step, t->mode);
    return true;
}

/* An instruction that crosses pages is only reached by its key, so that it can be replaced. */
bool can_link(struct translation *t, const struct step *step, int64_t target)
{
    struct step there;
    return step->next <= X86_PAGE_SIZE && target >= 0 && target < X86_PAGE_SIZE &&
           (target <= X86_PAGE_SIZE - X86_MAX_INSN_LENGTH ||
            decode_at(t, (int32_t)target, false, &there));
}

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

static bool is_direct(const struct step *step)
{
    return step->action == SOFT_JUMP || step->action == SOFT_CALL || step->action == SOFT_BRANCH;
}

/* Whether the instruction goes where we cannot see. */
static bool is_opaque(const struct step *step)
{
    return step->action == SOFT_EMULATE || step->action == SOFT_STEP ||
           step->action == SOFT_JUMP_INDIRECT || step->action == SOFT_CALL_INDIRECT ||
           step->action == SOFT_RETURN;
}

/* Which of `wanted` the code at `offset` may read before it writes them. */
static unsigned live_at(struct translation *t, int64_t offset, unsigned wanted, int budget)
{
    unsigned live = 0;
    struct step step;
    while (wanted) {
        if (budget-- <= 0 || offset < 0 || offset >= X86_PAGE_SIZE ||
            !decode_at(t, (int32_t)offset, false, &step) || is_opaque(&step))
            return live | wanted;
        live |= wanted & step.form.flags_read;
        wanted &= ~(live | flags_killed(&step));
        offset = step.next;
        if (step.action == SOFT_BRANCH)
            live |= live_at(t, offset + step.insn.immediate, wanted, budget /= 2);
        else if (is_direct(&step))
            offset += step.insn.immediate;
    }
    return live;
}

static unsigned live_beyond(struct translation *t, const struct step *step, int64_t offset)
{
    if (t->mode & SOFT_MODE_STEP || step->next > X86_PAGE_SIZE)
        return X86_ARITHMETIC_FLAGS;
    return live_at(t, offset, X86_ARITHMETIC_FLAGS, LOOKAHEAD);
}

static bool ends_with_new_mode(const struct step *step)
{
    return step->action == SOFT_CLAC || step->action == SOFT_STAC;
}

static void find_live_flags(struct translation *t)
{
    const struct step *last = &t->steps[t->count - 1];
    unsigned live = t->runs_on || ends_with_new_mode(last) ? live_beyond(t, last, last->next) : 0;
    for (unsigned i = t->count; i--;) {
        struct step *step = &t->steps[i];
        step->live_after = live;
        step->live_at_target =
            is_direct(step) ? live_beyond(t, step, step->next + step->insn.immediate) : 0;
        live = step->action == SOFT_CALL ? 0 : live & ~flags_killed(step);
        live |=
            is_opaque(step) ? X86_ARITHMETIC_FLAGS : step->form.flags_read | step->live_at_target;
        step->live_before = live;
    }
}

static bool ends_block(const struct step *step)
{
    return (is_opaque(step) && step->action != SOFT_CALL_INDIRECT) || step->action == SOFT_JUMP ||
           ends_with_new_mode(step);
}

static bool starts_block(const struct soft_page *page, unsigned offset)
{
    return page->starts[offset / 64] >> offset % 64 & 1;
}

bool scan_block(struct translation *t)
{
    struct step *last = t->steps;
    if (!decode_at(t, (int32_t)t->source->offset, true, last))
        return false;
    t->count = 1;
    unsigned branches = 0;
    if (t->mode & SOFT_MODE_STEP && last->action == SOFT_STEP)
        last->action = SOFT_COPY;
    while (!(t->mode & SOFT_MODE_STEP) && !ends_block(last) && t->count < MAX_BLOCK_INSNS &&
           (branches += last->action == SOFT_BRANCH) < MAX_BLOCK_BRANCHES &&
           last->next < X86_PAGE_SIZE &&
           (last->action == SOFT_STI || !starts_block(t->page, last->next)) &&
           decode_at(t, last->next, false, last + 1)) {
        last++;
        t->count++;
    }
    /* No poll may come between STI and the next instruction. */
    if (last->action == SOFT_STI)
        last->action = SOFT_EMULATE;
    t->runs_on = !ends_block(last);
    find_live_flags(t);
    return true;
}
