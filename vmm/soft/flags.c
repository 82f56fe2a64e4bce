/* Moves the guest's arithmetic flags between the host's and the context, as late as possible. */
#include "vmm/soft/translation.h"

enum { LAHF = 0x9f, SETO_AL = 0xc0900f, ADD_AL_127 = 0x7f04, SAHF = 0x9e };

void emit_save_flags(struct emitter *out)
{
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, in(X86_RAX));
    emit_bytes(out, LAHF, 1);
    emit_bytes(out, SETO_AL, 3);
    emit_op(out, 4, OP_STORE, X86_RAX, CONTEXT(flags));
    emit_op(out, 8, OP_LOAD, X86_RAX, in(HOST_SCRATCH));
}

void start_flags(struct translation *t, bool in_host)
{
    t->flags_in_host = in_host;
    t->flags_in_context = !in_host;
    t->flags_tell_zero = t->flags_are_zero = false;
}

void note_flags_written(struct translation *t, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    ZydisMnemonic mnemonic = insn->form.mnemonic;
    start_flags(t, true);
    t->flags_tell_zero = mnemonic == ZYDIS_MNEMONIC_CMP || mnemonic == ZYDIS_MNEMONIC_TEST ||
                         mnemonic == ZYDIS_MNEMONIC_SUB || mnemonic == ZYDIS_MNEMONIC_AND;
    t->flags_are_zero = mnemonic == ZYDIS_MNEMONIC_XOR && step->form.reg_use && step->form.rm_use &&
                        insn->reg == insn->rm;
}

void keep_flags(struct translation *t, unsigned live)
{
    if (!live || t->flags_in_context || !t->flags_in_host)
        return;
    if (t->flags_are_zero) {
        emit_op(&t->cache->hot, 4, OP_STORE_CONSTANT, 0, CONTEXT(flags));
        emit_bytes(&t->cache->hot, (X86_ZF | X86_PF | X86_FLAGS_ALWAYS_SET) << 8, 4);
    } else {
        emit_save_flags(&t->cache->hot);
    }
    t->flags_in_context = true;
}

void clobber_flags(struct translation *t, unsigned live)
{
    keep_flags(t, live);
    t->flags_in_host = false;
}

void need_flags(struct translation *t, bool scratch_is_free)
{
    struct emitter *out = &t->cache->hot;
    struct operand spare = scratch_is_free ? in(HOST_SCRATCH) : CONTEXT(scratch);
    if (t->flags_in_host)
        return;
    emit_op(out, 8, OP_STORE, X86_RAX, spare);
    emit_op(out, 4, OP_LOAD, X86_RAX, CONTEXT(flags));
    emit_bytes(out, ADD_AL_127, 2); /* overflows if SETO gave 1 */
    emit_bytes(out, SAHF, 1);
    emit_op(out, 8, OP_LOAD, X86_RAX, spare);
    t->flags_in_host = true;
}
