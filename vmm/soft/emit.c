#include "vmm/soft/emit.h"

enum { FETCH_BLOCK = 16, INT3 = 0xcc, IGNORED_PREFIX = 0x2e };

void emit_align(struct emitter *out, unsigned alignment)
{
    for (unsigned left; (left = -(uintptr_t)out->at & (alignment - 1));)
        emit_bytes(out, INT3 * 0x0101010101010101u, left < 8 ? left : 8);
}

/* REX's R, X and B. */
static unsigned extension_bits(unsigned reg, struct operand rm)
{
    if (!rm.memory)
        return (reg & 8) >> 1 | (rm.base & 16) >> 3 | (rm.base & 8) >> 3;
    return (reg & 8) >> 1 | (rm.index & 8) >> 2 | (rm.base & 8) >> 3;
}

/* EVEX scales one-byte displacements, so it asks for `wide` ones. */
static void emit_modrm(struct emitter *out, unsigned reg, struct operand rm, bool wide)
{
    unsigned fields = (reg & 7) << 3, base = rm.base & 7;
    if (!rm.memory) {
        emit_bytes(out, 0xc0 | fields | base, 1);
        return;
    }
    unsigned mod = 2;
    if (rm.base == HOST_NONE)
        base = X86_RBP, mod = 0;
    else if (rm.displacement == 0 && base != X86_RBP)
        mod = 0;
    else if (rm.displacement == (int8_t)rm.displacement && !wide)
        mod = 1;
    if (rm.index != HOST_NONE || rm.base == HOST_NONE || base == X86_RSP) {
        emit_bytes(out, mod << 6 | fields | X86_RSP, 1);
        emit_bytes(out,
                   rm.shift << 6 | (rm.index == HOST_NONE ? X86_RSP : rm.index & 7) << 3 | base, 1);
    } else {
        emit_bytes(out, mod << 6 | fields | base, 1);
    }
    emit_bytes(out, rm.displacement, mod == 2 || rm.base == HOST_NONE ? 4 : mod);
}

void emit_op(struct emitter *out, unsigned size, unsigned opcode, unsigned reg, struct operand rm)
{
    unsigned rex = (size == 8) << 3 | extension_bits(reg, rm);
    emit_bytes(out, 0x66, size == 2);
    emit_bytes(out, 0x40 | rex, rex != 0);
    emit_bytes(out, 0x0f, opcode > 0xff);
    emit_bytes(out, opcode, 1);
    emit_modrm(out, reg, rm, false);
}

void emit_op_constant(struct emitter *out, unsigned size, unsigned operation, struct operand rm,
                      int32_t constant)
{
    bool small = constant == (int8_t)constant;
    emit_op(out, size, size == 1 ? 0x80 : small ? 0x83 : 0x81, operation, rm);
    emit_bytes(out, constant, small || size == 1 ? 1 : size == 2 ? 2 : 4);
}

void emit_shift(struct emitter *out, unsigned size, unsigned operation, unsigned reg,
                unsigned count)
{
    emit_op(out, size, 0xc1, operation, in(reg));
    emit_bytes(out, count, 1);
}

void emit_load_constant(struct emitter *out, unsigned reg, uint64_t constant)
{
    bool wide = constant >> 32;
    if (wide && (int64_t)constant == (int32_t)constant) {
        emit_op(out, 8, OP_STORE_CONSTANT, 0, in(reg));
        emit_bytes(out, constant, 4);
        return;
    }
    emit_bytes(out, (wide ? 0x48 : 0x40) | reg >> 3, 1);
    emit_bytes(out, 0xb8 | (reg & 7), 1);
    emit_bytes(out, constant, wide ? 8 : 4);
}

static uint8_t *emit_distance(struct emitter *out, const uint8_t *target)
{
    uint8_t *distance = out->at;
    emit_bytes(out, target - (distance + 4), 4);
    return distance;
}

static unsigned vex_tail(bool w, unsigned vvvv, bool size_prefix, unsigned repeat)
{
    unsigned implied = repeat == X86_PREFIX_REPNE ? 3 : repeat ? 2 : size_prefix;
    return w << 7 | (~vvvv & 15) << 3 | implied;
}

static void emit_vex(struct emitter *out, unsigned extension, unsigned map, unsigned tail)
{
    emit_bytes(out, 0xc4 | ((~extension & 7) << 5 | map) << 8 | tail << 16, 3);
}

void emit_andn(struct emitter *out, unsigned to, unsigned inverted, struct operand other)
{
    emit_vex(out, extension_bits(to, other), 2, vex_tail(false, inverted, false, 0));
    emit_bytes(out, 0xf2, 1);
    emit_modrm(out, to, other, false);
}

/* SHRX takes its count from the low five bits of the context's address. */
void emit_page_number(struct emitter *out, unsigned to, unsigned from)
{
    emit_vex(out, extension_bits(to, in(from)), 2,
             vex_tail(false, HOST_CONTEXT, false, X86_PREFIX_REPNE));
    emit_bytes(out, 0xf7, 1);
    emit_modrm(out, to, in(from), false);
}

void emit_pext(struct emitter *out, unsigned to, unsigned from, struct operand mask)
{
    emit_vex(out, extension_bits(to, mask), 2, vex_tail(false, from, false, X86_PREFIX_REP));
    emit_bytes(out, 0xf5, 1);
    emit_modrm(out, to, mask, false);
}

uint8_t *emit_jump(struct emitter *out, unsigned condition, const uint8_t *target)
{
    if (condition >= ALWAYS)
        emit_bytes(out, condition == AS_CALL ? 0xe8 : 0xe9, 1);
    else
        emit_bytes(out, 0x800f | condition << 8, 2);
    return emit_distance(out, target);
}

uint8_t *emit_live_jump(struct emitter *out, unsigned condition, const uint8_t *target)
{
    /* Padding with prefixes lets the jump still fuse with a compare. */
    while (((uintptr_t)out->at + (condition >= ALWAYS ? 1 : 2)) % FETCH_BLOCK > FETCH_BLOCK - 4)
        emit_bytes(out, IGNORED_PREFIX, 1);
    return emit_jump(out, condition, target);
}

void emit_retarget(uint8_t *distance, const uint8_t *target)
{
    typedef volatile int32_t __attribute__((aligned(1), may_alias)) one_store;
    *(one_store *)distance = (int32_t)(target - (distance + 4));
}

void emit_jump_to(struct emitter *out, unsigned condition, struct operand target)
{
    emit_op(out, 4, 0xff, condition == AS_CALL ? 2 : 4, target);
}

static void emit_legacy_prefixes(struct emitter *out, const struct x86_insn *insn,
                                 const struct soft_form *form, unsigned extension, bool rex)
{
    static const uint16_t escapes[] = {0, 0x0f, 0x380f, 0x3a0f};
    emit_bytes(out, 0xf0, insn->lock);
    emit_bytes(out, 0x66, form->size_prefix);
    emit_bytes(out, form->repeat, form->repeat != 0);
    emit_bytes(out, 0x40 | form->w << 3 | extension, rex || form->w || extension);
    emit_bytes(out, escapes[insn->map], insn->map > 1 ? 2 : insn->map);
}

static bool names_register_in_immediate(const struct x86_insn *insn)
{
    return insn->encoding == X86_VEX && insn->map == 3 && insn->opcode >= 0x4a &&
           insn->opcode <= 0x4c;
}

void emit_copy(struct emitter *out, const struct x86_insn *insn, const struct soft_form *form,
               unsigned reg, unsigned vvvv, struct operand rm, bool rex)
{
    unsigned extension = extension_bits(reg, rm);
    unsigned tail = vex_tail(form->w, vvvv, form->size_prefix, form->repeat);
    if (insn->encoding == X86_LEGACY) {
        emit_legacy_prefixes(out, insn, form, extension, rex);
    } else if (insn->encoding == X86_VEX) {
        emit_vex(out, extension, insn->map, tail | insn->vector_length << 2);
    } else {
        emit_bytes(out, 0x62, 1);
        emit_bytes(out, (~extension & 7) << 5 | (~reg & 16) | insn->map, 1);
        emit_bytes(out, tail | 4, 1);
        emit_bytes(out,
                   insn->zeroing << 7 | insn->vector_length << 5 | insn->broadcast << 4 |
                       (~vvvv & 16) >> 1 | insn->mask,
                   1);
    }
    if (insn->has_modrm) {
        emit_bytes(out, insn->opcode, 1);
        emit_modrm(out, reg, rm, insn->encoding == X86_EVEX);
    } else {
        emit_bytes(out, (insn->opcode & ~7) | (rm.base & 7), 1);
    }
    bool only_eight = insn->code_size != 8 && names_register_in_immediate(insn);
    emit_bytes(out, only_eight ? insn->immediate & 0x7f : insn->immediate,
               form->base.immediate_size[0]);
}
