/* Every form of instruction that Zydis knows, found by trying the whole opcode space, and random
 * instructions of a form. Nothing here relies on the engine's own decoder or allow-list. */
#pragma once

#include "tests/unit/oracle/dice.h"
#include "vmm/x86/decode.h"
#include "vmm/x86/model.h"

enum { MOST_BYTES = 32 };

/* An instruction's encoding. Register numbers include their extension bits. */
struct fields {
    uint8_t prefixes[X86_MAX_INSN_LENGTH], prefix_count;
    uint8_t encoding, map, opcode;
    uint8_t implied; /* none, 66, F3 or F2 */
    uint8_t mod, reg, rm, scale, index, base, vvvv, length, mask;
    bool w, rex, short_vex, zeroing, broadcast;
    uint8_t tail[12]; /* displacement and immediates */
};

struct form {
    uint8_t encoding, map, opcode, implied, length;
    bool w, memory;
    uint8_t regs, rms; /* a bit for each value of the field that gives this mnemonic */
    uint16_t mnemonic, isa_set;
};

struct catalog {
    const struct x86_model *model;
    unsigned code_size, count;
    struct form forms[];
};

struct instruction {
    uint8_t bytes[MOST_BYTES];
    struct x86_description is;
};

/* Free it with free(). */
struct catalog *catalog_create(const struct x86_model *model, unsigned code_size);

/* Whether the model has the form's extension. */
bool catalog_offers(const struct catalog *catalog, const struct form *form);

/* Names the extensions that the engine knows and this host lacks. */
void catalog_print_missing(const struct x86_model *model);

/* encode.c */
void fields_encode(const struct fields *fields, unsigned code_size, uint8_t bytes[MOST_BYTES]);

/* May well be invalid, or another instruction. */
struct fields fields_draw(const struct form *form, unsigned code_size, struct dice *dice);
void fields_add_prefixes(struct fields *fields, struct dice *dice);

/* Any cell of the opcode space, its undefined maps included. */
enum { OPCODE_CELLS = 3 * 8 * 4 * 256 };
struct form form_of_cell(unsigned cell, struct dice *dice);

/* Both return whether the instruction is valid. */
bool instruction_build(const struct catalog *catalog, const struct fields *fields,
                       struct instruction *insn);
bool instruction_describe(const struct catalog *catalog, struct instruction *insn);

void instruction_draw(const struct catalog *catalog, const struct form *form, struct dice *dice,
                      struct instruction *insn);
