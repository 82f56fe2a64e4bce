/* Chooses where each memory operand lies, and solves for the registers or the displacement. */
#include <string.h>

#include "tests/unit/oracle/trial.h"

static unsigned stack_width(const struct trial *trial)
{
    return trial->catalog->code_size == 8                  ? 8
           : trial->cpu.selectors[X86_SS] == BASED_DATA_16 ? 2
                                                           : 4;
}

static unsigned address_width(const struct trial *trial, const ZydisDecodedOperand *operand)
{
    int base = gpr_number(operand->mem.base);
    bool on_stack = operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
                    (base == X86_RSP || base == X86_RBP);
    return on_stack ? stack_width(trial) : trial->insn.is.insn.address_width / 8;
}

uint64_t trial_stack_top(const struct trial *trial)
{
    return snapshot_base(&trial->cpu, X86_SS) +
           x86_truncate(trial->cpu.gpr[X86_RSP], stack_width(trial));
}

/* Leaves out a vector of indexes, and XLAT's AL, which are small. */
uint64_t trial_address(const struct trial *trial, const ZydisDecodedOperand *operand)
{
    const struct snapshot *cpu = &trial->cpu;
    const ZydisDecodedInstruction *is = &trial->insn.is.insn;
    int base = gpr_number(operand->mem.base), index = gpr_number(operand->mem.index);
    int bit = bit_offset_register(&trial->insn), size = is->operand_width / 8;
    uint64_t offset = operand->mem.disp.value;
    if (operand->mem.base != ZYDIS_REGISTER_NONE)
        offset += base < 0 ? cpu->rip + is->length : cpu->gpr[base];
    if (index >= 0 && is->mnemonic != ZYDIS_MNEMONIC_XLAT)
        offset += cpu->gpr[index] * (operand->mem.scale ?: 1);
    if (base == X86_RSP && operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
        operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
        offset -= operand->size / 8;
    if (bit >= 0)
        offset += x86_sign_extend(cpu->gpr[bit], size) >> 3 & -size;
    uint64_t linear = snapshot_base(cpu, operand->mem.segment - ZYDIS_REGISTER_ES) +
                      x86_truncate(offset, address_width(trial, operand));
    return x86_truncate(linear, trial->catalog->code_size == 8 ? 8 : 4);
}

/* The host would report a locked access that crosses a cache line, or refuse it. */
static bool must_not_split(const struct trial *trial)
{
    return locks_memory(&trial->insn) &&
           (trial->catalog->code_size != 8 || trial->insn.is.insn.mnemonic == ZYDIS_MNEMONIC_XCHG);
}

static uint64_t choose_target(struct trial *trial, const ZydisDecodedOperand *operand)
{
    struct dice *dice = trial->dice;
    unsigned size =
        is_xsave_family(&trial->insn) ? sizeof(struct x86_xsave) : operand->size / 8 + 1u;
    uint64_t target = DATA_START + dice_below(dice, DATA_SIZE);
    if (dice_one_in(dice, 2))
        target = (target | X86_PAGE_OFFSET) + 1 - dice_below(dice, size + 1);
    if (must_not_split(trial) || dice_one_in(dice, 2))
        target &= -(uint64_t)(size > 64 ? 64 : size > 1 ? 1 << (31 - __builtin_clz(size - 1)) : 1);
    if (address_width(trial, operand) != 8)
        return target;
    if (operand->mem.base == ZYDIS_REGISTER_RIP)
        return trial->alias + target;
    return target + (dice_one_in(dice, 40) ? 1ull << 62 : dice_one_in(dice, 2) ? RIG_ALIAS : 0);
}

static void fill_indexes(struct trial *trial, const ZydisDecodedOperand *operand)
{
    unsigned size = trial->insn.is.insn.opcode & 1 ? 8 : 4;
    uint8_t indexes[64];
    for (unsigned at = 0; at < sizeof indexes; at += size)
        memcpy(indexes + at, &(int64_t){dice_around(trial->dice, 300)}, size);
    snapshot_set_vector(&trial->cpu, ZydisRegisterGetId(operand->mem.index), indexes);
    snapshot_normalize(&trial->cpu.xsave);
}

static void aim(struct trial *trial, const ZydisDecodedOperand *operand)
{
    struct instruction *insn = &trial->insn;
    int base = gpr_number(operand->mem.base), index = gpr_number(operand->mem.index);
    uint64_t *gpr = trial->cpu.gpr, target = choose_target(trial, operand);
    if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB)
        fill_indexes(trial, operand);
    if (base >= 0 && base != index) {
        gpr[base] +=
            x86_truncate(target - trial_address(trial, operand), address_width(trial, operand));
    } else if (index >= 0) {
        gpr[index] = 0;
        gpr[index] = (int64_t)(target - trial_address(trial, operand)) /
                     ((operand->mem.scale ?: 1) + (base == index));
    } else {
        uint64_t displacement = operand->mem.disp.value + target - trial_address(trial, operand);
        memcpy(insn->bytes + insn->is.insn.raw.disp.offset, &displacement,
               insn->is.insn.raw.disp.size / 8);
        instruction_describe(trial->catalog, insn);
    }
}

/* The engine checks no segment's limit or type. */
static bool breaks_segment(const struct trial *trial, const ZydisDecodedOperand *operand)
{
    uint64_t start = snapshot_base(&trial->cpu, operand->mem.segment - ZYDIS_REGISTER_ES);
    bool writes =
        operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE || is_xsave_family(&trial->insn);
    uint32_t offset = trial_address(trial, operand) - start;
    unsigned reach = is_xsave_family(&trial->insn) ? sizeof(struct x86_xsave) : 256;
    /* Nor does it wrap each piece's offset. */
    bool wraps = works_in_pieces(&trial->insn) && address_width(trial, operand) == 2 &&
                 offset + reach > UINT16_MAX;
    return trial->catalog->code_size != 8 &&
           (offset + reach < reach || wraps ||
            (operand->mem.segment == ZYDIS_REGISTER_CS && writes));
}

bool trial_is_comparable(const struct trial *trial)
{
    const struct x86_description *is = &trial->insn.is;
    for (const ZydisDecodedOperand *operand = is->operands;
         operand < is->operands + is->insn.operand_count; operand++) {
        if (!is_memory(operand))
            continue;
        uint64_t address = trial_address(trial, operand);
        bool near_code = (uint32_t)address - (CODE_START - CODE_SIZE) < 3 * CODE_SIZE;
        if (!twins_is_safe(address) || near_code || breaks_segment(trial, operand) ||
            (must_not_split(trial) && address % 64 + operand->size / 8 > 64))
            return false;
    }
    return true;
}

bool trial_steer(struct trial *trial)
{
    const struct x86_description *is = &trial->insn.is;
    if (is->insn.mnemonic == ZYDIS_MNEMONIC_ENTER)
        trial->cpu.gpr[X86_RBP] = DATA_START - snapshot_base(&trial->cpu, X86_SS) + 256 +
                                  dice_below(trial->dice, DATA_SIZE);
    for (unsigned i = is->insn.operand_count; i--;)
        if (is_memory(&is->operands[i]))
            aim(trial, &is->operands[i]);
    for (unsigned i = 0; i < 8 && trial->catalog->code_size != 8; i++)
        trial->cpu.gpr[i] = (uint32_t)trial->cpu.gpr[i];
    return trial_is_comparable(trial);
}
