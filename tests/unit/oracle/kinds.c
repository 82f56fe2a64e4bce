#include "tests/unit/oracle/kinds.h"

int gpr_number(ZydisRegister reg)
{
    unsigned number =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg) - ZYDIS_REGISTER_RAX;
    return number < 16 ? (int)number : -1;
}

unsigned instruction_flags_changed(const struct instruction *insn)
{
    const ZydisAccessedFlags *flags = insn->is.insn.cpu_flags;
    return (flags->modified | flags->set_0 | flags->set_1 | flags->undefined) &
           X86_ARITHMETIC_FLAGS;
}

unsigned instruction_flags_replaced(const struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    bool shifts =
        is->meta.category == ZYDIS_CATEGORY_SHIFT || is->meta.category == ZYDIS_CATEGORY_ROTATE;
    const ZydisDecodedOperand *count =
        &insn->is.operands[shifts ? is->operand_count_visible - 1 : 0];
    if (is->attributes & (ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE) ||
        (shifts && (count->type != ZYDIS_OPERAND_TYPE_IMMEDIATE ||
                    !(count->imm.value.u & (is->operand_width == 64 ? 63 : 31)))))
        return 0;
    return instruction_flags_changed(insn);
}

bool is_memory(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN;
}

const ZydisDecodedOperand *instruction_memory(const struct instruction *insn)
{
    for (unsigned i = 0; i < insn->is.insn.operand_count_visible; i++)
        if (is_memory(&insn->is.operands[i]))
            return &insn->is.operands[i];
    return NULL;
}

int bit_offset_register(const struct instruction *insn)
{
    const ZydisDecodedOperand *second = &insn->is.operands[1];
    bool tests_bit =
        insn->is.insn.mnemonic >= ZYDIS_MNEMONIC_BT && insn->is.insn.mnemonic <= ZYDIS_MNEMONIC_BTS;
    return tests_bit && second->type == ZYDIS_OPERAND_TYPE_REGISTER ? gpr_number(second->reg.value)
                                                                    : -1;
}

bool is_xsave_family(const struct instruction *insn)
{
    ZydisISASet set = insn->is.insn.meta.isa_set;
    return set == ZYDIS_ISA_SET_FXSAVE || set == ZYDIS_ISA_SET_FXSAVE64 ||
           (set >= ZYDIS_ISA_SET_XSAVE && set <= ZYDIS_ISA_SET_XSAVES && instruction_memory(insn));
}

bool names_segment_register(const struct instruction *insn, unsigned actions)
{
    for (const ZydisDecodedOperand *operand = insn->is.operands;
         operand < insn->is.operands + insn->is.insn.operand_count; operand++)
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->actions & actions &&
            ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_SEGMENT)
            return true;
    return false;
}

bool is_far(const struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    return is->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
           (is->mnemonic >= ZYDIS_MNEMONIC_IRET && is->mnemonic <= ZYDIS_MNEMONIC_IRETQ);
}

bool uses_segment_register(const struct instruction *insn)
{
    return is_far(insn) || names_segment_register(insn, ZYDIS_OPERAND_ACTION_MASK_READ |
                                                            ZYDIS_OPERAND_ACTION_MASK_WRITE);
}

bool involves_host_kernel(ZydisMnemonic mnemonic)
{
    // clang-format off
    switch (mnemonic) {
    IS(INT): IS(INT1): IS(SYSCALL): IS(SYSENTER): IS(SYSEXIT): IS(SYSRET):
    IS(SGDT): IS(SIDT): IS(SLDT): IS(STR): IS(SMSW): return true;
    default: return false;
    }
    // clang-format on
}

bool always_faults(const ZydisDecodedInstruction *is)
{
    // clang-format off
    switch (is->mnemonic) {
    IS(UD0): IS(UD1): IS(UD2): IS(RSM): IS(CLI): IS(STI): IS(LGDT): return true;
    default:
        return is->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED || is->meta.category == ZYDIS_CATEGORY_IO ||
               is->meta.category == ZYDIS_CATEGORY_IOSTRINGOP;
    }
    // clang-format on
}

bool depends_on_ring(const struct instruction *insn)
{
    // clang-format off
    switch (insn->is.insn.mnemonic) {
    IS(POPF): IS(POPFD): IS(POPFQ): IS(LAR): IS(LSL): IS(VERR): IS(VERW): return true;
    default: return always_faults(&insn->is.insn) || uses_segment_register(insn);
    }
    // clang-format on
}

bool varies_by_itself(ZydisMnemonic mnemonic)
{
    // clang-format off
    switch (mnemonic) {
    IS(RDRAND): IS(RDSEED): IS(RDTSC): IS(RDTSCP): IS(RDMSR): IS(WRMSR): IS(CPUID): IS(RDPID):
    IS(XGETBV): return true;
    default: return false;
    }
    // clang-format on
}

bool locks_memory(const struct instruction *insn)
{
    return insn->is.insn.attributes & ZYDIS_ATTRIB_HAS_LOCK ||
           insn->is.insn.mnemonic == ZYDIS_MNEMONIC_XCHG;
}

bool saves_x87_pointers(const struct instruction *insn)
{
    return is_xsave_family(insn) || insn->is.insn.mnemonic == ZYDIS_MNEMONIC_FNSTENV ||
           insn->is.insn.mnemonic == ZYDIS_MNEMONIC_FNSAVE;
}

bool is_x87(const struct instruction *insn)
{
    return insn->is.insn.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT &&
           insn->is.insn.opcode >> 3 == 0xd8 >> 3;
}

bool works_in_pieces(const struct instruction *insn)
{
    const ZydisDecodedOperand *memory = instruction_memory(insn);
    bool all_registers = !insn->is.insn.opcode_map && insn->is.insn.opcode >> 1 == 0x60 >> 1;
    return is_xsave_family(insn) || is_far(insn) || all_registers ||
           (memory &&
            (memory->mem.type == ZYDIS_MEMOP_TYPE_VSIB || (is_x87(insn) && memory->size > 64)));
}
