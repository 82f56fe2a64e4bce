#include "vmm/x86/decode.h"
#include "vmm/x86/model.h"

static void init_decoder(ZydisDecoder *decoder, unsigned code_size, const struct x86_model *model)
{
    if (code_size == 8)
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    else if (code_size == 4)
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
    else
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);

    /* Without these extensions, their encodings are older instructions, mostly NOPs. */
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_MPX, false);
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_CET, false);
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_CLDEMOTE, false);
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_IPREFETCH, false);
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_LZCNT,
                           x86_model_has(model, X86_FEATURE_LZCNT));
    ZydisDecoderEnableMode(decoder, ZYDIS_DECODER_MODE_TZCNT,
                           x86_model_has(model, X86_FEATURE_BMI1));
}

enum x86_decoding x86_describe(struct x86_description *description, const uint8_t *bytes,
                               size_t size, unsigned code_size, const struct x86_model *model)
{
    ZydisDecoder decoder;
    ZydisDecoderContext context;
    ZydisDecodedInstruction *insn = &description->insn;
    init_decoder(&decoder, code_size, model);
    ZyanStatus status = ZydisDecoderDecodeInstruction(&decoder, &context, bytes, size, insn);
    if (ZYAN_SUCCESS(status))
        status = ZydisDecoderDecodeOperands(&decoder, &context, insn, description->operands,
                                            insn->operand_count);
    if (status == ZYDIS_STATUS_NO_MORE_DATA || status == ZYDIS_STATUS_INSTRUCTION_TOO_LONG)
        return X86_TRUNCATED;
    if (!ZYAN_SUCCESS(status) || insn->encoding == ZYDIS_INSTRUCTION_ENCODING_XOP ||
        insn->encoding == ZYDIS_INSTRUCTION_ENCODING_3DNOW ||
        insn->encoding == ZYDIS_INSTRUCTION_ENCODING_MVEX)
        return X86_INVALID;

    description->form = (struct x86_form){
        .mnemonic = insn->mnemonic,
        .operand_size = insn->operand_width / 8,
        .immediate_size = {insn->raw.imm[0].size / 8, insn->raw.imm[1].size / 8},
        .short_displacement_scale = context.cd8_scale ? context.cd8_scale : 1,
    };
    for (unsigned i = 0; i < insn->operand_count_visible; i++)
        if (description->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            description->form.memory_size = description->operands[i].size / 8;
    return X86_DECODED;
}
