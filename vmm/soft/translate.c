/* Builds a block or a trace. */
#include "vmm/soft/translation.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"

enum { TRACE_ALIGNMENT = 16 };

static const struct soft_decoded *keep_decoded(struct translation *t, const struct step *step)
{
    struct soft_decoded *decoded = soft_cache_record(t->cache, sizeof *decoded);
    *decoded = (struct soft_decoded){step->insn, step->form};
    return decoded;
}

/* Jumps to the next stub if the vCPU is wanted, or its stack of returns is full. */
static void emit_poll(struct translation *t)
{
    emit_op(t->out, 8, OP_CMP, X86_RSP, CONTEXT(return_limit));
    emit_jump(t->out, IF_BELOW_OR_EQUAL, t->stubs->at);
}

static void emit_block_entry(struct translation *t)
{
    unsigned heat = t->cache->heat_per_run;
    emit_op_constant(t->out, 1, DO_ADD, heat_of(t, offsetof(struct soft_heat, entered)),
                     (int8_t)heat);
    emit_jump(t->out, heat == SOFT_HOT_AT_ONCE ? ALWAYS : IF_CARRY, t->stubs->at);
    emit_poll(t);
    emit_exit_with_record(t, SOFT_EXIT_BLOCK, t->block);
}

static void emit_trace_entry(struct translation *t)
{
    t->loop_code = t->out->at;
    emit_poll(t);
    emit_exit(t, t->stubs, SOFT_EXIT_RESUME, t->pages, t->steps[0].place);
}

static void emit_step(struct translation *t, struct step *step)
{
    if (step->guard && !(t->mode & SOFT_MODE_STEP))
        emit_guard(t, step->guard, step->place);
    protect_recipe(t, step);
    switch (step->action) {
    case SOFT_COPY: emit_copied(t, step); break;
    case SOFT_STEP: emit_exit(t, t->out, SOFT_EXIT_STEP, step->page, step->place); break;
    case SOFT_EMULATE:
        emit_load_constant(t->out, HOST_ADDRESS,
                           soft_record_number(t->cache, keep_decoded(t, step)));
        emit_exit(t, t->out, SOFT_EXIT_EMULATE, step->page, step->place);
        break;
    default: emit_rewritten(t, step);
    }
}

static void emit_steps(struct translation *t)
{
    for (unsigned i = 0; i < t->count; i++) {
        if (i && i == t->loop_start) {
            free_address_register(t);
            keep_flags(t, t->steps[i].live_before);
            start_flags(t);
            emit_trace_entry(t);
        }
        emit_step(t, &t->steps[i]);
    }
    if (t->mode & SOFT_MODE_STEP) {
        emit_exit(t, t->out, SOFT_EXIT_RESUME, t->pages, 0);
    } else if (t->runs_on && t->loops) {
        keep_flags(t, t->end.live);
        emit_jump(t->out, ALWAYS, t->loop_code);
    } else if (t->runs_on) {
        emit_way(t, &t->end, ALWAYS);
    }
}

static void emit_code(struct translation *t)
{
    struct soft_block *block = t->block;
    find_live_flags(t);
    plan_accesses(t);
    start_flags(t);
    t->fpu_checked = t->has_called = false;
    t->stack_owed = 0;
    t->group_in_address = NO_GROUP;
    if (t->head)
        emit_trace_entry(t);
    else if (!(t->mode & SOFT_MODE_STEP))
        emit_block_entry(t);
    block->body = t->out->at - block->code;
    block->reads_flags = t->steps[0].live_before || t->steps[0].guard;
    emit_steps(t);

    size_t size = block->site_count * sizeof t->sites[0];
    void *sites = soft_cache_record(t->cache, size);
    x86_copy(sites, t->sites, size);
    block->sites = sites;
}

static struct soft_block *translate(struct translation *t, unsigned offset)
{
    struct soft_region *region = &t->cache->regions[t->head ? SOFT_TRACES : SOFT_BLOCKS];
    t->code_size = t->mode & SOFT_MODE_CODE_SIZE;
    t->privilege = soft_mode_privilege(t->mode);
    t->out = &region->out;
    t->stubs = &t->cache->regions[SOFT_STUBS].out;
    t->pages[0].guarded = true;
    if (!find_path(t, offset))
        return NULL;

    if (t->head)
        emit_align(t->out, TRACE_ALIGNMENT);
    const struct step *first = t->steps;
    struct soft_block *block = t->block = soft_cache_record(t->cache, sizeof *block);
    *block = (struct soft_block){
        .key = t->pages[0].id * X86_PAGE_SIZE + offset,
        .number = region->count,
        .variant = t->mode & SOFT_MODE_VARIANT,
        .second_id = first->guard ? first->guard->id : 0,
        .last_offset = t->steps[t->count - 1].place,
        .is_trace = t->head,
        .code = t->out->at,
    };
    if (t->mode & SOFT_MODE_STEP)
        block->decoded = keep_decoded(t, first);
    if (!(t->mode & SOFT_MODE_STEP) || first->action == SOFT_COPY)
        emit_code(t);
    soft_cache_add(t->cache, block);
    return block;
}

struct soft_block *soft_translate_block(struct soft *soft, const struct soft_source *source,
                                        unsigned mode)
{
    struct translation t;
    t.cpu = NULL;
    t.cache = &soft->cache;
    t.head = NULL;
    t.mode = mode;
    t.page_count = 0;
    do {
        const struct soft_source_page *page = &source->pages[t.page_count];
        struct soft_page *watched = soft_watch_page(soft, page);
        t.pages[t.page_count] =
            (struct code_page){watched, page->bytes, (int64_t)t.page_count * X86_PAGE_SIZE,
                               soft_give_page_id(t.cache, watched, mode), false};
    } while (++t.page_count < source->page_count);
    struct soft_block *block = translate(&t, source->offset);
    if (block && !block->variant)
        t.pages[0].watched->starts[source->offset / 64] |= 1ull << source->offset % 64;
    return block;
}

struct soft_block *soft_translate_trace(struct soft_cpu *cpu, struct soft_block *head,
                                        unsigned mode)
{
    struct translation t;
    t.cpu = cpu;
    t.cache = &cpu->soft->cache;
    t.head = head;
    t.mode = mode;
    t.page_count = 0;
    t.pages[0].id = head->key / X86_PAGE_SIZE;
    struct soft_block *trace =
        page_at(&t, 0, true) ? translate(&t, head->key % X86_PAGE_SIZE) : NULL;
    if (trace)
        trace->head = head;
    return trace;
}
