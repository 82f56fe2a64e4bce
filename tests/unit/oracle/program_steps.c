/* A program's straight-line steps: random instructions that respect the registers' roles. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/oracle/program.h"

static bool is_fit_for_programs(const struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    if (is->meta.isa_set == ZYDIS_ISA_SET_AVX && is->opcode == 0x77)
        return is->machine_mode == ZYDIS_MACHINE_MODE_LONG_64; /* see plant() on VZEROALL */
    return !involves_host_kernel(is->mnemonic) && !depends_on_ring(insn) &&
           !varies_by_itself(is->mnemonic) && !saves_x87_pointers(insn) &&
           is->meta.branch_type == ZYDIS_BRANCH_TYPE_NONE &&
           is->meta.category != ZYDIS_CATEGORY_INTERRUPT &&
           is->meta.category != ZYDIS_CATEGORY_RDWRFSGS;
}

static bool is_integer(const struct instruction *insn)
{
    for (unsigned i = 0; i < insn->is.insn.operand_count; i++) {
        const ZydisDecodedOperand *operand = &insn->is.operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && gpr_number(operand->reg.value) < 0 &&
            ZydisRegisterGetClass(operand->reg.value) != ZYDIS_REGCLASS_FLAGS)
            return false;
    }
    return true;
}

/* Compilers use these most, and traces keep their flags in ways of their own. */
static bool is_common(const struct instruction *insn)
{
    switch (insn->is.insn.mnemonic) {
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_XOR: return true;
    default: return false;
    }
}

static void pool_add(struct pool *pool, const struct catalog *catalog, const struct form *form)
{
    if (!pool->forms)
        pool->forms = calloc(catalog->count, sizeof(void *));
    pool->forms[pool->count++] = form;
}

void pools_init(struct pools *pools, const struct catalog *catalog)
{
    struct dice dice = {0};
    *pools = (struct pools){.catalog = catalog};
    for (const struct form *form = catalog->forms; form < catalog->forms + catalog->count; form++) {
        struct instruction insn;
        if (!catalog_offers(catalog, form))
            continue;
        instruction_draw(catalog, form, &dice, &insn);
        if (!is_fit_for_programs(&insn))
            continue;
        pool_add(is_integer(&insn) ? &pools->integer : &pools->vector, catalog, form);
        if (is_integer(&insn) && is_common(&insn))
            pool_add(&pools->common, catalog, form);
    }
}

void pools_free(struct pools *pools)
{
    free(pools->common.forms);
    free(pools->integer.forms);
    free(pools->vector.forms);
}

static bool has_role(uint16_t role, ZydisRegister reg)
{
    return gpr_number(reg) >= 0 && role >> gpr_number(reg) & 1;
}

static int64_t draw_step(const struct program *program)
{
    return dice_around(program->dice, PICK(program->dice, 16, 64, 64, 300)) &
           -(int64_t)program->alignment;
}

int64_t program_draw_pointer(const struct program *program)
{
    struct dice *dice = program->dice;
    unsigned page = dice_one_in(dice, 4) ? dice_below(dice, DATA_PAGES) : 1 + dice_below(dice, 4);
    int64_t offset = dice_one_in(dice, 3) ? draw_step(program) : dice_below(dice, X86_PAGE_SIZE);
    return DATA_START - snapshot_base(&program->start, X86_DS) +
           ((page * X86_PAGE_SIZE + offset) & -(int64_t)program->alignment);
}

static void draw_address(struct program *program, struct fields *fields)
{
    struct dice *dice = program->dice;
    if (dice_one_in(dice, 5))
        program->favourite = dice_bit_of(dice, program->pointers);
    unsigned base = dice_one_in(dice, 6) ? X86_RSP : program->favourite;
    bool indexed = base != X86_RSP && dice_one_in(dice, 4);
    fields->base = base;
    fields->index = indexed ? dice_bit_of(dice, program->indexes) : X86_RSP;
    fields->scale = dice_one_in(dice, 2) ? fields->scale : 0;
    fields->rm = indexed || dice_one_in(dice, 8) ? 4 : base;
    if (dice_one_in(dice, 8))
        fields->mod = 0, fields->base = fields->rm = X86_RBP;
}

/* Rewrites the displacement, and returns whether the operand then keeps to its place. */
static bool confine_explicit(struct program *program, struct instruction *insn)
{
    const ZydisDecodedInstruction *is = &insn->is.insn;
    const ZydisDecodedOperand *operand = instruction_memory(insn);
    ZydisRegister base = operand->mem.base, index = operand->mem.index;
    bool on_stack = gpr_number(base) == X86_RSP, fixed = gpr_number(base) < 0;
    int64_t wanted =
        on_stack ? program->pushed + (dice_below(program->dice, FRAME_SIZE) & -program->alignment)
        : fixed  ? program_draw_pointer(program)
                 : draw_step(program);
    /* AMD's CPUs reach a wide operand in parts, and wrap each at 64 KiB. */
    if (is->address_width == 16)
        return snapshot_base(&program->start, X86_DS) && !locks_memory(insn) && operand->size <= 64;
    if (locks_memory(insn))
        wanted &= -16;
    if (fixed && base != ZYDIS_REGISTER_NONE)
        wanted -= CODE_START + program->size + is->length;
    if (is->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX && is->raw.disp.size == 8)
        wanted /= insn->is.form.short_displacement_scale;
    memcpy(insn->bytes + is->raw.disp.offset, &wanted, is->raw.disp.size / 8);
    instruction_describe(program->catalog, insn);

    bool plain = index == ZYDIS_REGISTER_NONE && operand->mem.segment < ZYDIS_REGISTER_FS &&
                 bit_offset_register(insn) < 0;
    if (locks_memory(insn) && operand->size > 8)
        return fixed && plain;
    if (on_stack)
        return plain && operand->mem.disp.value >= program->pushed &&
               operand->mem.disp.value + operand->size / 8 <= program->pushed + FRAME_SIZE;
    return (fixed || has_role(program->pointers, base)) &&
           (index == ZYDIS_REGISTER_NONE || has_role(program->indexes, index)) &&
           (bit_offset_register(insn) < 0 || program->indexes >> bit_offset_register(insn) & 1);
}

static bool respects_roles(struct program *program, const struct instruction *insn,
                           const ZydisDecodedOperand *operand)
{
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return (operand->mem.segment != ZYDIS_REGISTER_CS || program->word == 8) &&
               (operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN ||
                has_role(program->pointers, operand->mem.base));
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER || gpr_number(operand->reg.value) < 0 ||
        !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) ||
        has_role(program->data, operand->reg.value))
        return true;
    /* A pointer's low 16 bits can be anything. */
    bool advances = insn->is.insn.meta.category == ZYDIS_CATEGORY_STRINGOP &&
                    gpr_number(operand->reg.value) >= X86_RSI;
    bool narrow = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value) <= 16;
    return has_role(program->pointers, operand->reg.value) && (advances || narrow);
}

static bool try_form(struct program *program, const struct form *form)
{
    struct instruction insn;
    const ZydisDecodedInstruction *is = &insn.is.insn;
    struct fields fields = fields_draw(form, program->catalog->code_size, program->dice);
    if (form->memory)
        draw_address(program, &fields);
    if (!instruction_build(program->catalog, &fields, &insn) || is->mnemonic != form->mnemonic ||
        !is_fit_for_programs(&insn) || host_reads_otherwise(program->catalog, &insn) ||
        is->cpu_flags->tested & X86_ARITHMETIC_FLAGS & ~program->flags_defined)
        return false;
    for (unsigned i = 0; i < is->operand_count; i++)
        if (!respects_roles(program, &insn, &insn.is.operands[i]))
            return false;
    if (instruction_memory(&insn) && !confine_explicit(program, &insn))
        return false;
    if (is->attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)) {
        /* See moves_onto_its_alias(). A program's pointers are not known ahead. */
        bool may_differ = !x86_model_is_amd(program->catalog->model) && (is->opcode & ~1) == 0xa4;
        if (!(program->data >> X86_RCX & 1) || may_differ)
            return false;
        ASSEMBLE(program, MOV, gpr(X86_RCX, 4), constant(1 + dice_below(program->dice, 40)));
    }
    program_add(program, &insn);
    return true;
}

void program_add_random(struct program *program)
{
    const struct pools *pools = program->pools;
    struct dice *dice = program->dice;
    for (;;) {
        const struct pool *pool = dice_one_in(dice, program->vector_odds) ? &pools->vector
                                  : dice_one_in(dice, program->rare_odds) ? &pools->integer
                                                                          : &pools->common;
        const struct form *form = pool->forms[dice_below(dice, pool->count)];
        for (unsigned attempt = 0; attempt < 8; attempt++)
            if (try_form(program, form))
                return;
    }
}

static void move_index(struct program *program)
{
    struct dice *dice = program->dice;
    argument index = gpr(dice_bit_of(dice, program->indexes), program->word);
    argument narrow = gpr(gpr_number(index.reg.value), 4);
    switch (dice_below(dice, 4)) {
    case 0: ASSEMBLE(program, ADD, index, constant(draw_step(program))); break;
    case 1: ASSEMBLE(program, SUB, index, constant(program->alignment)); break;
    case 2: ASSEMBLE(program, AND, narrow, constant(0x70)); break;
    default: ASSEMBLE(program, MOVZX, narrow, memory_at_gpr(program, X86_RSP, program->pushed, 1));
    }
}

void program_move_pointer(struct program *program)
{
    struct dice *dice = program->dice;
    unsigned size = dice_one_in(dice, 8) ? 4 : program->word;
    unsigned other =
        dice_one_in(dice, 2) ? program->favourite : dice_bit_of(dice, program->pointers);
    argument to = gpr(program->favourite, size), from = gpr(other, size);
    int64_t step = draw_step(program), fresh = program_draw_pointer(program);
    switch (dice_below(dice, 12)) {
    case 0 ... 1: ASSEMBLE(program, ADD, to, constant(step)); break;
    case 2: ASSEMBLE(program, SUB, to, constant(step)); break;
    case 3: ASSEMBLE(program, LEA, to, memory_at_gpr(program, other, step, program->word)); break;
    case 4:
        program_assemble(program, PICK(dice, ZYDIS_MNEMONIC_INC, ZYDIS_MNEMONIC_DEC),
                         (argument[3]){to});
        break;
    case 5:
        program_assemble(program, PICK(dice, ZYDIS_MNEMONIC_MOV, ZYDIS_MNEMONIC_XCHG),
                         (argument[3]){to, from});
        break;
    case 6: ASSEMBLE(program, AND, to, constant(-64)); break;
    case 7:
        ASSEMBLE(program, PUSH, gpr(other, program->word));
        ASSEMBLE(program, POP, gpr(program->favourite, program->word));
        break;
    case 8 ... 9: move_index(program); break;
    default: ASSEMBLE(program, MOV, to, constant(fresh + (size == 8 && step > 0 ? RIG_ALIAS : 0)));
    }
}
