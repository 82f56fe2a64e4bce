/* Keeps the guest's arithmetic flags, which our own code overwrites in the host's. Saving them
 * takes five instructions. A trace mostly keeps a recipe instead, and repeats the guest's compare
 * or sum on the few paths that want its flags. */
#include "vmm/soft/translation.h"

enum { LAHF = 0x9f, SETO_AL = 0xc0900f, ADD_AL_127 = 0x7f04, SAHF = 0x9e };
enum { LEFT, RIGHT };

void emit_save_flags(struct emitter *out)
{
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, in(X86_RAX));
    emit_bytes(out, LAHF, 1);
    emit_bytes(out, SETO_AL, 3);
    emit_op(out, 4, OP_STORE, X86_RAX, CONTEXT(flags));
    emit_op(out, 8, OP_LOAD, X86_RAX, in(HOST_SCRATCH));
}

void emit_load_flags(struct emitter *out)
{
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, in(X86_RAX));
    emit_op(out, 4, OP_LOAD, X86_RAX, CONTEXT(flags));
    emit_bytes(out, ADD_AL_127, 2); /* overflows if SETO gave 1 */
    emit_bytes(out, SAHF, 1);
    emit_op(out, 8, OP_LOAD, X86_RAX, in(HOST_SCRATCH));
}

void start_flags(struct translation *t)
{
    t->flags = (struct flags){.in_context = true};
}

/* For an instruction that names only registers and constants, and writes every flag. */
static struct recipe recipe_for(const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    const struct soft_form *form = &step->form;
    bool has_constant = insn->form.immediate_size[0], reg_first = !has_constant && insn->opcode & 2;
    unsigned left = !insn->has_modrm ? X86_RAX : reg_first ? insn->reg : insn->rm;
    unsigned right = has_constant ? X86_NO_REGISTER : reg_first ? insn->rm : insn->reg;
    bool high_byte = !insn->rex && ((form->rm_use & SOFT_BYTE && insn->rm >= 4) ||
                                    (form->reg_use & SOFT_BYTE && insn->reg >= 4));
    bool is_byte = form->rm_use & SOFT_BYTE || (!insn->has_modrm && !(insn->opcode & 1));
    struct recipe recipe = {.valid = !insn->has_memory && !high_byte,
                            .has_constant = has_constant,
                            .size = is_byte ? 1 : insn->form.operand_size,
                            .guests = {left, right},
                            .constant = (int32_t)insn->immediate};
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_CMP: recipe.operation = DO_CMP; break;
    case ZYDIS_MNEMONIC_TEST: recipe.operation = DO_AND; break;
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
        recipe.operation = insn->form.mnemonic == ZYDIS_MNEMONIC_ADD ? DO_ADD : DO_SUB;
        recipe.undo = recipe.operation == DO_ADD ? DO_SUB : DO_ADD;
        recipe.has_undo = true;
        recipe.valid &= left != right;
        break;
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_XOR: /* the flags depend only on the result */
        recipe.operation = DO_OR;
        recipe.has_constant = true;
        recipe.constant = 0;
        recipe.guests[RIGHT] = X86_NO_REGISTER;
        break;
    default: recipe.valid = false;
    }
    for (unsigned side = LEFT; recipe.valid && side <= RIGHT; side++)
        if (recipe.guests[side] != X86_NO_REGISTER)
            recipe.operands[side] = guest_gpr(recipe.guests[side]);
    return recipe;
}

static void emit_operation(struct emitter *out, const struct recipe *recipe, unsigned operation,
                           unsigned reg)
{
    if (recipe->has_constant)
        emit_op_constant(out, recipe->size, operation, in(reg), recipe->constant);
    else
        emit_op(out, recipe->size, operation * 8 + (recipe->size == 1 ? 2 : 3), reg,
                recipe->operands[RIGHT]);
}

static void emit_recipe(struct emitter *out, const struct recipe *recipe)
{
    struct operand left = recipe->operands[LEFT];
    bool in_place = recipe->operation == DO_CMP && !left.memory && recipe->size > 1;
    if (!in_place)
        emit_op(out, 8, OP_LOAD, HOST_SCRATCH, left);
    if (recipe->has_undo)
        emit_operation(out, recipe, recipe->undo, HOST_SCRATCH);
    emit_operation(out, recipe, recipe->operation, in_place ? left.base : HOST_SCRATCH);
}

/* Called before each instruction. If it overwrites an operand of the recipe, that operand is first
 * saved in the context. */
void protect_recipe(struct translation *t, const struct step *step)
{
    struct recipe *recipe = &t->flags.recipe;
    if (!step->live_before || t->flags.in_context || t->flags.are_zero)
        recipe->valid = false;
    /* An instruction that writes flags is done with the old ones before it writes a register. */
    if (!recipe->valid || (step->action == SOFT_COPY && step->form.flags_written))
        return;
    unsigned written = registers_written(step);
    for (unsigned side = LEFT; side <= RIGHT; side++) {
        if (!(written >> recipe->guests[side] & 1))
            continue;
        struct operand kept = at(HOST_CONTEXT, CONTEXT_OFFSET(flag_operands) + 8 * (int32_t)side);
        emit_op(t->out, 8, OP_STORE, emit_gpr_value(t->out, recipe->guests[side], HOST_SCRATCH),
                kept);
        if (side == LEFT && recipe->guests[RIGHT] == recipe->guests[LEFT]) {
            recipe->operands[RIGHT] = kept;
            recipe->guests[RIGHT] = X86_NO_REGISTER;
        }
        recipe->operands[side] = kept;
        recipe->guests[side] = X86_NO_REGISTER;
    }
}

void note_flags_written(struct translation *t, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    ZydisMnemonic mnemonic = insn->form.mnemonic;
    t->flags = (struct flags){
        .in_host = true,
        .tell_zero = mnemonic == ZYDIS_MNEMONIC_CMP || mnemonic == ZYDIS_MNEMONIC_TEST ||
                     mnemonic == ZYDIS_MNEMONIC_SUB || mnemonic == ZYDIS_MNEMONIC_AND,
        .are_zero = mnemonic == ZYDIS_MNEMONIC_XOR && step->form.reg_use && step->form.rm_use &&
                    insn->reg == insn->rm,
    };
    if (step->recipe_pays)
        t->flags.recipe = recipe_for(step);
}

void store_flags(struct translation *t, struct emitter *out)
{
    const struct flags *flags = &t->flags;
    if (flags->in_context)
        return;
    if (flags->are_zero) {
        emit_op(out, 4, OP_STORE_CONSTANT, 0, CONTEXT(flags));
        emit_bytes(out, (X86_ZF | X86_PF | X86_FLAGS_ALWAYS_SET) << 8, 4);
    } else if (flags->in_host || flags->recipe.valid) {
        if (!flags->in_host)
            emit_recipe(out, &flags->recipe);
        if (t->head && out != t->stubs)
            emit_save_flags(out);
        else
            emit_jump(out, AS_CALL, t->cache->thunks.save_flags);
    }
}

void keep_flags(struct translation *t, unsigned live)
{
    if (!live)
        return;
    store_flags(t, t->out);
    t->flags.in_context = true;
}

void clobber_flags(struct translation *t, unsigned live)
{
    if (!live)
        t->flags = (struct flags){.in_context = t->flags.in_context};
    else if (!t->head || !(t->flags.recipe.valid || t->flags.are_zero))
        keep_flags(t, live);
    t->flags.in_host = false;
}

void need_flags(struct translation *t)
{
    if (t->flags.in_host)
        return;
    if (t->flags.are_zero)
        emit_op(t->out, 4, OP_CMP, HOST_SCRATCH, in(HOST_SCRATCH));
    else if (t->flags.recipe.valid)
        emit_recipe(t->out, &t->flags.recipe);
    else if (t->head)
        emit_load_flags(t->out);
    else
        emit_jump(t->out, AS_CALL, t->cache->thunks.load_flags);
    t->flags.in_host = true;
}
