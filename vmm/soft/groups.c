/* Lists each instruction's memory accesses, and finds those that can share a lookup. */
#include "vmm/soft/translation.h"

/* A group that crosses a page falls back to plain lookups, so wider ones fail more often. */
enum { WIDEST_GROUP = 256, MOST_MEMBERS = 2 * MAX_BLOCK_INSNS };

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

struct planner {
    struct value values[X86_NO_REGISTER + 1];
    struct group groups[MOST_MEMBERS];
    unsigned first_open, group_count, shared_count, member_count;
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
    case SOFT_PUSH:
    case SOFT_PUSH_FLAGS:
        step->stack.displacement = -size;
        step->stack.write = true;
        step->stack.size = size;
        break;
    case SOFT_LEAVE: step->stack.base = X86_RBP; /* fall through */
    case SOFT_POP:
    case SOFT_RETURN: step->stack.size = size; break;
    case SOFT_COPY:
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

static bool can_join(const struct planner *planner, const struct group *group,
                     const struct access *access, int64_t place)
{
    const struct access *leader = group->leader;
    /* Asking to write for code that may not run could fail every time. Stacks are writable. */
    bool speculates = access->write && !leader->write && group->before_branch;
    return leader->base == access->base && leader->index == access->index &&
           leader->shift == access->shift &&
           segment_with_base(leader) == segment_with_base(access) &&
           group->base_version == planner->values[access->base].version &&
           group->index_version == planner->values[access->index].version &&
           place + access->size - group->low <= WIDEST_GROUP &&
           group->high - place <= WIDEST_GROUP && (!speculates || access->base == X86_RSP) &&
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

static void track_copy(struct value *values, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    const struct soft_form *form = &step->form;
    bool adds = insn->form.mnemonic == ZYDIS_MNEMONIC_ADD;
    if ((adds || insn->form.mnemonic == ZYDIS_MNEMONIC_SUB) && form->rm_use & SOFT_WHOLE &&
        insn->form.immediate_size[0]) {
        values[insn->rm].added += adds ? insn->immediate : -insn->immediate;
        return;
    }
    const uint8_t uses[] = {form->reg_use, form->rm_use, form->vvvv_use};
    const uint8_t numbers[] = {insn->reg, insn->rm, insn->vvvv};
    for (unsigned i = 0; i < sizeof uses; i++)
        if (uses[i] & SOFT_WRITES)
            values[numbers[i] & (uses[i] & SOFT_BYTE && !insn->rex ? 3 : 15)].version++;
    for (unsigned number = X86_RAX; number <= X86_RBX; number++)
        values[number].version += form->implied_writes >> number & 1;
}

static void track(struct planner *planner, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    struct value *values = planner->values;
    switch (step->action) {
    case SOFT_COPY: track_copy(values, step); break;
    case SOFT_LEA: values[insn->reg].version++; break;
    case SOFT_PUSH:
    case SOFT_PUSH_FLAGS: values[X86_RSP].added -= 8; break;
    case SOFT_POP:
        values[X86_RSP].added += 8;
        values[insn->rm].version++;
        break;
    case SOFT_BRANCH:
        for (unsigned i = 0; i < planner->group_count; i++)
            planner->groups[i].before_branch = true;
        break;
    case SOFT_NOP:
    case SOFT_CLI:
    case SOFT_STI:
    case SOFT_PAUSE:
    case SOFT_CLD: break;
    default: planner->first_open = planner->group_count, planner->shared_count = 0;
    }
}

void plan_accesses(struct translation *t)
{
    for (unsigned i = 0; i < t->count; i++)
        list_accesses(&t->steps[i]);
    if (t->code_size != 8 || t->mode & (SOFT_MODE_PLAIN | SOFT_MODE_STEP))
        return;

    struct planner planner;
    planner.first_open = planner.group_count = planner.shared_count = planner.member_count = 0;
    for (unsigned i = 0; i <= X86_NO_REGISTER; i++)
        planner.values[i] = (struct value){0};
    for (unsigned i = 0; i < t->count; i++) {
        struct step *step = &t->steps[i];
        if (!step->form.bit_index && !soft_may_lock_bus(&step->insn))
            place_access(&planner, &step->operand);
        place_access(&planner, &step->stack);
        track(&planner, step);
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
