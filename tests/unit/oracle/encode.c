/* Instructions from fields, with every redundant encoding that an assembler would avoid. */
#include <string.h>

#include "tests/unit/oracle/catalog.h"

static uint8_t *put_legacy(const struct fields *f, unsigned extension, unsigned code_size,
                           uint8_t *at)
{
    if (f->implied)
        *at++ = (uint8_t[]){0, 0x66, 0xf3, 0xf2}[f->implied];
    if (code_size == 8 && (f->rex || f->w || extension))
        *at++ = 0x40 | f->w << 3 | extension;
    if (f->map % 4)
        *at++ = 0x0f;
    if (f->map % 4 > 1)
        *at++ = f->map % 4 == 2 ? 0x38 : 0x3a;
    return at;
}

static uint8_t *put_vector(const struct fields *f, unsigned extension, unsigned code_size,
                           uint8_t *at)
{
    /* Outside 64-bit mode, R and X would make it another instruction. */
    unsigned inverted = (~extension & 7) << 5 | (code_size == 8 ? 0 : 0xc0);
    unsigned tail = f->w << 7 | (~f->vvvv & 15) << 3 | f->implied;
    if (f->encoding == X86_EVEX) {
        *at++ = 0x62;
        *at++ = inverted | (~f->reg & 16) | f->map;
        *at++ = tail | 4;
        *at++ =
            f->zeroing << 7 | f->length << 5 | f->broadcast << 4 | (~f->vvvv & 16) >> 1 | f->mask;
    } else if (f->short_vex && f->map == 1 && !f->w && !(extension & 3)) {
        *at++ = 0xc5;
        *at++ = (inverted & (code_size == 8 ? 0x80 : 0xc0)) | tail | (f->length & 1) << 2;
    } else {
        *at++ = 0xc4;
        *at++ = inverted | f->map;
        *at++ = tail | (f->length & 1) << 2;
    }
    return at;
}

void fields_encode(const struct fields *f, unsigned code_size, uint8_t bytes[MOST_BYTES])
{
    uint8_t all[2 * MOST_BYTES] = {0}, *at = mempcpy(all, f->prefixes, f->prefix_count);
    bool has_sib = f->mod != 3 && f->rm % 8 == 4;
    unsigned x = f->mod == 3 && f->encoding == X86_EVEX ? f->rm >> 4 : f->index >> 3 & 1;
    unsigned extension = (f->reg & 8) >> 1 | x << 1 | ((has_sib ? f->base : f->rm) >> 3 & 1);
    at = (f->encoding == X86_LEGACY ? put_legacy : put_vector)(f, extension, code_size, at);
    *at++ = f->opcode;
    *at++ = f->mod << 6 | f->reg % 8 << 3 | f->rm % 8;
    if (has_sib)
        *at++ = f->scale << 6 | f->index % 8 << 3 | f->base % 8;
    memcpy(at, f->tail, sizeof f->tail);
    memcpy(bytes, all, MOST_BYTES);
}

static void draw_prefixes(struct fields *f, unsigned code_size, struct dice *dice)
{
    bool legacy = f->encoding == X86_LEGACY;
    if (dice_one_in(dice, code_size == 2 ? 2 : 6))
        f->prefixes[f->prefix_count++] = 0x67;
    if (dice_one_in(dice, 6))
        f->prefixes[f->prefix_count++] = PICK(dice, 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x64, 0x65, 0x65);
    if (legacy && f->mod != 3 && dice_one_in(dice, 4))
        f->prefixes[f->prefix_count++] = 0xf0;
    if (legacy && dice_one_in(dice, 10))
        f->prefixes[f->prefix_count++] = PICK(dice, 0x66, 0x66, 0xf2, 0xf3);
    /* A REX that another prefix follows counts for nothing. */
    if (f->prefix_count && code_size == 8 && dice_one_in(dice, 16)) {
        memmove(f->prefixes + 1, f->prefixes, f->prefix_count++);
        f->prefixes[0] = 0x40 + dice_below(dice, 16);
    }
}

struct fields fields_draw(const struct form *form, unsigned code_size, struct dice *dice)
{
    uint64_t bits = dice_roll(dice);
    bool evex = form->encoding == X86_EVEX, plain = dice_one_in(dice, 4);
    unsigned high = plain || (code_size != 8 && !dice_one_in(dice, 8)) ? 0 : evex ? 24 : 8;
    struct fields f = {.encoding = form->encoding,
                       .map = form->map,
                       .opcode = form->opcode,
                       .implied = form->implied,
                       .length = form->length,
                       .w = form->w,
                       .scale = bits & 3,
                       .index = bits >> 2 & (7 | (high & 8)),
                       .base = bits >> 8 & (7 | (high & 8)),
                       .vvvv = bits >> 13 & 1 ? bits >> 14 & (7 | high) : 0,
                       .mask = bits >> 19 & 3 ? bits >> 21 & 7 : 0,
                       .rex = !plain && bits >> 24 & 1,
                       .short_vex = bits >> 25 & 1,
                       .zeroing = bits >> 26 & 1,
                       .broadcast = (bits >> 27 & 3) == 0};
    f.mod = form->memory ? dice_below(dice, 3) : 3;
    f.reg = dice_bit_of(dice, form->regs) | (bits >> 32 & high);
    f.rm = dice_bit_of(dice, form->rms) | (bits >> 40 & high);
    if (form->memory && dice_one_in(dice, 3))
        f.rm = 4;
    else if (form->memory && dice_one_in(dice, 6))
        f.mod = 0, f.rm = 5;
    if (evex && f.broadcast && !form->memory)
        f.length = bits >> 48 & 3; /* the rounding mode */
    dice_fill(dice, f.tail, sizeof f.tail);
    draw_prefixes(&f, code_size, dice);
    return f;
}

void fields_add_prefixes(struct fields *f, struct dice *dice)
{
    for (unsigned count = dice_below(dice, PICK(dice, 1, 3, 11)); count; count--)
        f->prefixes[f->prefix_count++] = PICK(dice, 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67,
                                              0xf0, 0xf2, 0xf3, 0x48, 0x47);
}

struct form form_of_cell(unsigned cell, struct dice *dice)
{
    uint64_t bits = dice_roll(dice);
    return (struct form){.opcode = cell % 256,
                         .implied = cell / 256 % 4,
                         .map = cell / 1024 % 8,
                         .encoding = cell / 8192,
                         .length = bits & 3,
                         .w = bits & 4,
                         .memory = bits & 8,
                         .regs = 0xff,
                         .rms = 0xff};
}

/* Zydis 4.1 takes R13D for the base of an address that has none. */
static void correct_missing_base(struct x86_description *is)
{
    for (unsigned i = 0; i < is->insn.operand_count_visible; i++) {
        ZydisDecodedOperand *operand = &is->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && is->insn.raw.modrm.mod == 0 &&
            operand->mem.base == ZYDIS_REGISTER_R13D) {
            operand->mem.base = ZYDIS_REGISTER_NONE;
            operand->mem.disp.value = is->insn.raw.disp.value;
        }
    }
}

bool instruction_describe(const struct catalog *catalog, struct instruction *insn)
{
    if (x86_describe(&insn->is, insn->bytes, sizeof insn->bytes, catalog->code_size,
                     catalog->model) != X86_DECODED)
        return false;
    correct_missing_base(&insn->is);
    return true;
}

bool instruction_build(const struct catalog *catalog, const struct fields *fields,
                       struct instruction *insn)
{
    fields_encode(fields, catalog->code_size, insn->bytes);
    return instruction_describe(catalog, insn);
}

void instruction_draw(const struct catalog *catalog, const struct form *form, struct dice *dice,
                      struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    struct fields fields;
    do
        fields = fields_draw(form, catalog->code_size, dice);
    while (!instruction_build(catalog, &fields, insn) || is->mnemonic != form->mnemonic);
    if (!is->raw.imm[0].size)
        return;
    struct instruction other = *insn;
    dice_fill(dice, other.bytes + is->raw.imm[0].offset, is->length - is->raw.imm[0].offset);
    if (instruction_describe(catalog, &other))
        *insn = other;
}
