/* Transfers that load CS: far branches and returns, IRET, and the fast system calls. */
#include "vmm/x86/emulate.h"
#include "vmm/x86/segment.h"
#include "vmm/x86/task.h"

enum { X86_R11 = 11 };

static void admit_branch_target(struct x86_cpu *cpu, struct x86_segment *cs, uint64_t rip)
{
    unsigned cpl = x86_cpl(cpu);
    x86_require(cpu,
                x86_segment_runs_at(cs, cpl) &&
                    (x86_segment_conforms(cs) || (cs->selector & 3u) <= cpl),
                X86_VECTOR_GP, x86_selector_error(cs->selector));
    x86_segment_admit_code(cpu, cs, rip);
    cs->selector = (cs->selector & ~3) | cpl;
}

void x86_far_branch(struct x86_cpu *cpu, const struct x86_insn *insn, bool call)
{
    unsigned size = insn->form.operand_size;
    uint64_t rip = x86_truncate(insn->immediate, size);
    uint16_t selector = insn->second_immediate;
    if (insn->has_memory) {
        uint64_t at = x86_operand_offset(cpu, insn);
        rip = x86_load(cpu, insn->segment, at, size);
        selector = x86_load(cpu, insn->segment, at + size, 2);
    }
    struct x86_segment cs = cpu->r.segment[X86_CS];
    if (x86_is_protected(cpu)) {
        cs = x86_segment_fetch(cpu, selector, X86_VECTOR_GP);
        if (!(cs.attributes & X86_SEGMENT_CODE_OR_DATA)) {
            x86_branch_through_gate(cpu, &cs, call);
            return;
        }
        admit_branch_target(cpu, &cs, rip);
    }
    if (call) {
        struct x86_stack stack = x86_stack_open(cpu);
        x86_stack_check(cpu, stack, size, 2);
        x86_stack_push(cpu, &stack, cpu->r.segment[X86_CS].selector, size);
        x86_stack_push(cpu, &stack, cpu->next_rip, size);
        x86_stack_commit(cpu, &stack);
    }
    cpu->r.segment[X86_CS] = cs;
    if (!x86_is_protected(cpu))
        x86_segment_load_real(cpu, X86_CS, selector);
    cpu->next_rip = rip;
}

static void drop_privileged_segments(struct x86_cpu *cpu)
{
    for (unsigned i = 0; i < X86_DATA_SEGMENTS; i++) {
        struct x86_segment *segment = &cpu->r.segment[x86_data_segment(i)];
        if (segment->attributes & X86_SEGMENT_PRESENT && !x86_segment_conforms(segment) &&
            x86_segment_dpl(segment) < x86_cpl(cpu))
            *segment = (struct x86_segment){.base = segment->base};
    }
}

struct far_return {
    uint64_t rip;
    uint16_t selector;
    unsigned size;
    unsigned arguments;    /* bytes to release on both stacks */
    const uint64_t *flags; /* IRET's */
};

static void return_to(struct x86_cpu *cpu, struct x86_stack *stack, const struct far_return *to)
{
    unsigned cpl = to->selector & 3;
    struct x86_segment cs = cpu->r.segment[X86_CS], ss = cpu->r.segment[X86_SS];
    bool outward = x86_is_protected(cpu) && cpl > x86_cpl(cpu);
    x86_stack_move(stack, to->arguments);
    if (x86_is_protected(cpu)) {
        cs = x86_segment_fetch(cpu, to->selector, X86_VECTOR_GP);
        x86_require(cpu, cpl >= x86_cpl(cpu) && x86_segment_runs_at(&cs, cpl), X86_VECTOR_GP,
                    x86_selector_error(to->selector));
        x86_segment_admit_code(cpu, &cs, to->rip);
    }
    if (outward || (to->flags && x86_code_size(cpu) == 8)) {
        bool to_64 = x86_is_long(cpu) && cs.attributes & X86_SEGMENT_LONG;
        uint64_t pointer = x86_stack_pop(cpu, stack, to->size);
        ss = x86_segment_fetch_stack(cpu, x86_stack_pop(cpu, stack, to->size), cpl, to_64,
                                     X86_VECTOR_GP);
        stack->pointer = pointer + to->arguments;
        stack->pointer_size = to_64 ? 8 : ss.attributes & X86_SEGMENT_BIG ? 4 : 2;
    }

    if (to->flags) {
        x86_load_flags(cpu, *to->flags, to->size);
        x86_set_flag(cpu, X86_RF, *to->flags & X86_RF);
    }
    x86_stack_commit(cpu, stack);
    cpu->r.segment[X86_CS] = cs;
    cpu->r.segment[X86_SS] = ss;
    cpu->next_rip = to->rip;
    if (!x86_is_protected(cpu))
        x86_segment_load_real(cpu, X86_CS, to->selector);
    if (outward)
        drop_privileged_segments(cpu);
}

static void return_to_vm86(struct x86_cpu *cpu, struct x86_stack *stack,
                           const struct far_return *to)
{
    uint16_t selectors[X86_SEGMENTS] = {[X86_CS] = to->selector};
    uint32_t pointer = x86_stack_pop(cpu, stack, 4);
    selectors[X86_SS] = x86_stack_pop(cpu, stack, 4);
    for (unsigned i = 0; i < X86_DATA_SEGMENTS; i++)
        selectors[x86_data_segment(i)] = x86_stack_pop(cpu, stack, 4);
    x86_load_flags(cpu, *to->flags, 4);
    cpu->r.rflags |= *to->flags & (X86_VM | X86_RF);
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        cpu->r.segment[name] = x86_segment_vm86(selectors[name]);
    cpu->r.gpr[X86_RSP] = pointer;
    cpu->next_rip = (uint16_t)to->rip;
}

void x86_far_return(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    struct x86_stack stack = x86_stack_open(cpu);
    struct far_return to = {.size = insn->form.operand_size,
                            .arguments = (uint16_t)insn->immediate};
    to.rip = x86_stack_pop(cpu, &stack, to.size);
    to.selector = x86_stack_pop(cpu, &stack, to.size);
    return_to(cpu, &stack, &to);
}

void x86_interrupt_return(struct x86_cpu *cpu, unsigned size)
{
    cpu->nmi_masked = false;
    if (x86_is_protected(cpu) && cpu->r.rflags & X86_NT) {
        x86_task_return(cpu);
        return;
    }
    x86_require_vm86_privilege(cpu);
    struct x86_stack stack = x86_stack_open(cpu);
    struct far_return to = {.size = size};
    to.rip = x86_stack_pop(cpu, &stack, size);
    to.selector = x86_stack_pop(cpu, &stack, size);
    uint64_t flags = x86_stack_pop(cpu, &stack, size);
    to.flags = &flags;
    if (flags & X86_VM && x86_is_protected(cpu) && !x86_is_long(cpu) && x86_cpl(cpu) == 0)
        return_to_vm86(cpu, &stack, &to);
    else
        return_to(cpu, &stack, &to);
}

static void load_flat(struct x86_cpu *cpu, unsigned cs, unsigned ss, unsigned cpl, bool is_64)
{
    unsigned common = X86_SEGMENT_GRANULAR | X86_SEGMENT_PRESENT | cpl << X86_SEGMENT_DPL_SHIFT |
                      X86_SEGMENT_CODE_OR_DATA | X86_TYPE_WRITABLE | X86_TYPE_ACCESSED;
    cpu->r.segment[X86_CS] = (struct x86_segment){
        .limit = UINT32_MAX,
        .selector = (cs & ~3) | cpl,
        .attributes = common | X86_TYPE_CODE | (is_64 ? X86_SEGMENT_LONG : X86_SEGMENT_BIG)};
    cpu->r.segment[X86_SS] = (struct x86_segment){
        .limit = UINT32_MAX, .selector = ss | cpl, .attributes = common | X86_SEGMENT_BIG};
}

/* Unlike other instructions, these two trap by the flag that they leave behind. */
static void step_by_new_flags(struct x86_cpu *cpu)
{
    cpu->pending_debug = cpu->r.rflags & X86_TF ? X86_DR6_STEP : 0;
}

void x86_syscall(struct x86_cpu *cpu)
{
    struct x86_registers *r = &cpu->r;
    unsigned selector = r->msr.star >> 32 & 0xffff;
    x86_require(cpu, r->efer & X86_EFER_SCE, X86_VECTOR_UD, 0);
    r->gpr[X86_RCX] = cpu->next_rip;
    if (x86_is_long(cpu)) {
        r->gpr[X86_R11] = r->rflags;
        r->rflags = (r->rflags & ~r->msr.syscall_mask) | X86_FLAGS_ALWAYS_SET;
        cpu->next_rip = x86_code_size(cpu) == 8 ? r->msr.lstar : r->msr.cstar;
    } else {
        x86_set_flag(cpu, X86_IF | X86_VM, false);
        cpu->next_rip = (uint32_t)r->msr.star;
    }
    load_flat(cpu, selector, selector + 8, 0, x86_is_long(cpu));
    step_by_new_flags(cpu);
}

void x86_sysret(struct x86_cpu *cpu, bool to_64)
{
    struct x86_registers *r = &cpu->r;
    unsigned selector = r->msr.star >> 48;
    x86_require(cpu, r->efer & X86_EFER_SCE, X86_VECTOR_UD, 0);
    x86_require(cpu, x86_is_protected(cpu) && x86_cpl(cpu) == 0, X86_VECTOR_GP, 0);
    cpu->next_rip = x86_truncate(r->gpr[X86_RCX], to_64 ? 8 : 4);
    x86_require(cpu, x86_is_canonical(cpu->next_rip), X86_VECTOR_GP, 0);
    x86_load_flags(cpu, x86_is_long(cpu) ? r->gpr[X86_R11] : r->rflags | X86_IF, 8);
    load_flat(cpu, to_64 ? selector + 16 : selector, selector + 8, 3, to_64);
    step_by_new_flags(cpu);
}

static unsigned sysenter_selector(struct x86_cpu *cpu)
{
    unsigned selector = cpu->r.msr.sysenter_cs & 0xfffc;
    x86_require(cpu, cpu->r.cr0 & X86_CR0_PE && selector, X86_VECTOR_GP, 0);
    return selector;
}

void x86_sysenter(struct x86_cpu *cpu)
{
    unsigned selector = sysenter_selector(cpu), size = x86_is_long(cpu) ? 8 : 4;
    x86_set_flag(cpu, X86_IF | X86_VM, false);
    cpu->r.gpr[X86_RSP] = x86_truncate(cpu->r.msr.sysenter_esp, size);
    cpu->next_rip = x86_truncate(cpu->r.msr.sysenter_eip, size);
    load_flat(cpu, selector, selector + 8, 0, size == 8);
}

void x86_sysexit(struct x86_cpu *cpu, bool to_64)
{
    unsigned selector = sysenter_selector(cpu) + (to_64 ? 32 : 16), size = to_64 ? 8 : 4;
    uint64_t rip = x86_truncate(cpu->r.gpr[X86_RDX], size);
    uint64_t rsp = x86_truncate(cpu->r.gpr[X86_RCX], size);
    x86_require_kernel(cpu);
    x86_require(cpu, x86_is_canonical(rip) && x86_is_canonical(rsp), X86_VECTOR_GP, 0);
    cpu->r.gpr[X86_RSP] = rsp;
    cpu->next_rip = rip;
    load_flat(cpu, selector, selector + 8, 3, to_64);
}
