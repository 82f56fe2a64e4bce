/* Vector instructions whose accesses depend on their registers: gathers, scatters and masks. */
#include <string.h>

#include "vmm/soft/fpu.h"
#include "vmm/x86/emulate.h"

static uint64_t low_bits(unsigned count)
{
    return count < 64 ? (1ull << count) - 1 : UINT64_MAX;
}

static uint64_t sign_bits(const uint8_t *vector, unsigned element_size, unsigned count)
{
    uint64_t bits = 0;
    for (unsigned i = 0; i < count; i++)
        bits |= (uint64_t)(vector[(i + 1) * element_size - 1] >> 7) << i;
    return bits;
}

uint64_t soft_masked_bytes(struct soft_cpu *cpu, const struct soft_decoded *decoded)
{
    const struct soft_form *form = &decoded->form;
    unsigned size = form->element_size, count = form->base.memory_size / size, bits = count;
    uint64_t mask, bytes = 0;
    if (form->masking == SOFT_BY_SIGNS) {
        uint8_t vector[SOFT_VECTOR_SIZE];
        soft_fpu_get_vector(cpu, decoded->insn.vvvv, vector);
        mask = sign_bits(vector, size, count);
    } else {
        bits = form->mask_bits;
        mask = *soft_fpu_opmask(cpu, decoded->insn.mask) & low_bits(bits);
    }
    for (unsigned i = 0, taken = 0; i < bits; i++)
        if (mask >> i & 1)
            bytes |= low_bits(size) << (form->masking == SOFT_PACKED ? taken++ : i % count) * size;
    return bytes;
}

struct gather {
    const struct x86_insn *insn;
    uint8_t data[SOFT_VECTOR_SIZE], indexes[SOFT_VECTOR_SIZE], signs[SOFT_VECTOR_SIZE];
    size_t size, index_size;
    bool stores;
};

/* Registers follow each element, so that a fault can come between any two. */
static void move_element(struct soft_cpu *cpu, struct gather *gather, unsigned i)
{
    const struct x86_insn *insn = gather->insn;
    struct x86_cpu *x86 = &cpu->x86;
    uint64_t index = 0;
    memcpy(&index, gather->indexes + i * gather->index_size, gather->index_size);
    uint64_t offset = insn->displacement + (insn->base < 16 ? x86->r.gpr[insn->base] : 0) +
                      ((uint64_t)x86_sign_extend(index, gather->index_size) << insn->shift);
    uint64_t linear = x86_linear(x86, insn->segment, x86_truncate(offset, insn->address_size));
    uint8_t *element = gather->data + i * gather->size;
    if (gather->stores) {
        x86_write(x86, linear, element, gather->size, x86_privilege(x86));
    } else {
        x86_read(x86, linear, element, gather->size, x86_privilege(x86));
        soft_fpu_set_vector(cpu, insn->reg, gather->data);
    }
    if (insn->encoding == X86_EVEX) {
        *soft_fpu_opmask(cpu, insn->mask) &= ~(1ull << i);
    } else {
        memset(gather->signs + i * gather->size, 0, gather->size);
        soft_fpu_set_vector(cpu, insn->vvvv, gather->signs);
    }
}

static void gather_or_scatter(struct soft_cpu *cpu, const struct x86_insn *insn)
{
    bool evex = insn->encoding == X86_EVEX;
    unsigned index = (insn->index == X86_NO_REGISTER ? X86_RSP : insn->index) | (insn->vvvv & 16);
    struct gather gather = {.insn = insn,
                            .size = insn->w ? 8 : 4,
                            .index_size = insn->opcode & 1 ? 8 : 4,
                            .stores = insn->opcode >= 0xa0};
    bool distinct = (gather.stores || index != insn->reg) &&
                    (evex || (insn->vvvv != index && insn->vvvv != insn->reg));
    x86_require(&cpu->x86, insn->has_sib && distinct && !(evex && insn->vvvv & 15), X86_VECTOR_UD,
                0);
    unsigned count = (16 << insn->vector_length) / (insn->w || insn->opcode & 1 ? 8 : 4);
    soft_fpu_get_vector(cpu, insn->reg, gather.data);
    soft_fpu_get_vector(cpu, index, gather.indexes);
    soft_fpu_get_vector(cpu, insn->vvvv, gather.signs);
    uint64_t mask =
        evex ? *soft_fpu_opmask(cpu, insn->mask) : sign_bits(gather.signs, gather.size, count);
    for (unsigned i = 0; i < count; i++)
        if (mask >> i & 1)
            move_element(cpu, &gather, i);

    memset(gather.data + count * gather.size, 0, SOFT_VECTOR_SIZE - count * gather.size);
    if (!gather.stores)
        soft_fpu_set_vector(cpu, insn->reg, gather.data);
    if (evex)
        *soft_fpu_opmask(cpu, insn->mask) = 0;
    else
        soft_fpu_set_vector(cpu, insn->vvvv, (uint8_t[SOFT_VECTOR_SIZE]){0});
}

/* What any MMX instruction does first. The area lists registers from the top of the stack. */
static void enter_mmx(struct soft_cpu *cpu)
{
    enum { EXCEPTION_PENDING = 0x80, TOP_SHIFT = 3, TOP = 7 << TOP_SHIFT };
    uint8_t *status = cpu->xsave + XSAVE_STATUS, *saved = cpu->xsave + XSAVE_X87_REGISTERS;
    uint8_t stack[8][16];
    x86_require(&cpu->x86, !(status[0] & EXCEPTION_PENDING), X86_VECTOR_MF, 0);
    memcpy(stack, saved, sizeof stack);
    for (size_t i = 0; i < 8; i++)
        memcpy(saved + (i + (status[1] >> TOP_SHIFT)) % 8 * 16, stack[i], 16);
    status[1] &= ~TOP;
    cpu->xsave[XSAVE_TAGS] = 0xff;
    *soft_fpu_in_use(cpu) |= X86_XCR0_X87;
}

static void store_masked_bytes(struct soft_cpu *cpu, const struct x86_insn *insn)
{
    struct x86_cpu *x86 = &cpu->x86;
    uint8_t data[SOFT_VECTOR_SIZE], mask[SOFT_VECTOR_SIZE];
    unsigned size = insn->form.mnemonic == ZYDIS_MNEMONIC_MASKMOVQ ? 8 : 16;
    if (size == 8) {
        enter_mmx(cpu);
        memcpy(data, cpu->xsave + XSAVE_X87_REGISTERS + (size_t)insn->reg % 8 * 16, size);
        memcpy(mask, cpu->xsave + XSAVE_X87_REGISTERS + (size_t)insn->rm % 8 * 16, size);
    } else {
        soft_fpu_get_vector(cpu, insn->reg, data);
        soft_fpu_get_vector(cpu, insn->rm, mask);
    }
    uint64_t offset = x86_truncate(x86->r.gpr[X86_RDI], insn->address_size);
    struct x86_range whole; /* so that a fault comes before the first byte */
    x86_range_open(x86, &whole, x86_linear(x86, insn->segment, offset), size, true,
                   x86_privilege(x86));
    for (unsigned i = 0; i < size; i++)
        if (mask[i] >> 7)
            x86_store(x86, insn->segment, offset + i, data[i], 1);
}

bool soft_emulate_vector(struct soft_cpu *cpu, const struct soft_decoded *decoded)
{
    const struct x86_insn *insn = &decoded->insn;
    unsigned family = x86_opcode(insn) & ~3;
    bool gathers = insn->encoding != X86_LEGACY && (family == 0x290 || family == 0x2a0);
    if (!decoded->form.offered || !(gathers || x86_opcode(insn) == 0x1f7))
        return false;
    soft_fpu_check_units(cpu, decoded->form.units);
    soft_fpu_release(cpu);
    if (gathers)
        gather_or_scatter(cpu, insn);
    else
        store_masked_bytes(cpu, insn);
    return true;
}
