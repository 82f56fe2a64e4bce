/* The ways out of a block or trace: to the run loop, by a link to a page that is known to be bound,
 * or by RIP to any. */
#include "vmm/soft/translation.h"

static void emit_leave(struct translation *t, struct emitter *out, enum soft_exit reason,
                       uint32_t detail)
{
    emit_load_constant(out, HOST_SCRATCH, detail << SOFT_EXIT_BITS | reason);
    emit_jump(out, ALWAYS, t->cache->thunks.leave);
}

void emit_exit(struct translation *t, struct emitter *out, enum soft_exit reason,
               const struct code_page *page, int64_t place)
{
    store_flags(t, out);
    emit_leave(t, out, reason, page->id << SOFT_EXIT_OFFSET_BITS | (uint32_t)(place - page->place));
}

void emit_exit_with_record(struct translation *t, enum soft_exit reason, const void *record)
{
    emit_leave(t, t->stubs, reason, soft_record_number(t->cache, record));
}

/* A link polls for interrupts if it leads to the same or a lower key, as every loop has such a
 * link. Calls poll too: returns do not, so a tree of forward calls could outlast any kick. */
static void emit_link(struct translation *t, struct emitter *out, unsigned condition,
                      const struct code_page *page, int64_t place, unsigned variant)
{
    uint32_t key = page->id * X86_PAGE_SIZE + (uint32_t)(place - page->place);
    struct soft_link *link = soft_cache_record(t->cache, sizeof *link);
    uint8_t *distance = emit_live_jump(out, condition, out->at);
    *link =
        (struct soft_link){.distance = distance - t->cache->code.writable,
                           .key = key,
                           .plain = variant != 0,
                           .polls = condition == AS_CALL || t->has_called || key <= t->block->key};
    unsigned offset = key % X86_PAGE_SIZE;
    bool may_exist = variant || page->watched->starts[offset / 64] >> offset % 64 & 1;
    struct soft_block *target = may_exist ? soft_cache_find(t->cache, key, variant) : NULL;
    if (target) {
        soft_attach_link(t->cache, link, target);
    } else {
        emit_retarget(distance, t->stubs->at);
        emit_exit_with_record(t, SOFT_EXIT_LINK, link);
    }
    if (!target && t->cache->loose_links) {
        link->next = *t->cache->loose_links;
        *t->cache->loose_links = link;
    }
}

/* A path that leaves inlined callees first makes the host calls that inlining left out, so that the
 * host still predicts their returns. */
static void emit_spared_calls(struct translation *t, struct emitter *out, const struct step *call)
{
    if (!call)
        return;
    emit_spared_calls(t, out, call->caller);
    uint8_t *over = emit_jump(out, AS_CALL, out->at);
    emit_jump(out, ALWAYS, call->landing);
    emit_retarget(over, out->at);
    t->has_called = true;
}

void emit_plain_link(struct translation *t, const struct step *step)
{
    store_flags(t, t->stubs);
    emit_spared_calls(t, t->stubs, step->caller);
    emit_link(t, t->stubs, ALWAYS, step->page, step->place, SOFT_MODE_PLAIN);
    t->has_called = false;
}

void emit_guard(struct translation *t, const struct code_page *page, int64_t place)
{
    struct emitter *out = t->out, *stubs = t->stubs;
    clobber_flags(t, X86_ARITHMETIC_FLAGS);
    emit_rip(t, out, 8, HOST_SCRATCH, page->place + SOFT_BASE_BIAS);
    emit_op(out, 8, OP_CMP, HOST_SCRATCH, base_of(page));
    emit_jump(out, IF_NOT_ZERO, stubs->at);

    emit_op(stubs, 8, OP_STORE, HOST_ADDRESS, CONTEXT(scratch));
    emit_op(stubs, 8, OP_LOAD, HOST_ADDRESS, in(HOST_SCRATCH));
    emit_load_constant(stubs, HOST_SCRATCH, soft_record_number(t->cache, t->block));
    emit_helper_call(stubs, t->cache->thunks.guard, t->privilege, page->id);
    emit_op(stubs, 8, OP_LOAD, HOST_ADDRESS, CONTEXT(scratch));
    emit_jump(stubs, IF_NOT_ZERO, out->at);
    store_flags(t, stubs);
    emit_rip(t, stubs, 8, HOST_ADDRESS, place);
    emit_leave(t, stubs, SOFT_EXIT_JUMP, 0);
}

void emit_jump_slot(struct emitter *out)
{
    emit_andn(out, HOST_SCRATCH, HOST_ADDRESS, CONTEXT(jump_mask));
}

void emit_indirect(struct translation *t, unsigned condition, enum x86_privilege privilege)
{
    struct emitter *out = t->out, *stubs = t->stubs;
    const uint8_t *dispatch = t->cache->thunks.by_privilege[privilege].dispatch;
    if (!t->head || out == stubs) {
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_jump(out, condition, dispatch);
        return;
    }
    clobber_flags(t, X86_ARITHMETIC_FLAGS);
    emit_jump_slot(out);
    emit_op(out, 8, OP_CMP, HOST_ADDRESS, JUMP(privilege, 0, rip));
    bool needs_stub = condition == AS_CALL || !t->flags.in_context;
    emit_jump(out, IF_NOT_ZERO, needs_stub ? stubs->at : dispatch);
    emit_jump_to(out, condition, JUMP(privilege, 0, code));
    if (needs_stub) {
        store_flags(t, stubs);
        emit_jump(stubs, condition, dispatch);
    }
    if (condition == AS_CALL)
        emit_jump(stubs, ALWAYS, out->at);
}

void emit_way(struct translation *t, const struct way *way, unsigned condition)
{
    if (!way->page) {
        emit_rip(t, t->out, t->code_size, HOST_ADDRESS, way->target);
        emit_indirect(t, condition, t->privilege);
        return;
    }
    if (way->needs_guard)
        emit_guard(t, way->page, way->target);
    keep_flags(t, way->live);
    emit_link(t, t->out, condition, way->page, way->target, 0);
}

static void emit_return_check(struct translation *t, struct emitter *out, const struct step *call)
{
    emit_op(out, 8, OP_LEA, HOST_SCRATCH, at(HOST_ADDRESS, (int32_t)(SOFT_BASE_BIAS - call->next)));
    emit_op(out, 8, OP_CMP, HOST_SCRATCH, base_of(t->pages));
    emit_jump(out, IF_NOT_ZERO, t->cache->thunks.by_privilege[t->privilege].dispatch);
}

void emit_landing(struct translation *t, const struct step *step)
{
    if (!uses_returns(t))
        return;
    emit_return_check(t, t->out, step);
    start_flags(t);
    t->fpu_checked = false;
}

const uint8_t *emit_early_landing(struct translation *t, const struct step *call)
{
    struct emitter *out = &t->cache->regions[SOFT_SIDE_EXITS].out;
    const uint8_t *landing = out->at;
    emit_return_check(t, out, call);
    emit_link(t, out, ALWAYS, call->page, call->next, 0);
    return landing;
}

void emit_target_check(struct translation *t, const struct step *step, struct operand target)
{
    struct emitter *out = t->out, *stubs = t->stubs;
    clobber_flags(t, X86_ARITHMETIC_FLAGS);
    emit_rip(t, out, 8, HOST_SCRATCH, step->expected);
    emit_op(out, 8, OP_CMP, HOST_SCRATCH, target);
    emit_jump(out, IF_NOT_ZERO, stubs->at);

    store_flags(t, stubs);
    emit_op(stubs, 8, OP_LOAD, HOST_ADDRESS, target);
    emit_spared_calls(t, stubs,
                      step->action == SOFT_INLINED_RETURN ? step->caller->caller : step->caller);
    emit_jump(stubs, ALWAYS, t->cache->thunks.by_privilege[t->privilege].dispatch);
    t->has_called = false;
}

static void emit_side_exit(struct translation *t, const struct step *step, unsigned condition)
{
    const struct way *way = &step->exit;
    if (way->page && !way->needs_guard && (!way->live || t->flags.in_context) && !step->caller) {
        emit_link(t, t->out, condition, way->page, way->target, 0);
        return;
    }
    struct emitter *out = t->out;
    struct flags flags = t->flags;
    uint8_t group = t->group_in_address;
    t->out = way->likely ? &t->cache->regions[SOFT_SIDE_EXITS].out : t->stubs;
    t->group_in_address = NO_GROUP;
    emit_jump(out, condition, t->out->at);
    emit_spared_calls(t, t->out, step->caller);
    emit_way(t, way, ALWAYS);
    t->out = out;
    t->flags = flags;
    t->group_in_address = group;
    t->has_called = false;
}

void emit_branch(struct translation *t, const struct step *step)
{
    unsigned leaves_if = (step->insn.opcode & 15) ^ step->follows_branch;
    need_flags(t);
    if (t->loops && step == &t->steps[t->count - 1] && !t->end.live) {
        emit_jump(t->out, leaves_if ^ 1, t->loop_code);
        emit_way(t, &step->exit, ALWAYS);
        t->runs_on = false;
    } else if (t->head) {
        emit_side_exit(t, step, leaves_if);
        t->flags.are_zero |= leaves_if == IF_NOT_ZERO && t->flags.tell_zero;
    } else {
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_side_exit(t, step, leaves_if);
        clobber_flags(t, X86_ARITHMETIC_FLAGS);
        emit_op_constant(t->out, 1, DO_ADD, heat_of(t, offsetof(struct soft_heat, fallen)),
                         (int8_t)t->cache->heat_per_run);
    }
}
