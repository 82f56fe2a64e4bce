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
    /* lea r14,[r14+disp32], whatever the offset: soft_cache_kill() needs five bytes. */
    emit_bytes(out, 0xb68d4d, 3);
    emit_bytes(out, -offset, 4);
    emit_op(out, 8, OP_STORE, HOST_ADDRESS, CONTEXT(code_page));
    t->block->polling_entry = out->at - t->block->code;
    if (!(t->mode & SOFT_MODE_STEP)) {
        emit_op_constant(out, 4, DO_CMP, CONTEXT(attention), 0);
        emit_jump(out, IF_NOT_ZERO, t->cache->cold.at);
        emit_exit(t, &t->cache->cold, SOFT_EXIT_RESUME, offset);
    }
    t->block->direct_entry = out->at - t->block->code;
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
    t->flags_in_context = true;
    t->flags_in_host = t->fpu_checked = false;
    t->group_in_address = NO_GROUP;
    emit_entries(t);
    for (const struct step *step = t->steps; step <= last; step++)
        emit_step(t, step);
    if (t->mode & SOFT_MODE_STEP) {
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_exit(t, &t->cache->hot, SOFT_EXIT_RESUME, last->next);
    } else if (t->runs_on) {
        emit_goto(t, last, last->next, last->live_after, ordinary_mode(t));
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
    unsigned offset = source->physical & X86_PAGE_OFFSET;
    t.cache = &soft->cache;
    t.source = source;
    t.mode = mode;
    t.code_size = mode & SOFT_MODE_CODE_SIZE;
    t.page = soft_watch_page(soft, source->physical - offset);
    t.second_page = source->second ? soft_watch_page(soft, source->second_frame) : NULL;
    if (!scan_block(&t))
        return NULL;

    emit_align(&t.cache->hot, BLOCK_ALIGNMENT);
    t.block = soft_cache_record(t.cache, sizeof *t.block);
    t.block->physical = source->physical;
    t.block->second_frame = source->second_frame;
    t.block->mode = mode;
    t.block->code = t.cache->hot.at;
    if (mode & SOFT_MODE_STEP)
        t.block->decoded = keep_decoded(&t, t.steps);
    if (!(mode & SOFT_MODE_STEP) || t.steps[0].action == SOFT_COPY)
        emit_block(&t);
    if (!(mode & (SOFT_MODE_STEP | SOFT_MODE_PLAIN)))
        t.page->starts[offset / 64] |= 1ull << offset % 64;
    soft_cache_add(t.cache, t.block, t.page, t.second_page);
    return t.block;
}
