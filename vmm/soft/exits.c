/* The ways out of a block: to the run loop, to a block of the same page, or by the jump cache. */
#include "vmm/soft/translation.h"

_Static_assert(sizeof(struct soft_jump) == 16, "jumps index by doubling and scaling");

void emit_exit(struct translation *t, struct emitter *out, enum soft_exit reason, int32_t offset)
{
    emit_load_constant(out, HOST_SCRATCH, offset << 8 | reason);
    emit_jump(out, ALWAYS, t->cache->thunks.leave);
}

static const struct soft_block *find_neighbour(struct translation *t, int32_t offset, unsigned mode)
{
    uint64_t physical = t->page->frame + offset;
    if (physical == t->block->physical && mode == t->mode)
        return t->block;
    if (!(t->page->starts[offset / 64] >> offset % 64 & 1))
        return NULL;
    return soft_cache_find(t->cache, physical, mode);
}

void emit_link(struct translation *t, struct emitter *out, unsigned condition, int32_t target,
               unsigned mode)
{
    struct emitter *cold = &t->cache->cold;
    const struct soft_block *neighbour = find_neighbour(t, target, mode);
    if (neighbour && neighbour->second_frame == SOFT_NO_FRAME) {
        emit_jump(out, condition, soft_link_entry(t->block, neighbour));
        return;
    }
    struct soft_link *link = soft_cache_record(t->cache, sizeof *link);
    *link = (struct soft_link){t->block, emit_live_jump(out, condition, out->at), mode};
    emit_retarget(link->distance, cold->at);
    emit_load_constant(cold, HOST_ADDRESS, (uint8_t *)link - t->cache->records);
    emit_exit(t, cold, SOFT_EXIT_LINK, target);
}

/* The RIP is in HOST_ADDRESS. */
void emit_indirect_jump(struct translation *t, struct emitter *out, unsigned mode)
{
    int32_t entries =
        CONTEXT_OFFSET(jumps) + (int32_t)(soft_mode_privilege(mode) * sizeof(struct soft_jumps));
    emit_op(out, 4, OP_IMUL_CONSTANT, HOST_SCRATCH, in(HOST_ADDRESS));
    emit_bytes(out, SOFT_JUMP_HASH, 4);
    emit_shift(out, 4, DO_SHR, HOST_SCRATCH, 32 - SOFT_JUMP_BITS);
    emit_op(out, 4, OP_ADD, HOST_SCRATCH, in(HOST_SCRATCH));
    emit_op(out, 8, OP_CMP, HOST_ADDRESS, at_index(HOST_CONTEXT, HOST_SCRATCH, 3, entries));
    emit_jump(out, IF_NOT_ZERO, t->cache->thunks.jump_miss);
    emit_jump_to(out, at_index(HOST_CONTEXT, HOST_SCRATCH, 3,
                               entries + (int32_t)offsetof(struct soft_jump, code)));
}

static void emit_jump_onward(struct translation *t, struct emitter *out, const struct step *step,
                             int64_t target, unsigned mode)
{
    if (can_link(t, step, target)) {
        emit_link(t, out, ALWAYS, (int32_t)target, mode);
        return;
    }
    emit_page_address(out, t->code_size, HOST_ADDRESS, target);
    emit_indirect_jump(t, out, mode);
}

void emit_goto(struct translation *t, const struct step *step, int64_t target, unsigned live,
               unsigned mode)
{
    keep_flags(t, live);
    emit_jump_onward(t, &t->cache->hot, step, target, mode);
}

void emit_branch(struct translation *t, const struct step *step)
{
    struct emitter *out = &t->cache->hot, *cold = &t->cache->cold;
    int64_t target = step->next + step->insn.immediate;
    unsigned condition = step->insn.opcode & 15;
    need_flags(t, true);
    bool must_save = step->live_at_target && !t->flags_in_context;
    if (!must_save && can_link(t, step, target)) {
        emit_link(t, out, condition, (int32_t)target, ordinary_mode(t));
        return;
    }
    emit_jump(out, condition, cold->at);
    if (must_save)
        emit_save_flags(cold);
    emit_jump_onward(t, cold, step, target, ordinary_mode(t));
}
