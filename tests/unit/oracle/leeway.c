/* Every difference from the host that the tests accept. */
#include <string.h>

#include "tests/unit/oracle/trial.h"

static uint32_t registers_written(const struct instruction *insn)
{
    uint32_t written = 0;
    for (const ZydisDecodedOperand *operand = insn->is.operands;
         operand < insn->is.operands + insn->is.insn.operand_count; operand++)
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && gpr_number(operand->reg.value) >= 0 &&
            operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
            written |= 1 << gpr_number(operand->reg.value);
    return written;
}

void trial_overlook_memory(const struct trial *trial, const struct snapshot *native)
{
    const struct instruction *insn = &trial->insn;
    const ZydisDecodedOperand *memory = instruction_memory(insn);
    uint64_t address = memory ? trial_address(trial, memory) : 0;
    /* The engine keeps no record of the last x87 instruction, and has its own MXCSR mask. */
    if (is_xsave_family(insn)) {
        twins_overlook(trial->twins, address + FOP_AT, MXCSR_AT - FOP_AT);
        twins_overlook(trial->twins, address + MXCSR_AT + 4, 4);
    } else if (memory && saves_x87_pointers(insn)) {
        unsigned width = memory->size / 8 % 80 / 7;
        twins_overlook(trial->twins, address + 3 * width, 4 * width);
    }
    /* Some CPUs store only 16 bits of a selector that they push. */
    if (insn->is.insn.mnemonic == ZYDIS_MNEMONIC_PUSH && uses_segment_register(insn) &&
        insn->is.insn.operand_width == 32) {
        struct trial after = *trial;
        after.cpu = *native;
        twins_overlook(trial->twins, trial_stack_top(&after) + 2, 2);
    }
}

static bool has_forbidden_operand(const struct trial *trial)
{
    const struct x86_description *is = &trial->insn.is;
    for (const ZydisDecodedOperand *operand = is->operands;
         operand < is->operands + is->insn.operand_count; operand++) {
        if (!is_memory(operand))
            continue;
        bool write = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        uint64_t address = trial_address(trial, operand);
        if (!twins_permit(trial->twins, address, write) ||
            !twins_permit(trial->twins, address + operand->size / 8 - 1, write))
            return true;
    }
    return false;
}

static bool is_named(const struct instruction *insn, const char *part)
{
    return strstr(ZydisMnemonicGetString(insn->is.insn.mnemonic), part);
}

static bool writes_from_mmx(const struct instruction *insn)
{
    const ZydisDecodedOperand *source = &insn->is.operands[1];
    return insn->is.insn.operand_count > 1 && source->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           ZydisRegisterGetClass(source->reg.value) == ZYDIS_REGCLASS_MMX;
}

static bool is_masked(const struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    return is->avx.mask.reg > ZYDIS_REGISTER_K0 || is_named(insn, "maskmov");
}

/* An x87 store that raises an unmasked exception stores nothing, and some CPUs move only two bytes
 * of a selector on the stack, or of a 16-bit MOVSXD's source. The engine asks for the whole operand
 * first. */
static bool spared_a_fault(const struct trial *trial, const struct snapshot *native)
{
    enum { EXCEPTION_PENDING = 0x80 };
    return ((is_x87(&trial->insn) && native->xsave.legacy[FSW_AT] & EXCEPTION_PENDING) ||
            uses_segment_register(&trial->insn) ||
            (is_named(&trial->insn, "movsxd") && trial->insn.is.insn.operand_width == 16)) &&
           has_forbidden_operand(trial);
}

static void allow_for_fault(const struct trial *trial, unsigned vector, struct leeway *leeway)
{
    const struct instruction *insn = &trial->insn;
    const ZydisDecodedInstruction *is = &insn->is.insn;
    bool string = is->meta.category == ZYDIS_CATEGORY_STRINGOP;
    leeway->flags = instruction_flags_changed(insn) & ~(string ? 0 : is->cpu_flags->tested);
    leeway->which_fault = vector != X86_VECTOR_PF && has_forbidden_operand(trial) &&
                          (vector == X86_VECTOR_MF || vector == X86_VECTOR_GP ||
                           vector == X86_VECTOR_XM || vector == X86_VECTOR_BR);
    leeway->memory = works_in_pieces(insn);
    if (is->mnemonic == ZYDIS_MNEMONIC_POPA || is->mnemonic == ZYDIS_MNEMONIC_POPAD)
        leeway->gprs = ~(1u << X86_RSP);
    /* These stores may have entered MMX mode, or noted an exception, before they fault. */
    leeway->vectors = works_in_pieces(insn) || is->mnemonic == ZYDIS_MNEMONIC_VCVTPS2PH ||
                      (writes_from_mmx(insn) && has_forbidden_operand(trial));
    /* The engine lets a mask prevent faults in these too. */
    leeway->everything = is_masked(insn) && is_named(insn, "vextract");
    /* A CPU may touch more of an area than it restores. */
    leeway->everything |=
        vector == X86_VECTOR_PF && is_xsave_family(insn) && is_named(insn, "xrstor");
    leeway->fault_address = works_in_pieces(insn) || string || is_masked(insn);
}

struct leeway trial_leeway(const struct trial *trial, const struct snapshot *native)
{
    const struct instruction *insn = &trial->insn;
    const ZydisDecodedInstruction *is = &insn->is.insn;
    struct leeway leeway = {.flags = is->cpu_flags->undefined};
    bool faulted = native->rip == trial->cpu.rip && native->vector != X86_VECTOR_BP;
    /* CPUs differ on whether a repeat that does nothing clears its registers' upper halves. */
    bool idle = is->meta.category == ZYDIS_CATEGORY_STRINGOP && is->address_width == 32 &&
                is->machine_mode == ZYDIS_MACHINE_MODE_LONG_64 &&
                (faulted || !(uint32_t)trial->cpu.gpr[X86_RCX]);
    if (varies_by_itself(is->mnemonic))
        leeway.flags |= is->cpu_flags->modified;
    /* Four bits of LAR's result are undefined. */
    if (varies_by_itself(is->mnemonic) || idle ||
        (is->mnemonic == ZYDIS_MNEMONIC_LAR && is->operand_width > 16))
        leeway.gprs = registers_written(insn);
    if (faulted)
        allow_for_fault(trial, native->vector, &leeway);
    else
        leeway.everything = spared_a_fault(trial, native);
    return leeway;
}
