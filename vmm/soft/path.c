/* Chooses the instructions. A block runs to its first branch and stays in its page. A trace takes
 * each branch the way that blocks have mostly taken it. */
#include "vmm/soft/tlb.h"
#include "vmm/soft/translation.h"

enum {
    BLOCK_STEPS = 32,
    TRACE_STEPS = 96,
    TRACE_BRANCHES = 5,
    BUSY_TRACE_BRANCHES = 16,
    MOST_DROPS = 3,     /* after this many dropped traces, new ones stay in the page */
    BLOCKS_SAMPLED = 4, /* earlier blocks that are searched for a branch's counts */
};

/* A callee is followed if its likely path is this short, and this likely out of CERTAIN. */
enum { CALLEE_STEPS = 40, DEEPEST_CALLEE = 2, CALLEE_ODDS = 600, CERTAIN = 1024 };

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

/* Only busy blocks get long traces. Those duplicate code, which costs a large program more in the
 * host's caches than it gains. */
static bool is_busy(const struct translation *t)
{
    return t->head && t->head->is_busy;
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

static bool is_on_path(const struct translation *t, const struct step *caller, int64_t place)
{
    for (unsigned i = 0; i < t->count; i++)
        if (t->steps[i].place == place && t->steps[i].caller == caller)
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
    return (block && block->trace) || is_on_path(t, NULL, place);
}

/* An instruction has one guard at most, for its own page or for the one that it crosses into. */
static bool add_step(struct translation *t, const struct step *caller, struct code_page *page,
                     int64_t place)
{
    struct step *step = &t->steps[t->count];
    bool may_cross =
        !t->count || (page->guarded && may_add_pages(t) && step[-1].action != SOFT_STI);
    if (!decode_step(t, page, place, may_cross, step))
        return false;
    struct code_page *last_page = page_at(t, step->next - 1, false);
    step->guard = last_page->guarded ? NULL : last_page;
    step->caller = caller;
    step->follows_branch = false;
    last_page->guarded = true;
    t->count++;
    return true;
}

/* How far the path had got, for when a callee turns out not to be worth following. */
struct mark {
    unsigned count, page_count, guarded_pages;
};

static struct mark mark_path(const struct translation *t)
{
    struct mark mark = {t->count, t->page_count, 0};
    for (unsigned i = 0; i < t->page_count; i++)
        mark.guarded_pages |= t->pages[i].guarded << i;
    return mark;
}

static void cut_path(struct translation *t, struct mark mark)
{
    t->count = mark.count;
    t->page_count = mark.page_count;
    for (unsigned i = 0; i < t->page_count; i++)
        t->pages[i].guarded = mark.guarded_pages >> i & 1;
}

/* The limits on following a callee any further. */
struct budget {
    unsigned last_step, depth;
    unsigned odds; /* that the guest is still on the path, out of CERTAIN */
};

static int64_t choose_successor(struct translation *t, struct step *step, struct budget *budget);

/* A library's table of imports seldom changes, so its present entry is a good guess. */
static bool guess_target(struct translation *t, struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    uint64_t base = soft_page_base(t->cpu, t->pages[0].id), target;
    if (!insn->has_memory || insn->base != X86_BASE_RIP ||
        !soft_tlb_peek(t->cpu, base + step->next + insn->displacement, t->privilege, &target))
        return false;
    step->expected = (int64_t)(target - base);
    return true;
}

/* Adds a callee's likely path, and returns whether that soon comes back. */
static bool follow_callee(struct translation *t, const struct step *call, int64_t place,
                          struct budget *budget)
{
    while (t->count < budget->last_step && budget->odds >= CALLEE_ODDS) {
        struct code_page *page = page_for_target(t, place, true);
        struct step *step = &t->steps[t->count];
        if (!page || is_on_path(t, call, place) || !add_step(t, call, page, place))
            return false;
        if (step->action == SOFT_RETURN) {
            step->action = SOFT_INLINED_RETURN;
            step->expected = call->next;
            return true;
        }
        if (step->action == SOFT_JUMP_INDIRECT) {
            struct mark mark = mark_path(t);
            struct budget left = *budget;
            if (guess_target(t, step) && follow_callee(t, call, step->expected, &left)) {
                step->action = SOFT_EXPECTED_JUMP;
                *budget = left;
            } else {
                step->action = SOFT_TAIL_CALL;
                cut_path(t, mark);
            }
            return true;
        }
        if (step->action == SOFT_STI || (is_opaque(step) && !is_call(step)))
            return false;
        place = choose_successor(t, step, budget);
    }
    return false;
}

/* The return address must be in the call's own page, as no guard checks its page. */
static bool inline_callee(struct translation *t, struct step *call, int64_t target,
                          struct budget *budget)
{
    if (!is_busy(t) || t->code_size != 8 || !uses_returns(t) || t->mode & SOFT_MODE_PLAIN ||
        budget->depth == DEEPEST_CALLEE || call->next - call->page->place >= X86_PAGE_SIZE)
        return false;
    struct mark mark = mark_path(t);
    struct budget inner = {budget->last_step, budget->depth + 1,
                           budget->depth ? budget->odds : CERTAIN};
    if (inner.last_step > t->count + CALLEE_STEPS)
        inner.last_step = t->count + CALLEE_STEPS;
    if (!follow_callee(t, call, target, &inner)) {
        cut_path(t, mark);
        return false;
    }
    call->action = SOFT_INLINED_CALL;
    budget->odds = budget->depth ? inner.odds : budget->odds * inner.odds / CERTAIN;
    return true;
}

/* Returns where the path goes on. */
static int64_t choose_successor(struct translation *t, struct step *step, struct budget *budget)
{
    /* Only a branch has a small immediate, so the sum may wrap. */
    int64_t target = (int64_t)((uint64_t)step->next + step->insn.immediate);
    if (step->action == SOFT_JUMP)
        return target;
    if (step->action == SOFT_CALL && !inline_callee(t, step, target, budget)) {
        step->exit = way_to(t, target, t->head);
        if (step->exit.page)
            page_at(t, target, false)->guarded = true;
    } else if (step->action == SOFT_BRANCH) {
        struct counts counts = t->head ? counts_of(t, step) : (struct counts){0};
        step->follows_branch = counts.fallen * 2 < counts.runs;
        step->exit = step->follows_branch ? way_to(t, step->next, counts.fallen)
                                          : way_to(t, target, counts.fallen + 1 < counts.runs);
        if (counts.fallen < counts.runs)
            budget->odds = budget->odds *
                           (step->follows_branch ? counts.runs - counts.fallen : counts.fallen) /
                           counts.runs;
    }
    return step->follows_branch ? target : step->next;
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

/* Duplicates a loop's body. The first copy does the guards and lookups, and later rounds run the
 * second, which reuses them. */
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
    if (!add_step(t, NULL, t->pages, offset))
        return false;
    if (t->mode & SOFT_MODE_STEP) {
        if (t->steps->action == SOFT_STEP)
            t->steps->action = SOFT_COPY;
        t->steps->exit = (struct way){0};
        return true;
    }
    struct budget budget = {TRACE_STEPS, 0, CERTAIN};
    unsigned most_branches = is_busy(t) ? BUSY_TRACE_BRANCHES : TRACE_BRANCHES;
    for (unsigned branches = 0;;) {
        struct step *last = &t->steps[t->count - 1];
        int64_t place = choose_successor(t, last, &budget);
        if (is_call(last) ? !uses_returns(t) : is_opaque(last))
            return true;
        branches += last->action == SOFT_BRANCH;
        struct code_page *page = page_for_target(t, place, true);
        if (page && branches < most_branches && !should_stop(t, page, place) &&
            add_step(t, NULL, page, place))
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
