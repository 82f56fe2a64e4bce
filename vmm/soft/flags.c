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

void keep_flags(struct translation *t, unsigned live)
{
    if (!live || t->flags_in_context || !t->flags_in_host)
        return;
    emit_save_flags(&t->cache->hot);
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
