/* Works out each form once, with Zydis, and keeps the answer. */
#include "vmm/soft/form.h"

#include "vmm/soft/emit.h"

/* Gives the few plain instructions that 64-bit mode lacks, or that hold a bare address, the fields
 * of an equal one with a ModRM byte. */
static void use_modrm_encoding(struct x86_insn *insn)
{
    unsigned opcode = insn->opcode;
    if (insn->encoding != X86_LEGACY || insn->map != 0)
        return;
    if (opcode == 0x82) {
        insn->opcode = 0x80;
    } else if (opcode >> 4 == 4) {
        insn->opcode = 0xff;
        insn->reg = opcode >> 3 & 1;
        insn->has_modrm = true;
    } else if (opcode >= 0xa0 && opcode <= 0xa3) {
        insn->opcode = 0x88 | ((opcode & 3) ^ 2);
        insn->has_modrm = true;
    }
}

static bool does_the_same(const struct x86_description *guest, const struct x86_description *host)
{
    if (host->insn.mnemonic != guest->insn.mnemonic ||
        host->insn.operand_count_visible != guest->insn.operand_count_visible)
        return false;
    for (unsigned i = 0; i < guest->insn.operand_count_visible; i++)
        if (host->operands[i].type != guest->operands[i].type ||
            host->operands[i].size != guest->operands[i].size)
            return false;
    return true;
}

/* Prefixes and the W bit mean other things in other modes. So try the possible encodings, and let
 * the allow-list judge the very one that the host would run. */
static bool find_host_encoding(const struct x86_model *model, const struct x86_description *guest,
                               const struct x86_insn *original, struct soft_form *form)
{
    struct x86_insn insn = *original;
    use_modrm_encoding(&insn);
    bool legacy = insn.encoding == X86_LEGACY;
    /* In the string compares, W only widens registers that does_the_same() cannot see. */
    insn.w &= insn.code_size == 8 || insn.map != 3 || insn.opcode >> 2 != 0x60 >> 2;
    form->repeat = legacy ? 0 : insn.repeat;
    for (unsigned i = 0; i < guest->insn.raw.prefix_count; i++)
        if (guest->insn.raw.prefixes[i].type == ZYDIS_PREFIX_TYPE_MANDATORY &&
            guest->insn.raw.prefixes[i].value == insn.repeat)
            form->repeat = insn.repeat;

    for (unsigned change = 0; change < (insn.code_size == 8 ? 1 : 2); change++) {
        uint8_t bytes[2 * X86_MAX_INSN_LENGTH];
        struct emitter out = {bytes};
        struct x86_description host;
        form->size_prefix = insn.size_prefix ^ (legacy && change);
        form->w = insn.w && !change;
        emit_copy(&out, &insn, form, insn.reg, insn.vvvv,
                  insn.has_memory ? at(HOST_ADDRESS, 0) : in(insn.rm), insn.rex);
        if (x86_describe(&host, bytes, out.at - bytes, 8, model) == X86_DECODED &&
            host.insn.length == out.at - bytes && does_the_same(guest, &host))
            return soft_allow(&host, form);
    }
    return false;
}

static unsigned units_of(const struct x86_description *description)
{
    const ZydisDecodedInstruction *insn = &description->insn;
    unsigned units = 0;
    if (insn->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX ||
        insn->meta.category == ZYDIS_CATEGORY_KMASK)
        return SOFT_AVX512;
    if (insn->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX)
        return insn->meta.isa_set == ZYDIS_ISA_SET_BMI1 || insn->meta.isa_set == ZYDIS_ISA_SET_BMI2
                   ? 0
                   : SOFT_AVX;
    if (insn->mnemonic == ZYDIS_MNEMONIC_FWAIT || insn->mnemonic == ZYDIS_MNEMONIC_EMMS ||
        (insn->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && insn->opcode >> 3 == 0xd8 >> 3))
        return SOFT_X87;
    if (insn->meta.isa_set == ZYDIS_ISA_SET_SSEMXCSR)
        return SOFT_SSE;
    /* From memory, these conversions name no XMM register, yet they use MXCSR. */
    if (insn->opcode_map == ZYDIS_OPCODE_MAP_0F && (insn->opcode & ~1) == 0x2c)
        units = SOFT_SSE;
    for (unsigned i = 0; i < insn->operand_count; i++) {
        const ZydisDecodedOperand *operand = &description->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
            continue;
        ZydisRegisterClass class = ZydisRegisterGetClass(operand->reg.value);
        units |= class == ZYDIS_REGCLASS_MMX   ? SOFT_X87
                 : class == ZYDIS_REGCLASS_XMM ? SOFT_SSE
                                               : 0;
    }
    return units;
}

static bool suppresses_faults(ZydisExceptionClass class)
{
    switch (class) {
    case ZYDIS_EXCEPTION_CLASS_E1:
    case ZYDIS_EXCEPTION_CLASS_E2:
    case ZYDIS_EXCEPTION_CLASS_E3:
    case ZYDIS_EXCEPTION_CLASS_E4:
    case ZYDIS_EXCEPTION_CLASS_E5:
    case ZYDIS_EXCEPTION_CLASS_E6:
    case ZYDIS_EXCEPTION_CLASS_E10:
    case ZYDIS_EXCEPTION_CLASS_E11: return true;
    default: return false;
    }
}

static void find_masking(const struct x86_description *guest, const struct x86_insn *insn,
                         struct soft_form *form)
{
    if (insn->encoding == X86_VEX &&
        guest->insn.meta.exception_class == ZYDIS_EXCEPTION_CLASS_AVX6 && insn->map == 2 &&
        (insn->opcode >> 2 == 0x2c >> 2 || (insn->opcode & ~2) == 0x8c)) {
        form->masking = SOFT_BY_SIGNS;
        form->element_size = (insn->opcode & 0x80 ? insn->w : insn->opcode & 1) ? 8 : 4;
        return;
    }
    /* These read their whole operand, whatever class Zydis gives them. */
    ZydisMnemonic mnemonic = insn->form.mnemonic;
    bool reads_all =
        mnemonic == ZYDIS_MNEMONIC_VGF2P8AFFINEQB || mnemonic == ZYDIS_MNEMONIC_VGF2P8AFFINEINVQB ||
        mnemonic == ZYDIS_MNEMONIC_VDBPSADBW || mnemonic == ZYDIS_MNEMONIC_VCVTNE2PS2BF16;
    if (!insn->mask || reads_all ||
        !(form->writes_memory || suppresses_faults(guest->insn.meta.exception_class)))
        return;
    const ZydisDecodedOperand *first = &guest->operands[0], *memory = first;
    while (memory->type != ZYDIS_OPERAND_TYPE_MEMORY)
        memory++;
    bool to_mask =
        first != memory && ZydisRegisterGetClass(first->reg.value) == ZYDIS_REGCLASS_MASK;
    unsigned lanes = guest->insn.avx.vector_length / memory->element_size;
    if (!to_mask && first->element_count < lanes)
        lanes = first->element_count;
    unsigned elements = memory->element_count < lanes ? memory->element_count : lanes;
    bool packed = guest->insn.meta.category == ZYDIS_CATEGORY_COMPRESS ||
                  guest->insn.meta.category == ZYDIS_CATEGORY_EXPAND;
    form->masking = packed ? SOFT_PACKED : SOFT_BY_OPMASK;
    form->element_size = form->base.memory_size / elements;
    form->mask_bits = guest->insn.avx.broadcast.mode ? lanes : elements;
}

static enum soft_action rewriting_of(const struct x86_model *model, const struct x86_insn *insn)
{
    bool is_far =
        insn->opcode == 0x9a || insn->opcode == 0xea || (insn->has_modrm && insn->reg & 1);
    bool segment = insn->map || insn->opcode < 0x20;
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_PREFETCH:
    case ZYDIS_MNEMONIC_PREFETCHNTA ... ZYDIS_MNEMONIC_PREFETCHWT1: return SOFT_NOP;
    case ZYDIS_MNEMONIC_LEA: return SOFT_LEA;
    case ZYDIS_MNEMONIC_JMP:
        return is_far ? SOFT_EMULATE : insn->has_modrm ? SOFT_JUMP_INDIRECT : SOFT_JUMP;
    case ZYDIS_MNEMONIC_CALL:
        return is_far ? SOFT_EMULATE : insn->has_modrm ? SOFT_CALL_INDIRECT : SOFT_CALL;
    case ZYDIS_MNEMONIC_RET: return insn->opcode <= 0xc3 ? SOFT_RETURN : SOFT_EMULATE;
    case ZYDIS_MNEMONIC_PUSH: return segment ? SOFT_EMULATE : SOFT_PUSH;
    case ZYDIS_MNEMONIC_POP: return segment || insn->has_memory ? SOFT_EMULATE : SOFT_POP;
    case ZYDIS_MNEMONIC_LEAVE: return SOFT_LEAVE;
    case ZYDIS_MNEMONIC_PUSHFD:
    case ZYDIS_MNEMONIC_PUSHFQ: return SOFT_PUSH_FLAGS;
    case ZYDIS_MNEMONIC_CLI: return SOFT_CLI;
    case ZYDIS_MNEMONIC_STI: return SOFT_STI;
    case ZYDIS_MNEMONIC_CLD: return SOFT_CLD;
    case ZYDIS_MNEMONIC_CLAC: return SOFT_CLAC;
    case ZYDIS_MNEMONIC_STAC: return SOFT_STAC;
    case ZYDIS_MNEMONIC_SWAPGS: return SOFT_SWAPGS;
    case ZYDIS_MNEMONIC_RDTSC: return SOFT_RDTSC;
    case ZYDIS_MNEMONIC_PAUSE: return SOFT_PAUSE;
    case ZYDIS_MNEMONIC_RDTSCP:
        return x86_model_has(model, X86_FEATURE_RDTSCP) ? SOFT_RDTSC : SOFT_EMULATE;
    default:
        if (insn->map == 0 && ((insn->opcode | 1) == 0xa5 || (insn->opcode | 1) == 0xab))
            return SOFT_STRING;
        return insn->encoding == X86_LEGACY && insn->map < 2 && insn->opcode >> 4 == 7 + insn->map
                   ? SOFT_BRANCH
                   : SOFT_EMULATE;
    }
}

static void judge(const struct x86_model *model, const struct x86_description *guest,
                  const struct x86_insn *insn, struct soft_form *form)
{
    form->action = rewriting_of(model, insn);
    if (form->action == SOFT_BRANCH || form->action == SOFT_PUSH_FLAGS)
        form->flags_read = guest->insn.cpu_flags->tested & X86_ARITHMETIC_FLAGS;
    if (form->action != SOFT_EMULATE || !soft_is_offered(model, guest))
        return;
    form->offered = true;
    form->units = units_of(guest);
    if (!find_host_encoding(model, guest, insn, form))
        return;
    /* These two would show the guest the host's address of the last x87 instruction. */
    bool leaks = form->base.mnemonic == ZYDIS_MNEMONIC_FNSTENV ||
                 form->base.mnemonic == ZYDIS_MNEMONIC_FNSAVE;
    form->size_prefix &= !(leaks && form->w); /* so that it alone tells where they lie */
    form->action = leaks ? SOFT_STEP : SOFT_COPY;
    if (insn->has_memory)
        find_masking(guest, insn, form);
}

static enum x86_decoding learn_form(const struct x86_model *model, const uint8_t *bytes,
                                    size_t size, struct x86_insn *insn, struct soft_form *form)
{
    struct x86_description guest;
    uint64_t key = x86_form_key(insn);
    enum x86_decoding result = x86_describe(&guest, bytes, size, insn->code_size, model);
    if (result != X86_DECODED)
        return result;
    if (x86_decode_finish(insn, &guest.form, bytes, size) != X86_DECODED ||
        insn->length != guest.insn.length)
        return X86_INVALID;
    *form = (struct soft_form){.key = key, .base = guest.form};
    judge(model, &guest, insn, form);
    return X86_DECODED;
}

bool soft_decode(struct soft_forms *forms, const uint8_t *bytes, size_t size, unsigned code_size,
                 struct x86_insn *insn, struct soft_form *form)
{
    enum x86_decoding result = x86_decode_fields(insn, bytes, size, code_size);
    if (result == X86_DECODED) {
        uint64_t key = x86_form_key(insn);
        struct soft_form *kept = &forms->by_hash[(key * 0x9e3779b97f4a7c15 >> 32) % SOFT_FORMS];
        result = kept->key == key ? x86_decode_finish(insn, &kept->base, bytes, size)
                                  : learn_form(forms->model, bytes, size, insn, kept);
        *form = *kept;
    }
    if (result == X86_INVALID) { /* it depends on all the bytes, and on none beyond them */
        *insn = (struct x86_insn){.code_size = code_size, .length = size};
        *form = (struct soft_form){.action = SOFT_EMULATE};
    } else if (result == X86_DECODED && form->action == SOFT_COPY) {
        use_modrm_encoding(insn);
    }
    return result != X86_TRUNCATED;
}
