#include "vmm/x86/access.h"

#include "vmm/x86/debug.h"

void x86_range_open(struct x86_cpu *cpu, struct x86_range *range, uint64_t linear, unsigned size,
                    bool write, enum x86_privilege privilege)
{
    unsigned room = X86_PAGE_SIZE - (linear & X86_PAGE_OFFSET);
    range->size = size;
    range->first_size = size < room ? size : room;
    range->part[0] = cpu->ops->map(cpu, linear, write, privilege);
    if (size > room) {
        uint64_t second = x86_is_long(cpu) ? linear + room : (uint32_t)(linear + room);
        range->part[1] = cpu->ops->map(cpu, second, write, privilege);
    }
    if (x86_debug_armed(cpu))
        cpu->pending_debug |= x86_debug_data_hits(cpu, linear, size, write);
}

static void read_span(struct x86_cpu *cpu, struct x86_span span, void *data, unsigned size)
{
    if (span.host)
        x86_copy(data, span.host, size);
    else
        cpu->ops->read_physical(cpu, span.physical, data, size);
}

static void write_span(struct x86_cpu *cpu, struct x86_span span, const void *data, unsigned size)
{
    if (span.host)
        x86_copy(span.host, data, size);
    else
        cpu->ops->write_physical(cpu, span.physical, data, size);
}

void x86_range_read(struct x86_cpu *cpu, const struct x86_range *range, void *data)
{
    unsigned first = range->first_size;
    read_span(cpu, range->part[0], data, first);
    if (range->size > first)
        read_span(cpu, range->part[1], (uint8_t *)data + first, range->size - first);
}

void x86_range_write(struct x86_cpu *cpu, const struct x86_range *range, const void *data)
{
    unsigned first = range->first_size;
    write_span(cpu, range->part[0], data, first);
    if (range->size > first)
        write_span(cpu, range->part[1], (const uint8_t *)data + first, range->size - first);
}

void x86_read(struct x86_cpu *cpu, uint64_t linear, void *data, unsigned size,
              enum x86_privilege privilege)
{
    struct x86_range range;
    x86_range_open(cpu, &range, linear, size, false, privilege);
    x86_range_read(cpu, &range, data);
}

void x86_write(struct x86_cpu *cpu, uint64_t linear, const void *data, unsigned size,
               enum x86_privilege privilege)
{
    struct x86_range range;
    x86_range_open(cpu, &range, linear, size, true, privilege);
    x86_range_write(cpu, &range, data);
}

uint64_t x86_linear(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset)
{
    uint64_t base = cpu->r.segment[segment].base;
    if (x86_code_size(cpu) != 8)
        return (uint32_t)(base + offset);
    uint64_t linear = segment >= X86_FS ? base + offset : offset;
    x86_require(cpu, x86_is_canonical(linear), segment == X86_SS ? X86_VECTOR_SS : X86_VECTOR_GP,
                0);
    return linear;
}

uint64_t x86_load(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset,
                  unsigned size)
{
    uint64_t value = 0;
    x86_read(cpu, x86_linear(cpu, segment, offset), &value, size, x86_privilege(cpu));
    return value;
}

void x86_store(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset, uint64_t value,
               unsigned size)
{
    x86_write(cpu, x86_linear(cpu, segment, offset), &value, size, x86_privilege(cpu));
}

uint64_t x86_operand_offset(const struct x86_cpu *cpu, const struct x86_insn *insn)
{
    uint64_t offset = insn->displacement;
    if (insn->base == X86_BASE_RIP)
        offset += cpu->r.rip + insn->length;
    else if (insn->base != X86_NO_REGISTER)
        offset += cpu->r.gpr[insn->base];
    if (insn->index != X86_NO_REGISTER)
        offset += cpu->r.gpr[insn->index] << insn->shift;
    return x86_truncate(offset, insn->address_size);
}

uint64_t x86_read_rm(struct x86_cpu *cpu, const struct x86_insn *insn, unsigned size)
{
    if (insn->has_memory)
        return x86_load(cpu, insn->segment, x86_operand_offset(cpu, insn), size);
    return x86_truncate(cpu->r.gpr[insn->rm], size);
}

void x86_write_rm(struct x86_cpu *cpu, const struct x86_insn *insn, uint64_t value, unsigned size)
{
    if (insn->has_memory)
        x86_store(cpu, insn->segment, x86_operand_offset(cpu, insn), value, size);
    else
        x86_set_gpr(cpu, insn->rm, value, size);
}

struct x86_stack x86_stack_open(const struct x86_cpu *cpu)
{
    const struct x86_segment *ss = &cpu->r.segment[X86_SS];
    unsigned size = x86_code_size(cpu) == 8 ? 8 : ss->attributes & X86_SEGMENT_BIG ? 4 : 2;
    return (struct x86_stack){.base = size == 8 ? 0 : ss->base,
                              .pointer = x86_truncate(cpu->r.gpr[X86_RSP], size),
                              .pointer_size = size,
                              .privilege = x86_privilege(cpu)};
}

void x86_stack_move(struct x86_stack *stack, int64_t bytes)
{
    stack->pointer = x86_truncate(stack->pointer + bytes, stack->pointer_size);
}

static uint64_t stack_top(struct x86_cpu *cpu, const struct x86_stack *stack)
{
    if (stack->pointer_size != 8)
        return (uint32_t)(stack->base + stack->pointer);
    x86_require(cpu, x86_is_canonical(stack->pointer), X86_VECTOR_SS, 0);
    return stack->pointer;
}

void x86_stack_check(struct x86_cpu *cpu, struct x86_stack stack, unsigned size, unsigned count)
{
    for (struct x86_range range; count--;) {
        x86_stack_move(&stack, -(int64_t)size);
        x86_range_open(cpu, &range, stack_top(cpu, &stack), size, true, stack.privilege);
    }
}

void x86_stack_push(struct x86_cpu *cpu, struct x86_stack *stack, uint64_t value, unsigned size)
{
    x86_stack_move(stack, -(int64_t)size);
    x86_write(cpu, stack_top(cpu, stack), &value, size, stack->privilege);
}

uint64_t x86_stack_pop(struct x86_cpu *cpu, struct x86_stack *stack, unsigned size)
{
    uint64_t value = 0;
    x86_read(cpu, stack_top(cpu, stack), &value, size, stack->privilege);
    x86_stack_move(stack, size);
    return value;
}

void x86_stack_commit(struct x86_cpu *cpu, const struct x86_stack *stack)
{
    x86_set_gpr(cpu, X86_RSP, stack->pointer, stack->pointer_size);
}

void x86_push(struct x86_cpu *cpu, uint64_t value, unsigned size)
{
    struct x86_stack stack = x86_stack_open(cpu);
    x86_stack_push(cpu, &stack, value, size);
    x86_stack_commit(cpu, &stack);
}
