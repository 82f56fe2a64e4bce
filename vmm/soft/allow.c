/* The allow-list, which is the security boundary. The host runs a guest's instruction only if it
 * belongs to a listed set, and every operand, hidden ones included, is one that we control. */
#include "vmm/soft/form.h"

#define SET(name) case ZYDIS_ISA_SET_##name
#define EVEX_SETS(name) SET(name##_128) : SET(name##_256) : SET(name##_512)
#define HAS(feature) x86_model_has(model, X86_FEATURE_##feature)
#define IS(name) case ZYDIS_MNEMONIC_##name

enum { LARGEST_OPERAND = 108 }; /* FRSTOR's */

/* The sets that mix plain instructions with system ones are listed by instruction. */
static bool is_plain_integer(const ZydisDecodedInstruction *insn)
{
    // clang-format off
    switch (insn->mnemonic) {
    IS(ADC): IS(ADD): IS(AND): IS(CMP): IS(OR): IS(SBB): IS(SUB): IS(TEST): IS(XOR):
    IS(INC): IS(DEC): IS(NEG): IS(NOT): IS(MUL): IS(IMUL): IS(DIV): IS(IDIV):
    IS(ROL): IS(ROR): IS(RCL): IS(RCR): IS(SHL): IS(SHR): IS(SAR): IS(SHLD): IS(SHRD):
    IS(BSF): IS(BSR): IS(BT): IS(BTC): IS(BTR): IS(BTS): IS(BSWAP):
    IS(CBW): IS(CWDE): IS(CDQE): IS(CWD): IS(CDQ): IS(CQO):
    IS(MOV): IS(MOVSX): IS(MOVSXD): IS(MOVZX): IS(XCHG): IS(XADD): IS(CMPXCHG): IS(CMPXCHG8B):
    IS(CLC): IS(STC): IS(CMC): return true;
    default: return insn->meta.category == ZYDIS_CATEGORY_SETCC;
    }
    // clang-format on
}

static bool is_evex_offered(const struct x86_model *model, ZydisISASet set)
{
    // clang-format off
    switch (set) {
    EVEX_SETS(AVX512F): SET(AVX512F_128N): SET(AVX512F_SCALAR): SET(AVX512F_KOP): return true;
    EVEX_SETS(AVX512BW): SET(AVX512BW_128N): SET(AVX512BW_KOP): return HAS(AVX512BW);
    EVEX_SETS(AVX512DQ): SET(AVX512DQ_128N): SET(AVX512DQ_SCALAR): SET(AVX512DQ_KOP):
        return HAS(AVX512DQ);
    EVEX_SETS(AVX512CD): return HAS(AVX512CD);
    EVEX_SETS(AVX512_BF16): return HAS(AVX512_BF16);
    EVEX_SETS(AVX512_FP16): SET(AVX512_FP16_128N): SET(AVX512_FP16_SCALAR): return HAS(AVX512_FP16);
    EVEX_SETS(AVX512_BITALG): return HAS(AVX512_BITALG);
    EVEX_SETS(AVX512_GFNI): return HAS(GFNI);
    EVEX_SETS(AVX512_IFMA): return HAS(AVX512_IFMA);
    EVEX_SETS(AVX512_VAES): return HAS(VAES);
    EVEX_SETS(AVX512_VBMI): return HAS(AVX512_VBMI);
    EVEX_SETS(AVX512_VBMI2): return HAS(AVX512_VBMI2);
    EVEX_SETS(AVX512_VNNI): return HAS(AVX512_VNNI);
    EVEX_SETS(AVX512_VPCLMULQDQ): return HAS(VPCLMULQDQ);
    EVEX_SETS(AVX512_VPOPCNTDQ): return HAS(AVX512_VPOPCNTDQ);
    default: return false;
    }
    // clang-format on
}

bool soft_is_offered(const struct x86_model *model, const struct x86_description *description)
{
    const ZydisDecodedInstruction *insn = &description->insn;
    // clang-format off
    switch (insn->meta.isa_set) {
    SET(I86): SET(I186): SET(I386): SET(I486REAL): SET(PENTIUMREAL): SET(LONGMODE):
        return is_plain_integer(insn);
    SET(CMOV): SET(X87): SET(FCMOV): SET(FCOMI): SET(PENTIUMMMX):
    SET(SSE): SET(SSEMXCSR): SET(SSE2): SET(SSE2MMX): return true;
    SET(LAHF): return HAS(LAHF) || insn->machine_mode != ZYDIS_MACHINE_MODE_LONG_64;
    SET(SSE3): SET(SSE3X87): return HAS(SSE3);
    SET(SSSE3): SET(SSSE3MMX): return HAS(SSSE3);
    SET(SSE4): return HAS(SSE4_1);
    SET(SSE42): return HAS(SSE4_2);
    SET(CMPXCHG16B): return HAS(CX16);
    SET(POPCNT): return HAS(POPCNT);
    SET(LZCNT): return HAS(LZCNT);
    SET(MOVBE): return HAS(MOVBE);
    SET(BMI1): return HAS(BMI1);
    SET(BMI2): return HAS(BMI2);
    SET(ADOX_ADCX): return HAS(ADX);
    SET(RDRAND): return HAS(RDRAND);
    SET(RDSEED): return HAS(RDSEED);
    SET(AES): SET(AVXAES): return HAS(AES);
    SET(PCLMULQDQ): return HAS(PCLMUL);
    SET(SHA): return HAS(SHA);
    SET(GFNI): SET(AVX_GFNI): return HAS(GFNI);
    SET(AVX): return HAS(AVX);
    SET(AVX2): SET(AVX2GATHER): return HAS(AVX2);
    SET(F16C): return HAS(F16C);
    SET(FMA): return HAS(FMA);
    SET(VAES): return HAS(VAES);
    SET(VPCLMULQDQ): return HAS(VPCLMULQDQ);
    SET(AVX_VNNI): return HAS(AVX_VNNI);
    SET(AVX_IFMA): return HAS(AVX_IFMA);
    SET(AVX_NE_CONVERT): return HAS(AVX_NE_CONVERT);
    default: return HAS(AVX512F) && is_evex_offered(model, insn->meta.isa_set);
    }
    // clang-format on
}

static bool allow_general_register(const ZydisDecodedOperand *operand, struct soft_form *form)
{
    bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    unsigned width = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
    /* BSF and BSR keep their destination when the source is zero. */
    bool replaces = operand->actions == ZYDIS_OPERAND_ACTION_WRITE && width >= 32 &&
                    form->base.mnemonic != ZYDIS_MNEMONIC_BSF &&
                    form->base.mnemonic != ZYDIS_MNEMONIC_BSR;
    unsigned use = (replaces ? 0 : SOFT_READS) | (writes ? SOFT_WRITES : 0) |
                   (width == 8 ? SOFT_BYTE : 0) | (width == 64 ? SOFT_WHOLE : 0);
    switch (operand->encoding) {
    case ZYDIS_OPERAND_ENCODING_MODRM_REG: form->reg_use = use; return true;
    case ZYDIS_OPERAND_ENCODING_MODRM_RM:
    case ZYDIS_OPERAND_ENCODING_OPCODE: form->rm_use = use; return true;
    case ZYDIS_OPERAND_ENCODING_NDSNDD: form->vvvv_use = use; return true;
    default: break;
    }
    /* An implied register must be one that the host holds in its own place. */
    unsigned number =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value) -
        ZYDIS_REGISTER_RAX;
    if (number > X86_RBX)
        return false;
    form->implied_writes |= writes << number;
    return true;
}

static bool allow_register(const ZydisDecodedOperand *operand, struct soft_form *form)
{
    switch (ZydisRegisterGetClass(operand->reg.value)) {
    case ZYDIS_REGCLASS_GPR8:
    case ZYDIS_REGCLASS_GPR16:
    case ZYDIS_REGCLASS_GPR32:
    case ZYDIS_REGCLASS_GPR64: return allow_general_register(operand, form);
    case ZYDIS_REGCLASS_X87:
    case ZYDIS_REGCLASS_MMX:
    case ZYDIS_REGCLASS_XMM:
    case ZYDIS_REGCLASS_YMM:
    case ZYDIS_REGCLASS_ZMM:
    case ZYDIS_REGCLASS_MASK:
    case ZYDIS_REGCLASS_FLAGS: return true;
    default:
        return operand->reg.value == ZYDIS_REGISTER_MXCSR ||
               operand->reg.value == ZYDIS_REGISTER_X87CONTROL ||
               operand->reg.value == ZYDIS_REGISTER_X87STATUS ||
               operand->reg.value == ZYDIS_REGISTER_X87TAG;
    }
}

static bool allow_operand(const ZydisDecodedOperand *operand, struct soft_form *form)
{
    switch (operand->type) {
    case ZYDIS_OPERAND_TYPE_IMMEDIATE: return !operand->imm.is_relative;
    case ZYDIS_OPERAND_TYPE_REGISTER: return allow_register(operand, form);
    case ZYDIS_OPERAND_TYPE_MEMORY:
        form->reads_memory = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ;
        form->writes_memory = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        return operand->encoding == ZYDIS_OPERAND_ENCODING_MODRM_RM &&
               operand->mem.type == ZYDIS_MEMOP_TYPE_MEM && operand->size >= 8 &&
               operand->size <= 8 * LARGEST_OPERAND && operand->size == 8 * form->base.memory_size;
    default: return false;
    }
}

bool soft_allow(const struct x86_description *host, struct soft_form *form)
{
    const ZydisAccessedFlags *flags = host->insn.cpu_flags;
    uint32_t written = flags->modified | flags->set_0 | flags->set_1 | flags->undefined;
    if (host->insn.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED ||
        (flags->tested | written) & ~X86_ARITHMETIC_FLAGS)
        return false;
    form->flags_read = flags->tested;
    form->flags_written = written;
    for (unsigned i = 0; i < host->insn.operand_count; i++)
        if (!allow_operand(&host->operands[i], form))
            return false;

    // clang-format off
    switch (host->insn.mnemonic) {
    IS(BT): IS(BTC): IS(BTR): IS(BTS): form->bit_index = form->reads_memory && form->reg_use; break;
    IS(ROL): IS(ROR): IS(RCL): IS(RCR): IS(SHL): IS(SHR): IS(SAR): IS(SHLD): IS(SHRD):
        form->shifts = true;
        break;
    default: break;
    }
    // clang-format on
    return true;
}
