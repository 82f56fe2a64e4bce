/* Chooses the instructions. A block runs to its first branch and stays in its page. A trace takes
 * each branch the way that blocks have mostly taken it. */
#include "vmm/soft/translation.h"

enum {
    BLOCK_STEPS = 32,
    TRACE_STEPS = 96,
    TRACE_BRANCHES = 16,
    MOST_DROPS = 3,     /* after which a block's traces stay in its page */
    BLOCKS_SAMPLED = 4, /* that start before a branch, and may end with it */
};

struct counts {
    unsigned runs, fallen;
};

static bool starts_block(const struct code_page *page, unsigned offset)
{
    return page->watched->starts[offset / 64] >> offset % 64 & 1;
}

static const struct soft_block *block_at(struct translation *t, const struct code_page *page,
                                         unsigned offset)
{
    return starts_block(page, offset)
               ? soft_cache_find(t->cache, page->id * X86_PAGE_SIZE + offset, 0)
               : NULL;
}

static struct counts counts_of(struct translation *t, const struct step *branch)
{
    struct counts counts = {0};
    unsigned last = branch->place - branch->page->place, sampled = 0;
    for (unsigned back = 0;
         back <= last && back < BLOCK_STEPS * X86_MAX_INSN_LENGTH && sampled < BLOCKS_SAMPLED;
         back++) {
        const struct soft_block *block = block_at(t, branch->page, last - back);
        sampled += block != NULL;
        if (!block || block->last_offset != last)
            continue;
        const struct soft_heat *heat = &t->cpu->heat[block->number];
        bool was_hot = block->trace || block == t->head;
        counts.runs += was_hot ? UINT8_MAX : heat->entered;
        counts.fallen += was_hot ? block->fallen : heat->fallen;
    }
    return counts;
}

static bool may_add_pages(const struct translation *t)
{
    return t->head && t->code_size == 8 && t->head->traces_dropped < MOST_DROPS;
}

/* Outside 64-bit mode RIP wraps, so only the first page is reached directly. */
static struct code_page *page_for_target(struct translation *t, int64_t target, bool may_add)
{
    struct code_page *page = page_at(t, target, may_add && may_add_pages(t));
    return page == t->pages || t->code_size == 8 ? page : NULL;
}

static struct way way_to(struct translation *t, int64_t target, bool likely)
{
    const struct code_page *page = page_for_target(t, target, likely);
    if (page && !page->guarded && !likely)
        page = NULL;
    return (struct way){target, page, page && !page->guarded, likely, 0};
}

/* Returns where the path goes on. */
static int64_t choose_successor(struct translation *t, struct step *step)
{
    int64_t target = step->next + step->insn.immediate;
    step->follows_branch = false;
    if (step->action == SOFT_JUMP)
        return target;
    if (step->action == SOFT_CALL) {
        step->exit = way_to(t, target, t->head);
        if (step->exit.page)
            page_at(t, target, false)->guarded = true;
    } else if (step->action == SOFT_BRANCH) {
        struct counts counts = t->head ? counts_of(t, step) : (struct counts){0};
        step->follows_branch = counts.fallen * 2 < counts.runs;
        step->exit = step->follows_branch ? way_to(t, step->next, counts.fallen)
                                          : way_to(t, target, counts.fallen + 1 < counts.runs);
    }
    return step->follows_branch ? target : step->next;
}

static bool is_on_path(const struct translation *t, int64_t place)
{
    for (unsigned i = 0; i < t->count; i++)
        if (t->steps[i].place == place)
            return true;
    return false;
}

static bool should_stop(struct translation *t, const struct code_page *page, int64_t place)
{
    const struct step *last = &t->steps[t->count - 1];
    unsigned offset = place - page->place;
    if (t->count == (t->head ? TRACE_STEPS : BLOCK_STEPS))
        return true;
    if (last->action == SOFT_STI)
        return page != last->page;
    if (!t->head)
        return page != t->pages || last->action == SOFT_BRANCH || last->action == SOFT_JUMP ||
               starts_block(page, offset);
    const struct soft_block *block = block_at(t, page, offset);
    return (block && block->trace) || is_on_path(t, place);
}

/* An instruction has one guard at most, for its own page or for the one that it crosses into. */
static bool add_step(struct translation *t, struct code_page *page, int64_t place)
{
    struct step *step = &t->steps[t->count];
    bool may_cross =
        !t->count || (page->guarded && may_add_pages(t) && step[-1].action != SOFT_STI);
    if (!decode_step(t, page, place, may_cross, step))
        return false;
    struct code_page *last_page = page_at(t, step->next - 1, false);
    step->guard = last_page->guarded ? NULL : last_page;
    last_page->guarded = true;
    t->count++;
    return true;
}

static bool is_worth_peeling(const struct translation *t)
{
    unsigned written = 0;
    for (const struct step *step = t->steps; step < t->steps + t->count; step++) {
        if (ends_groups(step))
            return false;
        written |= registers_written(step);
    }
    for (const struct step *step = t->steps; step < t->steps + t->count; step++)
        if (step->guard || (step->action == SOFT_COPY && step->insn.has_memory &&
                            !(written & (1 << step->insn.base | 1 << step->insn.index))))
            return true;
    return false;
}

/* The first round of a loop does the guards and lookups that the others can keep. */
static void peel_loop(struct translation *t)
{
    t->loop_start = t->count;
    for (unsigned i = 0; i < t->loop_start; i++) {
        struct step *step = &t->steps[t->count++];
        *step = t->steps[i];
        step->guard = NULL;
        if (step->action == SOFT_BRANCH)
            step->exit = way_to(t, step->exit.target, step->exit.likely);
    }
}

bool find_path(struct translation *t, unsigned offset)
{
    t->count = t->loop_start = 0;
    t->runs_on = t->loops = false;
    if (!add_step(t, t->pages, offset))
        return false;
    if (t->mode & SOFT_MODE_STEP) {
        if (t->steps->action == SOFT_STEP)
            t->steps->action = SOFT_COPY;
        t->steps->exit = (struct way){0};
        return true;
    }
    for (unsigned branches = 0;;) {
        struct step *last = &t->steps[t->count - 1];
        int64_t place = choose_successor(t, last);
        if (is_call(last) ? !uses_returns(t) : is_opaque(last))
            return true;
        branches += last->action == SOFT_BRANCH;
        struct code_page *page = page_for_target(t, place, true);
        if (page && branches < TRACE_BRANCHES && !should_stop(t, page, place) &&
            add_step(t, page, place))
            continue;
        /* No poll or guard may come between STI and the next instruction. */
        if (last->action == SOFT_STI) {
            last->action = SOFT_EMULATE;
            return true;
        }
        t->runs_on = true;
        t->end = way_to(t, place, t->head);
        t->loops = t->head && place == offset && !(t->mode & SOFT_MODE_PLAIN);
        if (t->loops && t->code_size == 8 && t->count <= MAX_STEPS / 2 && is_worth_peeling(t))
            peel_loop(t);
        return true;
    }
}
