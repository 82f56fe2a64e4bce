/* What the translator does with each form of instruction. */
#pragma once

#include "vmm/x86/decode.h"
#include "vmm/x86/model.h"

enum soft_action {
    SOFT_EMULATE, /* which is also how anything unknown gets its #UD */
    SOFT_COPY,
    SOFT_STEP, /* a copy that needs the run loop's help */
    SOFT_NOP,
    SOFT_LEA,
    SOFT_JUMP,
    SOFT_BRANCH,
    SOFT_CALL,
    SOFT_JUMP_INDIRECT,
    SOFT_CALL_INDIRECT,
    SOFT_RETURN,
    SOFT_PUSH,
    SOFT_POP,
    SOFT_LEAVE,
    SOFT_PUSH_FLAGS,
    SOFT_CLI,
    SOFT_STI,
    SOFT_CLD,
    SOFT_CLAC,
    SOFT_STAC,
    SOFT_SWAPGS,
    SOFT_RDTSC,
    SOFT_PAUSE,
    SOFT_STRING,

    /* What a trace makes of a call that it follows, and of the jumps and returns in the callee. */
    SOFT_INLINED_CALL,
    SOFT_INLINED_RETURN,
    SOFT_EXPECTED_JUMP, /* an indirect one, whose likely target is known */
    SOFT_TAIL_CALL,     /* any other; the host makes the call only now */
};

/* What the guest's kernel must have switched on. */
enum soft_unit { SOFT_X87 = 1, SOFT_SSE = 2, SOFT_AVX = 4, SOFT_AVX512 = 8 };

/* How a register field uses a general register; zero if it names none. */
enum { SOFT_READS = 1, SOFT_WRITES = 2, SOFT_BYTE = 4, SOFT_WHOLE = 8 };

/* Which bytes of a memory operand are really touched. */
enum soft_masking {
    SOFT_UNMASKED,
    SOFT_BY_SIGNS,  /* of the vector that vvvv names */
    SOFT_BY_OPMASK, /* mask bit i governs element i modulo their number */
    SOFT_PACKED,    /* as many elements from the start as there are mask bits */
};

struct soft_form {
    uint64_t key;
    struct x86_form base;
    uint16_t flags_read, flags_written;
    uint8_t action;  /* enum soft_action */
    uint8_t units;   /* enum soft_unit */
    uint8_t masking; /* enum soft_masking */
    uint8_t element_size, mask_bits;
    uint8_t reg_use, rm_use, vvvv_use;
    uint8_t implied_writes; /* a bit for each of RAX to RBX */
    bool reads_memory, writes_memory;
    bool offered;   /* by the guest's CPU model */
    bool shifts;    /* by a count that may be zero, and then leaves the flags alone */
    bool bit_index; /* BT and its kin, whose register reaches past the memory operand */

    /* The host's encoding of a copy, where that is not the guest's. */
    uint8_t repeat;
    bool size_prefix, w;
};

enum { SOFT_FORMS = 1 << 13 };

struct soft_forms {
    const struct x86_model *model;
    struct soft_form by_hash[SOFT_FORMS];
};

/* An invalid instruction comes back as one to emulate. Returns false if `size` bytes are too few.
 * A copy's fields come back changed to those of its 64-bit encoding. */
bool soft_decode(struct soft_forms *forms, const uint8_t *bytes, size_t size, unsigned code_size,
                 struct x86_insn *insn, struct soft_form *form);

/* The allow-list. Whether the model has the instruction's extension, and whether the host may run
 * the 64-bit instruction that is described, in which case `form` learns its operands. */
bool soft_is_offered(const struct x86_model *model, const struct x86_description *description);
bool soft_allow(const struct x86_description *host, struct soft_form *form);
