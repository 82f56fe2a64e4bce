/* Decoding in two steps. Splitting an instruction into fields is quick. What it is, and how long
 * its immediates are, comes from Zydis and is the same for all instructions of one form, so
 * callers that decode much keep forms by key. */
#pragma once

#include <Zydis/Zydis.h>
#include <stdbool.h>
#include <stddef.h>

#include "vmm/x86/arch.h"

enum x86_encoding { X86_LEGACY, X86_VEX, X86_EVEX };
enum { X86_BASE_RIP = 16, X86_NO_REGISTER = 17 };
enum { X86_PREFIX_REPNE = 0xf2, X86_PREFIX_REP = 0xf3 };

/* All sizes are in bytes. */
struct x86_form {
    uint16_t mnemonic;    /* ZydisMnemonic */
    uint16_t memory_size; /* of the explicit memory operand */
    uint8_t operand_size;
    uint8_t immediate_size[2];
    uint8_t short_displacement_scale;
};

struct x86_insn {
    int64_t displacement;
    int64_t immediate; /* sign-extended */
    struct x86_form form;
    uint16_t second_immediate;
    uint8_t length, code_size, address_size;
    uint8_t encoding;           /* enum x86_encoding */
    uint8_t map, opcode;        /* map 1 is 0F, 2 is 0F 38 and 3 is 0F 3A */
    uint8_t reg, rm, vvvv;      /* with their extension bits; `rm` may come from the opcode */
    uint8_t base, index, shift; /* an EVEX vector index has its fifth bit in `vvvv` */
    uint8_t segment;            /* enum x86_segment_name */
    uint8_t repeat;             /* 0 or a prefix; VEX and EVEX imply this and `size_prefix` */
    uint8_t vector_length;      /* the L bits */
    uint8_t mask;               /* EVEX's aaa */
    bool has_modrm, has_memory, has_sib, short_displacement;
    bool rex, w, lock, size_prefix, zeroing, broadcast;
};

enum x86_decoding { X86_DECODED, X86_TRUNCATED, X86_INVALID };

/* Fills all but the form and the immediates. At most X86_MAX_INSN_LENGTH bytes are looked at. */
enum x86_decoding x86_decode_fields(struct x86_insn *insn, const uint8_t *bytes, size_t size,
                                    unsigned code_size);

/* Never zero. Instructions with one key differ in register numbers and constants alone. */
uint64_t x86_form_key(const struct x86_insn *insn);

/* Completes an instruction with its form. */
enum x86_decoding x86_decode_finish(struct x86_insn *insn, const struct x86_form *form,
                                    const uint8_t *bytes, size_t size);

struct x86_description {
    ZydisDecodedInstruction insn;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    struct x86_form form;
};

struct x86_model;

/* Zydis's view of an instruction on a CPU of that model. Slow. */
enum x86_decoding x86_describe(struct x86_description *description, const uint8_t *bytes,
                               size_t size, unsigned code_size, const struct x86_model *model);
