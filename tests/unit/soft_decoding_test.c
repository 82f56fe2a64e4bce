/* The engine's own split of an instruction into fields, and its cache of forms, against Zydis. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/oracle/trial.h"
#include "vmm/soft/form.h"

enum { KEPT_KEYS = 1 << 20 };

struct survey {
    struct dice dice;
    struct x86_model model;
    struct catalog *catalog;
    struct instruction insn;
    unsigned valid, repeated_keys;
    struct soft_forms forms;
    struct {
        uint64_t key, treatment;
    } kept[KEPT_KEYS];
};

static void expect(struct survey *survey, bool holds, const char *what)
{
    if (holds)
        return;
    twins_print_code(survey->insn.bytes, X86_MAX_INSN_LENGTH, 0, survey->catalog->code_size);
    fail_msg("in %u-bit code of seed %" PRIu64 ", not so: %s", 8 * survey->catalog->code_size,
             dice_seed(), what);
}
#define EXPECT(condition) expect(survey, condition, #condition)

static unsigned number_of(ZydisRegister reg)
{
    if (reg == ZYDIS_REGISTER_RIP || reg == ZYDIS_REGISTER_EIP)
        return X86_BASE_RIP;
    return gpr_number(reg) < 0 ? X86_NO_REGISTER : gpr_number(reg);
}

static void check_address(struct survey *survey, const struct x86_insn *ours,
                          const ZydisDecodedOperand *theirs)
{
    EXPECT(ours->has_memory && ours->address_size * 8 == survey->insn.is.insn.address_width);
    EXPECT(ours->base == number_of(theirs->mem.base));
    EXPECT(!x86_truncate(ours->displacement ^ theirs->mem.disp.value, ours->address_size));
    if (theirs->mem.type == ZYDIS_MEMOP_TYPE_VSIB)
        EXPECT(((ours->index == X86_NO_REGISTER ? X86_RSP : ours->index) | (ours->vvvv & 16)) ==
               ZydisRegisterGetId(theirs->mem.index));
    else
        EXPECT(ours->index == number_of(theirs->mem.index));
    EXPECT(theirs->mem.index == ZYDIS_REGISTER_NONE ||
           1 << ours->shift == (theirs->mem.scale ?: 1));
    EXPECT(theirs->mem.type == ZYDIS_MEMOP_TYPE_AGEN ||
           ours->segment == theirs->mem.segment - ZYDIS_REGISTER_ES);
}

static void check_register(struct survey *survey, const struct x86_insn *ours,
                           const struct soft_form *form, const ZydisDecodedOperand *theirs)
{
    ZydisRegister reg = theirs->reg.value;
    ZydisRegisterClass class = ZydisRegisterGetClass(reg);
    bool in_reg = theirs->encoding == ZYDIS_OPERAND_ENCODING_MODRM_REG;
    bool in_vvvv = theirs->encoding == ZYDIS_OPERAND_ENCODING_NDSNDD;
    if (!in_reg && !in_vvvv && theirs->encoding != ZYDIS_OPERAND_ENCODING_MODRM_RM &&
        theirs->encoding != ZYDIS_OPERAND_ENCODING_OPCODE) {
        EXPECT(form->action != SOFT_COPY || gpr_number(reg) <= X86_RBX);
        return;
    }
    unsigned field = in_reg ? ours->reg : in_vvvv ? ours->vvvv : ours->rm;
    unsigned use = in_reg ? form->reg_use : in_vvvv ? form->vvvv_use : form->rm_use;
    bool high_byte = reg >= ZYDIS_REGISTER_AH && reg <= ZYDIS_REGISTER_BH;
    if (class >= ZYDIS_REGCLASS_XMM && class <= ZYDIS_REGCLASS_ZMM)
        EXPECT(field == (unsigned)ZydisRegisterGetId(reg));
    if (gpr_number(reg) >= 0)
        EXPECT((field & 15) == gpr_number(reg) + 4u * high_byte);
    /* A register that a copy did not rename could be the host's stack or context. */
    EXPECT(form->action != SOFT_COPY || (use != 0) == (gpr_number(reg) >= 0));
}

static void check_operands(struct survey *survey, const struct x86_insn *ours,
                           const struct soft_form *form)
{
    const struct x86_description *is = &survey->insn.is;
    for (const ZydisDecodedOperand *operand = is->operands;
         operand < is->operands + is->insn.operand_count; operand++) {
        bool hidden = operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN;
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
            check_register(survey, ours, form, operand);
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && !hidden)
            check_address(survey, ours, operand);
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && form->action == SOFT_COPY) {
            EXPECT(!hidden && operand->size == 8 * form->base.memory_size);
            EXPECT(form->writes_memory == !!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE));
        }
    }
    unsigned size = is->insn.raw.imm[0].size / 8;
    EXPECT(!size || !x86_truncate(ours->immediate ^ is->insn.raw.imm[0].value.u, size));
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return dice_roll(&(struct dice){hash ^ value});
}

/* All that Zydis says, but for register numbers and constants. */
static uint64_t treatment_of(const struct x86_description *is)
{
    uint64_t hash;
    _Static_assert(sizeof is->form == sizeof hash, "a form is hashed as one word");
    memcpy(&hash, &is->form, sizeof hash);
    hash = mix(mix(hash, is->insn.meta.isa_set), is->insn.meta.exception_class);
    hash = mix(mix(hash, is->insn.cpu_flags->tested), is->insn.cpu_flags->modified);
    for (const ZydisDecodedOperand *operand = is->operands;
         operand < is->operands + is->insn.operand_count; operand++) {
        bool is_register = operand->type == ZYDIS_OPERAND_TYPE_REGISTER;
        hash = mix(hash, operand->type | operand->actions << 4 | operand->encoding << 12 |
                             (uint32_t)operand->size << 16);
        if (is_register)
            hash = mix(hash, operand->encoding ? ZydisRegisterGetClass(operand->reg.value)
                                               : operand->reg.value);
    }
    return hash;
}

static void check_key(struct survey *survey)
{
    struct x86_insn fields;
    x86_decode_fields(&fields, survey->insn.bytes, MOST_BYTES, survey->catalog->code_size);
    uint64_t key = x86_form_key(&fields), treatment = treatment_of(&survey->insn.is);
    __auto_type kept = &survey->kept[mix(0, key) % KEPT_KEYS];
    survey->repeated_keys += kept->key == key;
    EXPECT(kept->key != key || kept->treatment == treatment);
    kept->key = key, kept->treatment = treatment;
}

/* A key leaves out register numbers, so the cache may let a bad one by. The emulator checks those
 * of gathers and of control and debug registers. In a copy, the host refuses it or it is cut short.
 */
static bool has_only_bad_register(struct survey *survey, const struct x86_insn *ours)
{
    struct instruction low = survey->insn;
    unsigned family = ours->map << 8 | (ours->opcode & ~3);
    if (ours->encoding == X86_LEGACY)
        return family == 0x120;
    uint8_t *prefix = low.bytes;
    while (*prefix != 0xc4 && *prefix != 0xc5 && *prefix != 0x62)
        prefix++;
    prefix[1] |= *prefix == 0xc5 ? 0xc0 : *prefix == 0xc4 ? 0xe0 : 0xf0;
    prefix[2] |= *prefix == 0xc5 ? 0 : 0x40;
    prefix[3] |= *prefix == 0x62 ? 8 : 0;
    bool complex_into_source =
        ours->map == 6 && (ours->opcode & 0x7e) == 0x56 &&
        (ours->reg == ours->vvvv || (!ours->has_memory && ours->reg == ours->rm));
    bool tile = ours->encoding == X86_VEX && family == 0x248; /* AMX, which is never offered */
    return tile || family == 0x290 || family == 0x2a0 || family == 0x2c4 || complex_into_source ||
           instruction_describe(survey->catalog, &low);
}

static void check_instruction(struct survey *survey)
{
    const ZydisDecodedInstruction *is = &survey->insn.is.insn;
    struct x86_insn ours;
    struct soft_form form;
    unsigned code_size = survey->catalog->code_size;
    bool valid = instruction_describe(survey->catalog, &survey->insn);
    bool whole =
        soft_decode(&survey->forms, survey->insn.bytes, MOST_BYTES, code_size, &ours, &form);
    if (!valid) {
        EXPECT(!whole || !ours.form.mnemonic || has_only_bad_register(survey, &ours));
        /* Cut short, as by a page's end, it may not claim bytes that it was not given. */
        for (unsigned size = 1; size < X86_MAX_INSN_LENGTH; size++)
            EXPECT(
                !soft_decode(&survey->forms, survey->insn.bytes, size, code_size, &ours, &form) ||
                ours.length <= size);
        return;
    }
    /* The engine has nothing of Knights Corner's, XOP or 3DNow!. */
    if (is->opcode_map > ZYDIS_OPCODE_MAP_MAP6 || is->meta.isa_set == ZYDIS_ISA_SET_KNCJKBR) {
        EXPECT(!whole || (form.action == SOFT_EMULATE && !form.offered));
        return;
    }
    survey->valid++;
    EXPECT(whole && ours.length == is->length && ours.form.mnemonic == is->mnemonic);
    check_operands(survey, &ours, &form);
    check_key(survey);
    if (ours.encoding != X86_LEGACY && !works_in_pieces(&survey->insn) &&
        is->mnemonic != ZYDIS_MNEMONIC_VMASKMOVDQU)
        EXPECT((form.action == SOFT_COPY) ==
               catalog_offers(survey->catalog, &(struct form){.isa_set = is->meta.isa_set}));
    EXPECT(!soft_decode(&survey->forms, survey->insn.bytes, dice_below(&survey->dice, is->length),
                        code_size, &ours, &form));
}

/* Neighbours in a form come one after another, so that the cache is asked about them. */
static void survey_code(struct survey *survey, unsigned code_size)
{
    struct dice *dice = &survey->dice;
    struct error error;
    assert_true(x86_model_init(&survey->model, 1, NULL, 0, &error));
    /* Nothing runs here, so forms that this host lacks are translated too. */
    memset(survey->model.features, 0xff, sizeof survey->model.features);
    survey->dice = dice_start(code_size);
    survey->forms.model = &survey->model;
    const struct catalog *catalog = survey->catalog = catalog_create(&survey->model, code_size);
    for (unsigned round = 0; round < dice_rounds(OPCODE_CELLS + catalog->count); round++) {
        unsigned number = round % (OPCODE_CELLS + catalog->count);
        struct form form = number < catalog->count ? catalog->forms[number]
                                                   : form_of_cell(number - catalog->count, dice);
        struct fields fields = fields_draw(&form, code_size, dice);
        if (dice_one_in(dice, 4))
            fields_add_prefixes(&fields, dice);
        for (unsigned i = 0; i < (number < catalog->count ? 8 : 1); i++) {
            fields_encode(&fields, code_size, survey->insn.bytes);
            check_instruction(survey);
            fields_encode(&fields, code_size, survey->insn.bytes);
            survey->insn.bytes[dice_below(dice, fields.prefix_count + 7)] ^= 1
                                                                             << dice_below(dice, 8);
            check_instruction(survey);
            if (i % 2)
                fields = fields_draw(&form, code_size, dice);
        }
    }
    print_message("%u valid instructions, %u with a key seen before\n", survey->valid,
                  survey->repeated_keys);
    assert_true(survey->repeated_keys > survey->valid / 10);
}

static void decoding_of_64_bit_code_agrees_with_zydis(void **state)
{
    survey_code(*state, 8);
}

static void decoding_of_32_bit_code_agrees_with_zydis(void **state)
{
    survey_code(*state, 4);
}

static void decoding_of_16_bit_code_agrees_with_zydis(void **state)
{
    survey_code(*state, 2);
}

static int set_up(void **state)
{
    return !(*state = calloc(1, sizeof(struct survey)));
}

static int tear_down(void **state)
{
    free(((struct survey *)*state)->catalog);
    free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(decoding_of_64_bit_code_agrees_with_zydis, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(decoding_of_32_bit_code_agrees_with_zydis, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(decoding_of_16_bit_code_agrees_with_zydis, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
