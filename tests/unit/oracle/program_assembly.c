/* Appends instructions, and follows which flags are defined. */
#include <string.h>

#include "tests/unit/oracle/program.h"

void program_add(struct program *program, const struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    unsigned read = is->cpu_flags->tested & X86_ARITHMETIC_FLAGS;
    assert_true(program->size + is->length <= CODE_SIZE);
    assert_int_equal(read & ~program->flags_defined, 0);
    memcpy(program->bytes + program->size, insn->bytes, is->length);
    program->notes[program->size] =
        (struct note){is->length, is->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE,
                      program->flags_defined, read, instruction_flags_changed(insn)};
    program->size += is->length;
    program->cost += program->weight;
    program->flags_defined |= instruction_flags_replaced(insn);
    program->flags_defined &= ~is->cpu_flags->undefined;
}

void program_add_bytes(struct program *program, const uint8_t *bytes, size_t size)
{
    struct instruction insn = {0};
    memcpy(insn.bytes, bytes, size);
    assert_true(instruction_describe(program->catalog, &insn));
    program_add(program, &insn);
}

void program_assemble(struct program *program, ZydisMnemonic mnemonic, const argument *arguments)
{
    ZydisEncoderRequest request = {.machine_mode = machine_mode_of(program->catalog->code_size),
                                   .mnemonic = mnemonic};
    uint8_t bytes[X86_MAX_INSN_LENGTH];
    ZyanUSize size = sizeof bytes;
    for (unsigned i = 0; i < 3 && arguments[i].type; i++)
        request.operands[request.operand_count++] = arguments[i];
    if (!ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes, &size)))
        fail_msg("cannot encode %s", ZydisMnemonicGetString(mnemonic));
    program_add_bytes(program, bytes, size);
}

argument gpr(unsigned number, unsigned size)
{
    ZydisRegister first = size == 8   ? ZYDIS_REGISTER_RAX
                          : size == 4 ? ZYDIS_REGISTER_EAX
                                      : ZYDIS_REGISTER_AX;
    return (argument){.type = ZYDIS_OPERAND_TYPE_REGISTER, .reg.value = first + number};
}

argument constant(int64_t value)
{
    return (argument){.type = ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.s = value};
}

argument memory_at_gpr(const struct program *program, unsigned base, int64_t displacement,
                       unsigned size)
{
    return (argument){.type = ZYDIS_OPERAND_TYPE_MEMORY,
                      .mem = {.base = gpr(base, program->word).reg.value,
                              .displacement = displacement,
                              .size = size}};
}

unsigned program_add_jump(struct program *program, unsigned opcode)
{
    bool escaped = opcode < OPCODE_CALL;
    program_add_bytes(program, (uint8_t[]){0x0f, opcode} + !escaped, 1 + escaped);
    return program->size;
}

unsigned program_load_address(struct program *program, unsigned reg)
{
    if (program->word == 8)
        program_add_bytes(program, (uint8_t[]){0x48 | reg / 8 << 2, 0x8d, reg % 8 << 3 | 5}, 3);
    else
        ASSEMBLE(program, MOV, gpr(reg, 4), constant(0));
    return program->size | (program->word == 8 ? 0 : 1u << 31);
}

void program_aim(struct program *program, unsigned end, unsigned target)
{
    bool absolute = end >> 31;
    unsigned size = absolute || program->catalog->code_size != 2 ? 4 : 2;
    uint32_t value =
        absolute ? CODE_START + target - snapshot_base(&program->start, X86_CS) : target - end;
    memcpy(program->bytes + end % CODE_SIZE - size, &value, size);
}
