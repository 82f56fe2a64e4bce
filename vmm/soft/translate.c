/* Builds a block. Its code holds no guest address: RIP counts from `code_page`. */
#include "vmm/soft/translation.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"

enum { BLOCK_ALIGNMENT = 16 };

static const struct soft_decoded *keep_decoded(struct translation *t, const struct step *step)
{
    struct soft_decoded *decoded = soft_cache_record(t->cache, sizeof *decoded);
    *decoded = (struct soft_decoded){step->insn, step->form};
    return decoded;
}

static void emit_entries(struct translation *t)
{
    struct emitter *out = &t->cache->hot;
    int32_t offset = t->steps[0].offset;
    emit_op_constant(out, 8, DO_CMP, in(HOST_ADDRESS), (int32_t)t->block->key);
    emit_jump(out, IF_NOT_ZERO, t->cache->thunks.not_here);
    t->block->polling_entry = out->at - t->block->code;
    emit_op(out, 8, OP_CMP, X86_RSP, CONTEXT(return_limit));
    emit_jump(out, IF_BELOW_OR_EQUAL, t->cache->cold.at);
    emit_exit(t, &t->cache->cold, SOFT_EXIT_RESUME, offset);
    t->block->direct_entry = out->at - t->block->code;
    if (t->block->second_id) {
        emit_page_address(out, t->code_size == 8 ? 8 : 4, HOST_ADDRESS, X86_PAGE_SIZE);
        emit_key(t, out, t->mode, false);
        emit_op_constant(out, 8, DO_CMP, in(HOST_ADDRESS), t->block->second_id * X86_PAGE_SIZE);
        emit_jump(out, IF_NOT_ZERO, t->cache->cold.at);
        emit_exit(t, &t->cache->cold, SOFT_EXIT_JUMP, offset);
    }
}

static void emit_step(struct translation *t, const struct step *step)
{
    struct emitter *out = &t->cache->hot;
    switch (step->action) {
    case SOFT_COPY: emit_copied(t, step); break;
    case SOFT_STEP:
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_exit(t, out, SOFT_EXIT_STEP, step->offset);
        break;
    case SOFT_EMULATE:
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_load_constant(out, HOST_ADDRESS,
                           (const uint8_t *)keep_decoded(t, step) - t->cache->records);
        emit_exit(t, out, SOFT_EXIT_EMULATE, step->offset);
        break;
    default: emit_rewritten(t, step);
    }
}

static void emit_block(struct translation *t)
{
    const struct step *last = &t->steps[t->count - 1];
    plan_accesses(t);
    start_flags(t, false);
    t->fpu_checked = false;
    t->stack_owed = 0;
    t->group_in_address = NO_GROUP;
    if (t->mode & SOFT_MODE_HOST_FLAGS) {
        need_flags(t, true); /* when it is entered from the run loop */
        t->block->direct_entry = t->cache->hot.at - t->block->code;
        start_flags(t, true);
    } else if (!(t->mode & SOFT_MODE_STEP)) {
        emit_entries(t);
    }
    for (const struct step *step = t->steps; step <= last; step++)
        emit_step(t, step);
    if (t->mode & SOFT_MODE_STEP) {
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_exit(t, &t->cache->hot, SOFT_EXIT_RESUME, last->next);
    } else if (t->runs_on) {
        emit_goto(t, last, ALWAYS, last->next, last->live_after, ordinary_mode(t));
    }
    size_t size = t->block->site_count * sizeof t->sites[0];
    void *sites = soft_cache_record(t->cache, size);
    x86_copy(sites, t->sites, size);
    t->block->sites = sites;
}

struct soft_block *soft_translate(struct soft *soft, const struct soft_source *source,
                                  unsigned mode)
{
    struct translation t;
    unsigned offset = source->offset;
    t.cache = &soft->cache;
    t.source = source;
    t.mode = mode;
    t.code_size = mode & SOFT_MODE_CODE_SIZE;
    t.page = soft_watch_page(soft, &source->pages[0]);
    t.second_page = source->page_count > 1 ? soft_watch_page(soft, &source->pages[1]) : NULL;
    if (!scan_block(&t))
        return NULL;

    emit_align(&t.cache->hot, BLOCK_ALIGNMENT);
    t.block = soft_cache_record(t.cache, sizeof *t.block);
    t.block->key = soft_give_page_id(t.cache, t.page, mode) * X86_PAGE_SIZE + offset;
    t.block->variant = mode & SOFT_MODE_VARIANT;
    if (t.steps[0].next > X86_PAGE_SIZE)
        t.block->second_id = soft_give_page_id(t.cache, t.second_page, mode);
    t.block->code = t.cache->hot.at;
    if (mode & SOFT_MODE_STEP)
        t.block->decoded = keep_decoded(&t, t.steps);
    if (!(mode & SOFT_MODE_STEP) || t.steps[0].action == SOFT_COPY)
        emit_block(&t);
    if (!t.block->variant)
        t.page->starts[offset / 64] |= 1ull << offset % 64;
    soft_cache_add(t.cache, t.block);
    return t.block;
}
