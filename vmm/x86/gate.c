/* Far jumps and calls through gates. */
#include "vmm/x86/segment.h"
#include "vmm/x86/task.h"

enum { MAX_ARGUMENTS = 31 };

static void push_call(struct x86_cpu *cpu, unsigned cpl, unsigned size, unsigned arguments)
{
    struct x86_registers *r = &cpu->r;
    struct x86_segment ss = r->segment[X86_SS];
    struct x86_stack outer = x86_stack_open(cpu), stack = outer;
    if (cpl != x86_cpl(cpu)) {
        uint32_t values[MAX_ARGUMENTS];
        stack = x86_task_stack(cpu, cpl, 0, &ss);
        for (unsigned i = 0; i < arguments; i++)
            values[i] = x86_stack_pop(cpu, &outer, size);
        x86_stack_push(cpu, &stack, r->segment[X86_SS].selector, size);
        x86_stack_push(cpu, &stack, r->gpr[X86_RSP], size);
        while (arguments)
            x86_stack_push(cpu, &stack, values[--arguments], size);
    } else if (size == 8) {
        stack.base = 0;
        stack.pointer_size = 8;
    }
    x86_stack_check(cpu, stack, size, 2);
    x86_stack_push(cpu, &stack, r->segment[X86_CS].selector, size);
    x86_stack_push(cpu, &stack, cpu->next_rip, size);
    x86_stack_commit(cpu, &stack);
    r->segment[X86_SS] = ss;
}

static void branch_through_call_gate(struct x86_cpu *cpu, const struct x86_segment *gate, bool call)
{
    bool is_long = x86_is_long(cpu);
    unsigned size = is_long ? 8 : gate->attributes & 8 ? 4 : 2, cpl = x86_cpl(cpu);
    uint64_t low = x86_descriptor_word(cpu, gate->selector, 0);
    uint64_t high = is_long ? x86_descriptor_word(cpu, gate->selector, 1) : 0;
    uint64_t rip = x86_truncate((low & 0xffff) | (low >> 32 & 0xffff0000) | high << 32, size);
    x86_require(cpu, !(high >> 40 & 31), X86_VECTOR_GP, x86_selector_error(gate->selector));

    struct x86_segment cs = x86_segment_fetch(cpu, low >> 16, X86_VECTOR_GP);
    if (call && !x86_segment_conforms(&cs) && x86_segment_dpl(&cs) < cpl)
        cpl = x86_segment_dpl(&cs);
    x86_require(cpu,
                x86_segment_runs_at(&cs, cpl) && (!is_long || cs.attributes & X86_SEGMENT_LONG),
                X86_VECTOR_GP, x86_selector_error(cs.selector));
    x86_segment_admit_code(cpu, &cs, rip);
    if (call)
        push_call(cpu, cpl, size, is_long ? 0 : low >> 32 & MAX_ARGUMENTS);
    cs.selector = (cs.selector & ~3) | cpl;
    cpu->r.segment[X86_CS] = cs;
    cpu->next_rip = rip;
}

void x86_branch_through_gate(struct x86_cpu *cpu, const struct x86_segment *gate, bool call)
{
    /* By type: call gates, and outside long mode task gates and idle tasks. */
    uint32_t types = x86_is_long(cpu) ? 0x1000 : 0x1232, error = x86_selector_error(gate->selector);
    unsigned type = gate->attributes & X86_SEGMENT_TYPE, dpl = x86_segment_dpl(gate);
    x86_require(cpu, types >> type & 1 && dpl >= x86_cpl(cpu) && dpl >= (gate->selector & 3u),
                X86_VECTOR_GP, error);
    x86_require(cpu, gate->attributes & X86_SEGMENT_PRESENT, X86_VECTOR_NP, error);
    if ((type | 8) == X86_TYPE_CALL_GATE) {
        branch_through_call_gate(cpu, gate, call);
        return;
    }
    /* A task gate keeps its selector where a segment has its base. */
    uint16_t task = type == X86_TYPE_TASK_GATE ? (uint16_t)gate->base : gate->selector;
    cpu->next_rip = x86_task_switch(cpu, task, call ? X86_TASK_CALL : X86_TASK_JUMP, cpu->next_rip,
                                    cpu->r.rflags);
}
