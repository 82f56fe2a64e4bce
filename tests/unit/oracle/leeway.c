/* Every difference from the host that the tests accept. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/oracle/trial.h"

static bool has_prefix(const struct instruction *insn, uint8_t prefix)
{
    return memchr(insn->bytes, prefix, insn->is.insn.raw.prefix_count);
}

bool host_reads_otherwise(const struct catalog *catalog, const struct instruction *insn)
{
    enum { SIZE_PREFIX = 0x66, PREFETCH_OPCODE = 0x0d };
    const ZydisDecodedInstruction *is = &insn->is.insn;
    bool is_64 = catalog->code_size == 8;
    if (!x86_model_is_amd(catalog->model))
        return false;
    if (is_64 && is->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE && !is_far(insn) &&
        has_prefix(insn, SIZE_PREFIX))
        return true;
    // clang-format off
    switch (is->mnemonic) {
    IS(CALL): IS(JMP): IS(LFS): IS(LGS): IS(LSS): /* AMD has no 64-bit far pointers */
        return uses_segment_register(insn) && is->operand_width == 64;
    IS(LOOPE): IS(LOOPNE): /* takes the condition from the prefix */
        return has_prefix(insn, X86_PREFIX_REP) || has_prefix(insn, X86_PREFIX_REPNE);
    IS(PAUSE): return is->raw.rex.B; /* exchanges R8 and RAX */
    IS(NOP): return is->opcode == PREFETCH_OPCODE;
    IS(VPEXTRD): IS(VPINSRD): return is->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX && is->raw.vex.W;
    default: return false;
    }
    // clang-format on
}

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

static unsigned forbidden_operands(const struct trial *trial)
{
    const struct x86_description *is = &trial->insn.is;
    unsigned count = 0;
    for (const ZydisDecodedOperand *operand = is->operands;
         operand < is->operands + is->insn.operand_count; operand++) {
        if (!is_memory(operand))
            continue;
        bool write = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        uint64_t address = trial_address(trial, operand);
        count += !twins_permit(trial->twins, address, write) ||
                 !twins_permit(trial->twins, address + operand->size / 8 - 1, write);
    }
    return count;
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

/* AMD's CPUs reach a wide operand in parts: they wrap each at 64 KiB, and skip unused ones. */
static bool may_skip_parts(const struct trial *trial)
{
    const ZydisDecodedInstruction *is = &trial->insn.is.insn;
    return x86_model_is_amd(trial->catalog->model) &&
           (is->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX || is_x87(&trial->insn)) &&
           (is->address_width == 16 || is->mnemonic == ZYDIS_MNEMONIC_VMOVDDUP);
}

/* An x87 store that raises an unmasked exception stores nothing, and some CPUs move only two bytes
 * of a selector on the stack, or of a 16-bit MOVSXD's source. XSAVE and XRSTOR may leave parts of
 * their area untouched. The engine asks for the whole operand first. */
static bool spared_a_fault(const struct trial *trial, const struct snapshot *native)
{
    enum { EXCEPTION_PENDING = 0x80 };
    return ((is_x87(&trial->insn) && native->xsave.legacy[FSW_AT] & EXCEPTION_PENDING) ||
            uses_segment_register(&trial->insn) || is_xsave_family(&trial->insn) ||
            may_skip_parts(trial) ||
            (is_named(&trial->insn, "movsxd") && trial->insn.is.insn.operand_width == 16)) &&
           forbidden_operands(trial);
}

static void allow_for_fault(const struct trial *trial, unsigned vector, struct leeway *leeway)
{
    const struct instruction *insn = &trial->insn;
    const ZydisDecodedInstruction *is = &insn->is.insn;
    bool string = is->meta.category == ZYDIS_CATEGORY_STRINGOP;
    leeway->flags = instruction_flags_changed(insn) & ~(string ? 0 : is->cpu_flags->tested);
    leeway->which_fault = vector != X86_VECTOR_PF && forbidden_operands(trial) &&
                          (vector == X86_VECTOR_MF || vector == X86_VECTOR_GP ||
                           vector == X86_VECTOR_XM || vector == X86_VECTOR_BR);
    /* Nothing says which of its two operands CMPS reads first. */
    leeway->which_fault |= string && is_named(insn, "cmps") && forbidden_operands(trial) > 1;
    /* The engine does not stop a repeat at its segment's limit. */
    leeway->which_fault |= string && vector == X86_VECTOR_GP && trial->catalog->code_size != 8;
    /* AMD raises #UD without fetching their ModRM byte. */
    leeway->which_fault |= is->mnemonic == ZYDIS_MNEMONIC_UD0 || is->mnemonic == ZYDIS_MNEMONIC_UD1;
    /* Zen 1 reads the outer stack's address before it checks the selector to return to. */
    leeway->which_fault |= x86_model_is_amd(trial->catalog->model) && vector == X86_VECTOR_PF &&
                           is_far(insn) && is->meta.category == ZYDIS_CATEGORY_RET;
    leeway->memory = works_in_pieces(insn);
    if (is->mnemonic == ZYDIS_MNEMONIC_POPA || is->mnemonic == ZYDIS_MNEMONIC_POPAD)
        leeway->gprs = ~(1u << X86_RSP);
    /* These stores may have entered MMX mode, or noted an exception, before they fault. */
    leeway->vectors = works_in_pieces(insn) || is->mnemonic == ZYDIS_MNEMONIC_VCVTPS2PH ||
                      (writes_from_mmx(insn) && forbidden_operands(trial));
    /* The engine lets a mask prevent faults in these too. */
    leeway->everything = is_masked(insn) && is_named(insn, "vextract");
    /* A CPU may touch more of an area than it restores. */
    leeway->everything |=
        vector == X86_VECTOR_PF && is_xsave_family(insn) && is_named(insn, "xrstor");
    leeway->fault_address = works_in_pieces(insn) || string || is_masked(insn);
}

/* Intel's fast strings see an overlap only in the linear addresses. */
static bool moves_onto_its_alias(const struct trial *trial)
{
    const struct x86_description *is = &trial->insn.is;
    if (is->insn.meta.category != ZYDIS_CATEGORY_STRINGOP || !is_named(&trial->insn, "movs"))
        return false;
    int64_t distance =
        trial_address(trial, &is->operands[0]) - trial_address(trial, &is->operands[1]);
    int apart = abs((int32_t)distance);
    return llabs(distance) >= 64 &&
           (apart < 64 || abs(apart - PAGE_REPEATING_FIRST * X86_PAGE_SIZE) < 64);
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
    leeway.memory |= moves_onto_its_alias(trial);
    return leeway;
}
