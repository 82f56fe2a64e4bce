/* Pushes, pops and stack frames. */
#include "vmm/x86/emulate.h"
#include "vmm/x86/segment.h"

void x86_load_flags(struct x86_cpu *cpu, uint64_t value, unsigned size)
{
    uint64_t changing = X86_ARITHMETIC_FLAGS | X86_TF | X86_DF | X86_NT | X86_AC | X86_ID;
    if (x86_cpl(cpu) == 0)
        changing |= X86_IOPL;
    if (x86_has_io_privilege(cpu))
        changing |= X86_IF;
    changing = x86_truncate(changing, size);
    cpu->r.rflags = (cpu->r.rflags & ~changing) | (value & changing);
}

static uint64_t pop(struct x86_cpu *cpu, unsigned size)
{
    struct x86_stack stack = x86_stack_open(cpu);
    uint64_t value = x86_stack_pop(cpu, &stack, size);
    x86_stack_commit(cpu, &stack);
    return value;
}

static void pop_to_memory(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = insn->form.operand_size;
    struct x86_stack stack = x86_stack_open(cpu);
    uint64_t value = x86_stack_pop(cpu, &stack, size), at = x86_operand_offset(cpu, insn);
    if (insn->base == X86_RSP) /* the address counts from after the pop */
        at = x86_truncate(at + size, insn->address_size);
    x86_store(cpu, insn->segment, at, value, size);
    x86_stack_commit(cpu, &stack);
}

static void push_or_pop_segment(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    enum x86_segment_name name = insn->opcode >> 3 & 7;
    if (!(insn->opcode & 1)) {
        x86_push(cpu, cpu->r.segment[name].selector, insn->form.operand_size);
        return;
    }
    struct x86_stack stack = x86_stack_open(cpu);
    x86_segment_load(cpu, name, x86_stack_pop(cpu, &stack, insn->form.operand_size));
    x86_stack_commit(cpu, &stack);
    cpu->interrupt_shadow = cpu->stack_shadow = name == X86_SS;
}

static void push_all(struct x86_cpu *cpu, unsigned size)
{
    struct x86_stack stack = x86_stack_open(cpu);
    for (unsigned i = 0; i < 8; i++)
        x86_stack_push(cpu, &stack, cpu->r.gpr[i], size);
    x86_stack_commit(cpu, &stack);
}

static void pop_all(struct x86_cpu *cpu, unsigned size)
{
    uint64_t values[8];
    struct x86_stack stack = x86_stack_open(cpu);
    for (unsigned i = 8; i--;)
        values[i] = x86_stack_pop(cpu, &stack, size);
    for (unsigned i = 0; i < 8; i++)
        if (i != X86_RSP)
            x86_set_gpr(cpu, i, values[i], size);
    x86_stack_commit(cpu, &stack);
}

static void enter(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = insn->form.operand_size, level = insn->second_immediate & 31;
    struct x86_stack stack = x86_stack_open(cpu), outer = stack;
    x86_stack_push(cpu, &stack, cpu->r.gpr[X86_RBP], size);
    uint64_t frame = cpu->r.gpr[X86_RSP] - size;
    for (unsigned i = 1; i < level; i++) {
        outer.pointer = cpu->r.gpr[X86_RBP];
        x86_stack_move(&outer, -(int64_t)i * size);
        x86_stack_push(cpu, &stack, x86_stack_pop(cpu, &outer, size), size);
    }
    if (level)
        x86_stack_push(cpu, &stack, frame, size);
    x86_stack_move(&stack, -(uint16_t)insn->immediate);
    /* The new top must be writable. Intel's CPUs try a whole operand there. */
    struct x86_range top;
    x86_range_open(cpu, &top, x86_linear(cpu, X86_SS, stack.pointer),
                   x86_model_is_amd(cpu->model) ? 1 : size, true, stack.privilege);
    x86_set_gpr(cpu, X86_RBP, frame, size);
    x86_stack_commit(cpu, &stack);
}

static void leave(struct x86_cpu *cpu, unsigned size)
{
    struct x86_stack stack = x86_stack_open(cpu);
    stack.pointer = x86_truncate(cpu->r.gpr[X86_RBP], stack.pointer_size);
    x86_set_gpr(cpu, X86_RBP, x86_stack_pop(cpu, &stack, size), size);
    x86_stack_commit(cpu, &stack);
}

bool x86_emulate_stack(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = insn->form.operand_size;
    switch (x86_opcode(insn)) {
    case 0x06 ... 0x07:
    case 0x0e:
    case 0x16 ... 0x17:
    case 0x1e ... 0x1f:
    case 0x1a0 ... 0x1a1:
    case 0x1a8 ... 0x1a9: push_or_pop_segment(cpu, insn); break;
    case 0x50 ... 0x57:
    case 0xff: x86_push(cpu, x86_read_rm(cpu, insn, size), size); break;
    case 0x58 ... 0x5f:
    case 0x8f:
        if (insn->has_memory)
            pop_to_memory(cpu, insn);
        else
            x86_set_gpr(cpu, insn->rm, pop(cpu, size), size);
        break;
    case 0x60: push_all(cpu, size); break;
    case 0x61: pop_all(cpu, size); break;
    case 0x68:
    case 0x6a: x86_push(cpu, insn->immediate, size); break;
    case 0x9c:
        x86_require_vm86_privilege(cpu);
        x86_push(cpu, cpu->r.rflags & ~(uint64_t)X86_VM, size);
        break;
    case 0x9d:
        x86_require_vm86_privilege(cpu);
        x86_load_flags(cpu, pop(cpu, size), size);
        break;
    case 0xc8: enter(cpu, insn); break;
    case 0xc9: leave(cpu, size); break;
    default: return false;
    }
    return true;
}
