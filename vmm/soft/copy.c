/* Copies an instruction, with its registers renamed and its memory operand made the host's. */
#include "vmm/soft/translation.h"
#include "vmm/x86/emulate.h"

enum { REG, RM, VVVV, FIELDS };

struct field {
    uint8_t use, guest, host;
    bool borrowed; /* `host` stands in for a register that lives in the context */
};

static bool is_high_byte(const struct x86_insn *insn, const struct field *field)
{
    return field->use & SOFT_BYTE && !insn->rex && field->guest >= 4;
}

/* Whether the instruction does to memory just what it does to a register. */
static bool can_work_in_context(const struct x86_insn *insn, unsigned use)
{
    if (insn->encoding != X86_LEGACY || (use & SOFT_WRITES && !(use & SOFT_WHOLE)))
        return false;
    switch (x86_opcode(insn)) {
    case 0x00 ... 0x3b:
    case 0x63 ... 0x6b:
    case 0x80 ... 0x85:
    case 0x88 ... 0x8b:
    case 0xc0 ... 0xc7:
    case 0xd0 ... 0xd3:
    case 0xf6 ... 0xff:
    case 0x140 ... 0x14f:
    case 0x1af:
    case 0x1b6 ... 0x1b7:
    case 0x1be ... 0x1bf: return true;
    default: return false;
    }
}

static bool is_taken(const struct field *fields, unsigned host)
{
    for (unsigned i = 0; i < FIELDS; i++)
        if (fields[i].use && fields[i].host == host)
            return true;
    return false;
}

/* Finds host registers for the fields that have none. With both scratch registers gone it takes
 * one of the guest's, and returns it. */
static unsigned borrow_registers(struct translation *t, struct field *fields, bool has_memory)
{
    struct emitter *out = t->out;
    unsigned spilled = HOST_NONE;
    for (unsigned i = 0; i < FIELDS; i++) {
        struct field *field = &fields[i];
        if (!field->use || field->host != HOST_NONE)
            continue;
        for (unsigned j = 0; j < i; j++)
            if (fields[j].borrowed && fields[j].guest == field->guest)
                field->host = fields[j].host;
        if (field->host == HOST_NONE && !is_taken(fields, HOST_SCRATCH)) {
            field->host = HOST_SCRATCH;
        } else if (field->host == HOST_NONE && !has_memory && !is_taken(fields, HOST_ADDRESS)) {
            field->host = HOST_ADDRESS;
            free_address_register(t);
        } else if (field->host == HOST_NONE) {
            field->host = spilled = X86_RSI; /* no other field names it, and no copy implies it */
            emit_op(out, 8, OP_STORE, spilled, CONTEXT(scratch));
        }
        field->borrowed = true;
        if (field->use & SOFT_READS)
            emit_op(out, 8, OP_LOAD, field->host, context_gpr(field->guest));
    }
    return spilled;
}

static void return_registers(struct emitter *out, const struct field *fields, unsigned spilled)
{
    for (unsigned i = 0; i < FIELDS; i++)
        if (fields[i].borrowed && fields[i].use & SOFT_WRITES)
            emit_op(out, 8, OP_STORE, fields[i].host, context_gpr(fields[i].guest));
    if (spilled != HOST_NONE)
        emit_op(out, 8, OP_LOAD, spilled, CONTEXT(scratch));
}

/* AH to BH cannot stand beside a register that needs REX, so RSI stands in for that one. */
static void emit_with_high_byte(struct emitter *out, const struct step *step, unsigned reg,
                                struct operand rm)
{
    unsigned hidden = rm.memory ? rm.base : reg;
    if (hidden >= 8)
        emit_op(out, 8, OP_XCHG, X86_RSI, in(hidden));
    if (rm.memory)
        rm.base = X86_RSI;
    emit_copy(out, &step->insn, &step->form, reg >= 8 ? X86_RSI : reg, 0, rm, false);
    if (hidden >= 8)
        emit_op(out, 8, OP_XCHG, X86_RSI, in(hidden));
}

/* A block's lookup and its instruction share a site, unless the flags have moved in between. */
void note_site(struct translation *t, const struct step *step)
{
    struct soft_site *site = &t->sites[t->block->site_count];
    unsigned offset = step->place - step->page->place;
    if (!t->head && t->block->site_count && site[-1].guest_offset == offset &&
        site[-1].flags_in_host == t->flags.in_host)
        return;
    *site =
        (struct soft_site){t->out->at - t->block->code, step->page->id, offset, t->flags.in_host};
    t->block->site_count++;
}

/* User code always finds the vector registers loaded. Kernels seldom need them, so they ask. */
static void check_fpu(struct translation *t, const struct step *step)
{
    if (t->fpu_checked || t->privilege == X86_USER || t->mode & SOFT_MODE_STEP)
        return;
    t->fpu_checked = true;
    clobber_flags(t, step->live_before);
    emit_op_constant(t->out, 1, DO_CMP, CONTEXT(fpu_live), 0);
    emit_jump(t->out, IF_ZERO, t->stubs->at);
    emit_exit(t, t->stubs, SOFT_EXIT_FPU, step->page, step->place);
}

/* A move from a register that lives in the context is one load. */
static bool emit_as_load(struct translation *t, const struct x86_insn *insn)
{
    if (insn->encoding != X86_LEGACY || x86_opcode(insn) != OP_STORE || insn->has_memory ||
        host_register(insn->reg) != HOST_NONE || host_register(insn->rm) == HOST_NONE)
        return false;
    emit_op(t->out, insn->form.operand_size, OP_LOAD, host_register(insn->rm),
            context_gpr(insn->reg));
    return true;
}

void emit_copied(struct translation *t, const struct step *step)
{
    if (emit_as_load(t, &step->insn))
        return;
    struct emitter *out = t->out;
    const struct x86_insn *insn = &step->insn;
    const struct soft_form *form = &step->form;
    struct field fields[FIELDS] = {{form->reg_use, insn->reg, insn->reg, false},
                                   {form->rm_use, insn->rm, insn->rm, false},
                                   {form->vvvv_use, insn->vvvv, insn->vvvv, false}};
    bool high_byte = false, rex = false;
    for (struct field *field = fields; field < fields + FIELDS; field++) {
        if (is_high_byte(insn, field)) {
            high_byte = true;
        } else if (field->use) {
            field->guest &= 15;
            field->host = host_register(field->guest);
            rex |= field->use & SOFT_BYTE && field->host >= 4;
        }
    }

    /* The instruction may fault on the host, and the handler can take the flags only from the
     * host's register or from the context, not from a recipe. */
    if ((form->units || insn->form.mnemonic == ZYDIS_MNEMONIC_CMPXCHG16B) &&
        (insn->has_memory || !t->flags.in_host || t->privilege != X86_USER))
        keep_flags(t, step->live_before);
    if (form->units)
        check_fpu(t, step);
    struct operand rm = insn->has_memory ? emit_access(t, step, &step->operand) : in(0);
    if (form->flags_read || (form->flags_written && step->live_after & ~flags_killed(step)))
        need_flags(t);
    if (form->bit_index) {
        emit_pext(out, HOST_SCRATCH, emit_gpr_value(out, insn->reg, HOST_SCRATCH),
                  at(HOST_CONTEXT, CONTEXT_OFFSET(bit_masks) + insn->form.operand_size / 4 * 4));
        fields[REG].host = HOST_SCRATCH;
    }
    if (fields[RM].use && fields[RM].host == HOST_NONE &&
        can_work_in_context(insn, fields[RM].use)) {
        rm = context_gpr(fields[RM].guest);
        fields[RM].use = 0;
    }
    unsigned spilled = borrow_registers(t, fields, insn->has_memory);
    if (!rm.memory)
        rm = in(fields[RM].host);

    note_site(t, step);
    if (high_byte)
        emit_with_high_byte(out, step, fields[REG].host, rm);
    else
        emit_copy(out, insn, form, fields[REG].host, fields[VVVV].host, rm, rex);
    return_registers(out, fields, spilled);
    if (form->flags_written)
        note_flags_written(t, step);
}
