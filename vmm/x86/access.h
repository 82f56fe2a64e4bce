/* Guest memory by linear address, operands and the stack. Everything here may raise a fault.
 * Segment limits and rights are not checked on data accesses. */
#pragma once

#include "vmm/x86/cpu.h"
#include "vmm/x86/decode.h"

typedef uint64_t __attribute__((aligned(1), may_alias)) any_u64;
typedef uint32_t __attribute__((aligned(1), may_alias)) any_u32;
typedef uint16_t __attribute__((aligned(1), may_alias)) any_u16;

/* memcpy() without a library or a vector register. Whole words move in one access, as other CPUs
 * may be watching. */
static inline void x86_copy(void *to, const void *from, size_t size)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    for (; size >= 8; size -= 8, out += 8, in += 8)
        *(any_u64 *)out = *(const any_u64 *)in;
    if (size & 4) {
        *(any_u32 *)out = *(const any_u32 *)in;
        out += 4, in += 4;
    }
    if (size & 2) {
        *(any_u16 *)out = *(const any_u16 *)in;
        out += 2, in += 2;
    }
    if (size & 1)
        *out = *in;
}

/* Up to a page of memory that has been translated, so that using it cannot fault. */
struct x86_range {
    struct x86_span part[2];
    unsigned first_size, size;
};

void x86_range_open(struct x86_cpu *cpu, struct x86_range *range, uint64_t linear, unsigned size,
                    bool write, enum x86_privilege privilege);
void x86_range_read(struct x86_cpu *cpu, const struct x86_range *range, void *data);
void x86_range_write(struct x86_cpu *cpu, const struct x86_range *range, const void *data);

void x86_read(struct x86_cpu *cpu, uint64_t linear, void *data, unsigned size,
              enum x86_privilege privilege);
void x86_write(struct x86_cpu *cpu, uint64_t linear, const void *data, unsigned size,
               enum x86_privilege privilege);

/* Adds the segment's base. */
uint64_t x86_linear(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset);

/* Up to eight bytes, at the current privilege. */
uint64_t x86_load(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset,
                  unsigned size);
void x86_store(struct x86_cpu *cpu, enum x86_segment_name segment, uint64_t offset, uint64_t value,
               unsigned size);

/* The memory operand's offset in its segment. */
uint64_t x86_operand_offset(const struct x86_cpu *cpu, const struct x86_insn *insn);

/* The ModRM operand, register or memory, of 2, 4 or 8 bytes. */
uint64_t x86_read_rm(struct x86_cpu *cpu, const struct x86_insn *insn, unsigned size);
void x86_write_rm(struct x86_cpu *cpu, const struct x86_insn *insn, uint64_t value, unsigned size);

/* A stack that is worked on apart from RSP, which changes only when the work is committed. */
struct x86_stack {
    uint64_t base, pointer;
    unsigned pointer_size;
    enum x86_privilege privilege;
};

struct x86_stack x86_stack_open(const struct x86_cpu *cpu);
void x86_stack_move(struct x86_stack *stack, int64_t bytes);
/* Raises the fault that any of `count` pushes would, before the first has changed memory. */
void x86_stack_check(struct x86_cpu *cpu, struct x86_stack stack, unsigned size, unsigned count);
void x86_stack_push(struct x86_cpu *cpu, struct x86_stack *stack, uint64_t value, unsigned size);
uint64_t x86_stack_pop(struct x86_cpu *cpu, struct x86_stack *stack, unsigned size);
void x86_stack_commit(struct x86_cpu *cpu, const struct x86_stack *stack);

void x86_push(struct x86_cpu *cpu, uint64_t value, unsigned size);
