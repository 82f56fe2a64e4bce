/* A small assembler for the host. Sizes are in bytes. */
#pragma once

#include "vmm/soft/form.h"

enum {
    HOST_STACK = 12,   /* the guest's RSP */
    HOST_SCRATCH = 13, /* free between any two guest instructions */
    HOST_ADDRESS = 14, /* the same, and where memory operands are found */
    HOST_CONTEXT = 15,
    HOST_NONE = X86_NO_REGISTER,
};

/* The host register that holds a guest's, or HOST_NONE if it lives in the context. Compilers use
 * those four least. */
static inline unsigned host_register(unsigned guest)
{
    static const uint8_t places[16] = {
        0, 1, 2, 3, HOST_STACK, 5, 6, 7, 8, 9, HOST_NONE, HOST_NONE, 10, 11, HOST_NONE, HOST_NONE};
    return places[guest];
}

struct emitter {
    uint8_t *at;
};

/* A register, or memory. */
struct operand {
    bool memory;
    uint8_t base, index, shift;
    int32_t displacement;
};

static inline struct operand in(unsigned number)
{
    return (struct operand){.base = number, .index = HOST_NONE};
}

static inline struct operand at_index(unsigned base, unsigned index, unsigned shift,
                                      int32_t displacement)
{
    return (struct operand){true, base, index, shift, displacement};
}

static inline struct operand at(unsigned base, int32_t displacement)
{
    return at_index(base, HOST_NONE, 0, displacement);
}

/* Opcodes with a ModRM byte; 0x100 stands for 0F. */
enum {
    OP_ADD = 0x03,
    OP_OR = 0x0b,
    OP_SUB = 0x2b,
    OP_CMP = 0x3b,
    OP_MOVSXD = 0x63,
    OP_IMUL_CONSTANT = 0x69,
    OP_TEST = 0x85,
    OP_XCHG = 0x87,
    OP_STORE = 0x89,
    OP_LOAD = 0x8b,
    OP_LEA = 0x8d,
    OP_STORE_CONSTANT = 0xc7,
    OP_MOVZX_BYTE = 0x1b6,
    OP_MOVZX_WORD = 0x1b7,
    OP_MOVSX_WORD = 0x1bf,
};

/* The reg field of operations with a constant. */
enum { DO_ADD = 0, DO_OR = 1, DO_AND = 4, DO_SUB = 5, DO_CMP = 7 };
enum { DO_SHL = 4, DO_SHR = 5, DO_SAR = 7 };

enum {
    IF_CARRY = 2,
    IF_ABOVE_OR_EQUAL = 3,
    IF_ZERO = 4,
    IF_NOT_ZERO = 5,
    IF_BELOW_OR_EQUAL = 6,
    IF_ABOVE = 7,
    ALWAYS = 16,
    AS_CALL
};

/* The low `size` bytes of `value`. It writes all eight, so buffers need that much to spare. */
static inline void emit_bytes(struct emitter *out, uint64_t value, unsigned size)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) one_store;
    uint8_t *at = out->at;
    *(one_store *)at = value;
    out->at = at + size;
}

void emit_align(struct emitter *out, unsigned alignment);
void emit_op(struct emitter *out, unsigned size, unsigned opcode, unsigned reg, struct operand rm);
void emit_op_constant(struct emitter *out, unsigned size, unsigned operation, struct operand rm,
                      int32_t constant);
void emit_shift(struct emitter *out, unsigned size, unsigned operation, unsigned reg,
                unsigned count);
void emit_load_constant(struct emitter *out, unsigned reg, uint64_t constant);

/* to = ~inverted & other, in 32 bits */
void emit_andn(struct emitter *out, unsigned to, unsigned inverted, struct operand other);

/* These two leave the flags alone. */
void emit_page_number(struct emitter *out, unsigned to, unsigned from); /* of 32 bits */
void emit_pext(struct emitter *out, unsigned to, unsigned from, struct operand mask);

/* Returns the place of the 32-bit distance, for emit_retarget(). */
uint8_t *emit_jump(struct emitter *out, unsigned condition, const uint8_t *target);
/* The same, placed so that it can be retargeted while other CPUs run it. */
uint8_t *emit_live_jump(struct emitter *out, unsigned condition, const uint8_t *target);
void emit_retarget(uint8_t *distance, const uint8_t *target);
void emit_jump_to(struct emitter *out, unsigned condition, struct operand target);

/* A guest's instruction with other operands. `rex` forces that prefix, which hides AH to BH. */
void emit_copy(struct emitter *out, const struct x86_insn *insn, const struct soft_form *form,
               unsigned reg, unsigned vvvv, struct operand rm, bool rex);
