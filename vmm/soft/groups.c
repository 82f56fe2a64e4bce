/* Lists each instruction's memory accesses, and finds those that can share a lookup. */
#include "vmm/soft/translation.h"

/* A group that crosses a page falls back to plain lookups, so wider ones fail more often. */
enum { WIDEST_GROUP = 112, WIDEST_VECTOR_GROUP = 256, MOST_MEMBERS = 2 * MAX_STEPS };

/* A register holds some unknown value, which `version` names, plus a known amount. */
struct value {
    unsigned version;
    int64_t added;
};

struct group {
    struct access *leader;
    unsigned base_version, index_version;
    int64_t low, high;
    bool before_branch; /* later members may never run */
    unsigned members;
};

/* The versions of what never changes. */
enum { NO_VERSION, RIP_VERSION, FIRST_VERSION };

struct planner {
    struct value values[X86_NO_REGISTER + 1];
    struct group groups[MOST_MEMBERS];
    unsigned versions, first_open, group_count, shared_count, member_count;
    struct member {
        struct access *access;
        struct group *group;
        int64_t place;
    } members[MOST_MEMBERS];
};

static void list_accesses(struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    bool copied = step->action == SOFT_COPY;
    int size = insn->code_size;
    step->operand = (struct access){.displacement = insn->displacement +
                                                    (insn->base == X86_BASE_RIP ? step->next : 0),
                                    .base = insn->base,
                                    .index = insn->index,
                                    .shift = insn->shift,
                                    .segment = insn->segment,
                                    .address_size = insn->address_size,
                                    .group = NO_GROUP,
                                    .write = copied && step->form.writes_memory,
                                    .leads = true};
    step->stack = (struct access){.base = X86_RSP,
                                  .index = X86_NO_REGISTER,
                                  .segment = X86_SS,
                                  .address_size = size,
                                  .group = NO_GROUP,
                                  .leads = true};
    switch (step->action) {
    case SOFT_CALL:
    case SOFT_CALL_INDIRECT:
    case SOFT_INLINED_CALL:
    case SOFT_PUSH:
    case SOFT_PUSH_FLAGS:
        step->stack.displacement = -size;
        step->stack.write = true;
        step->stack.size = size;
        break;
    case SOFT_LEAVE: step->stack.base = X86_RBP; /* fall through */
    case SOFT_POP:
    case SOFT_INLINED_RETURN:
    case SOFT_RETURN: step->stack.size = size; break;
    case SOFT_COPY:
    case SOFT_EXPECTED_JUMP:
    case SOFT_TAIL_CALL:
    case SOFT_JUMP_INDIRECT: break;
    default: return;
    }
    if (insn->has_memory)
        step->operand.size = insn->form.memory_size;
}

static unsigned segment_with_base(const struct access *access)
{
    return access->segment >= X86_FS ? access->segment : X86_DS;
}

/* A RIP-relative access has a known offset in its page, so its group may span the whole page. */
static bool is_near(const struct group *group, const struct access *access, int64_t place)
{
    int64_t low = place < group->low ? place : group->low;
    int64_t high = place + access->size > group->high ? place + access->size : group->high;
    if (group->base_version == RIP_VERSION && group->index_version == NO_VERSION &&
        access->segment < X86_FS)
        return (uint64_t)(low ^ (high - 1)) < X86_PAGE_SIZE;
    return high - low <= (access->size >= 16 ? WIDEST_VECTOR_GROUP : WIDEST_GROUP);
}

static bool can_join(const struct planner *planner, const struct group *group,
                     const struct access *access, int64_t place)
{
    const struct access *leader = group->leader;
    /* Asking to write for code that may not run could fail every time. Stacks are writable. */
    bool speculates = access->write && !leader->write && group->before_branch;
    return group->base_version == planner->values[access->base].version &&
           group->index_version == planner->values[access->index].version &&
           leader->shift == access->shift &&
           segment_with_base(leader) == segment_with_base(access) &&
           is_near(group, access, place) && (!speculates || access->base == X86_RSP) &&
           (group->members > 1 || planner->shared_count < SOFT_GROUPS);
}

static void place_access(struct planner *planner, struct access *access)
{
    if (!access->size || access->address_size != 8 ||
        access->displacement != (int32_t)access->displacement)
        return;
    const struct value *base = &planner->values[access->base];
    const struct value *index = &planner->values[access->index];
    int64_t place = access->displacement + base->added + index->added * (1 << access->shift);
    struct group *group = planner->groups + planner->first_open;
    struct group *end = planner->groups + planner->group_count;
    while (group < end && !can_join(planner, group, access, place))
        group++;
    if (group == end) {
        *group = (struct group){access, base->version, index->version, place, place, false, 0};
        planner->group_count++;
    } else if (group->members == 1) {
        group->leader->group = planner->shared_count++;
    }
    group->members++;
    group->leader->write |= access->write;
    if (place < group->low)
        group->low = place;
    if (place + access->size > group->high)
        group->high = place + access->size;
    planner->members[planner->member_count++] = (struct member){access, group, place};
}

static void forget_values(struct planner *planner, unsigned registers)
{
    for (; registers; registers &= registers - 1)
        planner->values[__builtin_ctz(registers)] = (struct value){planner->versions++, 0};
}

static void copy_value(struct planner *planner, unsigned to, unsigned from, int64_t added)
{
    planner->values[to] = planner->values[from];
    planner->values[to].added += added;
}

static void track_copy(struct planner *planner, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    const struct soft_form *form = &step->form;
    ZydisMnemonic mnemonic = insn->form.mnemonic;
    bool whole = form->rm_use & SOFT_WHOLE, by_constant = insn->form.immediate_size[0];
    if (whole && by_constant && mnemonic == ZYDIS_MNEMONIC_ADD)
        copy_value(planner, insn->rm, insn->rm, insn->immediate);
    else if (whole && by_constant && mnemonic == ZYDIS_MNEMONIC_SUB)
        copy_value(planner, insn->rm, insn->rm, -insn->immediate);
    else if (whole && form->reg_use & SOFT_WRITES && mnemonic == ZYDIS_MNEMONIC_MOV)
        copy_value(planner, insn->reg, insn->rm, 0);
    else if (whole && form->reg_use && mnemonic == ZYDIS_MNEMONIC_MOV)
        copy_value(planner, insn->rm, insn->reg, 0);
    else
        forget_values(planner, registers_written(step));
}

bool ends_groups(const struct step *step)
{
    return is_opaque(step) || step->action == SOFT_CALL || step->action == SOFT_SWAPGS ||
           step->action == SOFT_RDTSC || step->action == SOFT_STRING;
}

static void track(struct planner *planner, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    switch (step->action) {
    case SOFT_COPY: track_copy(planner, step); break;
    case SOFT_LEA:
        if (insn->index == X86_NO_REGISTER && insn->address_size == 8 &&
            insn->form.operand_size == 8)
            copy_value(planner, insn->reg, insn->base, step->operand.displacement);
        else
            forget_values(planner, 1 << insn->reg);
        break;
    case SOFT_INLINED_CALL:
    case SOFT_PUSH:
    case SOFT_PUSH_FLAGS: copy_value(planner, X86_RSP, X86_RSP, -8); break;
    case SOFT_INLINED_RETURN:
        copy_value(planner, X86_RSP, X86_RSP, 8 + (uint16_t)insn->immediate);
        break;
    case SOFT_POP:
        copy_value(planner, X86_RSP, X86_RSP, 8);
        forget_values(planner, 1 << insn->rm);
        break;
    case SOFT_LEAVE:
        copy_value(planner, X86_RSP, X86_RBP, 8);
        forget_values(planner, 1 << X86_RBP);
        break;
    case SOFT_BRANCH:
        for (unsigned i = planner->first_open; i < planner->group_count; i++)
            planner->groups[i].before_branch = true;
        break;
    default: break;
    }
    if (ends_groups(step)) {
        planner->first_open = planner->group_count;
        planner->shared_count = 0;
        forget_values(planner, UINT16_MAX);
    }
}

void plan_accesses(struct translation *t)
{
    for (unsigned i = 0; i < t->count; i++)
        list_accesses(&t->steps[i]);
    if (!t->head || t->code_size != 8 || t->mode & SOFT_MODE_PLAIN)
        return;

    struct planner planner;
    planner.first_open = planner.group_count = planner.shared_count = planner.member_count = 0;
    planner.versions = FIRST_VERSION;
    planner.values[X86_NO_REGISTER] = (struct value){NO_VERSION, 0};
    planner.values[X86_BASE_RIP] = (struct value){RIP_VERSION, 0};
    forget_values(&planner, UINT16_MAX);
    unsigned written = 0;
    for (unsigned i = 0; i < t->count; i++) {
        struct step *step = &t->steps[i];
        /* Later rounds of a loop share the first one's lookups through what it never changes. */
        if (i == t->loop_start)
            forget_values(&planner, written);
        if (!step->form.bit_index && !soft_may_lock_bus(&step->insn))
            place_access(&planner, &step->operand);
        place_access(&planner, &step->stack);
        track(&planner, step);
        written |= registers_written(step);
    }
    for (unsigned i = 0; i < planner.member_count; i++) {
        const struct member *member = &planner.members[i];
        struct access *access = member->access;
        access->group = member->group->leader->group;
        access->leads = access == member->group->leader;
        access->is_last = --member->group->members == 0;
        access->position = member->place - member->group->low;
        if (access->leads)
            access->size = member->group->high - member->group->low;
    }
}
