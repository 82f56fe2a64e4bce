/* Random programs that end, read no undefined flag, and keep to the twins' memory.
 *
 * Each register has a role for the whole program. Pointers stay near the data and indexes small,
 * as only data registers may take any result. The stack lies out of the pointers' reach. */
#pragma once

#include "tests/unit/oracle/trial.h"

enum { MOST_FUNCTIONS = 4, FRAME_SIZE = 192 };

/* The forms that programs are made of. */
struct pools {
    const struct catalog *catalog;
    struct pool {
        unsigned count;
        const struct form **forms;
    } common, integer, vector;
};

struct function {
    unsigned start, cost, arguments;
    uint16_t flags_needed, flags_left;
};

struct program {
    const struct pools *pools;
    const struct catalog *catalog;
    struct dice *dice;
    struct snapshot start;
    unsigned word;                    /* the size of a pointer */
    uint16_t pointers, indexes, data; /* a bit for each register */
    unsigned counter;                 /* the register that only loops change */
    unsigned favourite;               /* the pointer in use, so that accesses come in runs */
    unsigned alignment, vector_odds, rare_odds;
    bool modifies_itself;

    unsigned first, entry, size; /* offsets in the code pages */
    uint8_t bytes[CODE_SIZE];
    struct note {
        uint8_t length;
        bool branches;
        uint16_t flags_defined, flags_read, flags_changed;
    } notes[CODE_SIZE];

    uint16_t flags_defined;
    unsigned pushed;    /* bytes between the stack's top and the frame's free space */
    unsigned weight;    /* how often the code in hand may run */
    unsigned cost;      /* how many instructions may */
    unsigned patchable; /* the offset of a constant that may change, or zero */
    bool counter_is_busy;
    unsigned function_count;
    struct function functions[MOST_FUNCTIONS];
};

void pools_init(struct pools *pools, const struct catalog *catalog);
void pools_free(struct pools *pools);

/* program.c. The program ends with INT3. */
void program_generate(struct program *program, const struct pools *pools, struct dice *dice);
void program_draw_inputs(const struct program *program, struct snapshot *cpu);

/* The flags that are sure to be read, and so must be right, if it goes on from `offset`. */
unsigned program_live_flags(const struct program *program, unsigned offset);

/* program_steps.c */
void program_add_random(struct program *program);
void program_move_pointer(struct program *program);
int64_t program_draw_pointer(const struct program *program);

/* program_assembly.c */
typedef ZydisEncoderOperand argument;
#define ASSEMBLE(program, mnemonic, ...)                                                           \
    program_assemble(program, ZYDIS_MNEMONIC_##mnemonic, (argument[3]){__VA_ARGS__})
void program_assemble(struct program *program, ZydisMnemonic mnemonic, const argument *arguments);
void program_add(struct program *program, const struct instruction *insn);
void program_add_bytes(struct program *program, const uint8_t *bytes, size_t size);

argument gpr(unsigned number, unsigned size);
argument constant(int64_t value);
argument memory_at_gpr(const struct program *program, unsigned base, int64_t displacement,
                       unsigned size);

/* A jump or call with the longest distance. Returns where it ends, for program_aim(). */
enum { OPCODE_CALL = 0xe8, OPCODE_JUMP = 0xe9, OPCODE_BRANCH = 0x80 };
unsigned program_add_jump(struct program *program, unsigned opcode);

/* Puts the code's own address in a register, or its offset in CS. Returns the same. */
unsigned program_load_address(struct program *program, unsigned reg);
void program_aim(struct program *program, unsigned end, unsigned target);
