/* The fixed code between C and translated code. Helpers follow the System V convention on every
 * host. Entering and leaving are jumps, which keeps the host's prediction of returns in step. */
#include "vmm/soft/tlb.h"
#include "vmm/soft/translation.h"

enum { RET = 0xc3, RET_8 = 0x0008c2, POP_ADDRESS = 0x5e41, CALL_RAX = 0xd0ff };
enum { ALL_REGISTERS = 0xffff, CALLER_SAVED = 0x0fc7 }; /* of the host */

static void move_registers(struct emitter *out, unsigned opcode, unsigned which)
{
    for (unsigned guest = 0; guest < 16; guest++)
        if (which >> host_register(guest) & 1)
            emit_op(out, 8, opcode, host_register(guest), context_gpr(guest));
}

/* Takes the code in HOST_SCRATCH, RIP in HOST_ADDRESS, and the way back in RAX. */
static void emit_enter(struct emitter *out)
{
    emit_op(out, 8, OP_STORE, X86_RAX, CONTEXT(host_rip));
    emit_op(out, 8, OP_STORE, X86_RBP, CONTEXT(host_rbp));
    emit_op(out, 8, OP_STORE, X86_RSP, CONTEXT(host_rsp));
    emit_op(out, 8, OP_LOAD, X86_RSP, CONTEXT(returns));
    move_registers(out, OP_LOAD, ALL_REGISTERS);
    emit_jump_to(out, ALWAYS, in(HOST_SCRATCH));
}

/* The result stays in HOST_SCRATCH and its data in HOST_ADDRESS. */
static void emit_leave(struct emitter *out)
{
    move_registers(out, OP_STORE, ALL_REGISTERS);
    emit_op(out, 8, OP_STORE, X86_RSP, CONTEXT(returns));
    emit_op(out, 8, OP_LOAD, X86_RSP, CONTEXT(host_rsp));
    emit_op(out, 8, OP_LOAD, X86_RBP, CONTEXT(host_rbp));
    emit_jump_to(out, ALWAYS, CONTEXT(host_rip));
}

/* Takes the request on the stack, and returns the result in HOST_ADDRESS with ZF set for zero. */
static void emit_helper(struct emitter *out, uintptr_t function)
{
    move_registers(out, OP_STORE, CALLER_SAVED);
    emit_op(out, 8, OP_LEA, X86_RDI, CONTEXT(x86));
    emit_op(out, 4, OP_LOAD, X86_RSI, at(X86_RSP, 8));
    emit_op(out, 8, OP_LOAD, X86_RDX, in(HOST_ADDRESS));
    emit_op(out, 4, OP_LOAD, X86_RCX, in(HOST_SCRATCH));
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, in(X86_RSP));
    emit_op_constant(out, 8, DO_AND, in(X86_RSP), -16);
    emit_load_constant(out, X86_RAX, function);
    emit_bytes(out, CALL_RAX, 2);
    emit_op(out, 8, OP_LOAD, X86_RSP, in(HOST_SCRATCH));
    emit_op(out, 8, OP_LOAD, HOST_ADDRESS, in(X86_RAX));
    move_registers(out, OP_LOAD, CALLER_SAVED);
    emit_op(out, 8, OP_TEST, HOST_ADDRESS, in(HOST_ADDRESS));
    emit_bytes(out, RET_8, 3);
}

/* A group whose page is right but which runs past its end fails at once. */
static void emit_group_lookup(struct emitter *out, const uint8_t *lookup)
{
    emit_op_constant(out, 8, DO_CMP, in(HOST_ADDRESS), X86_PAGE_SIZE);
    emit_jump(out, IF_ABOVE_OR_EQUAL, lookup);
    emit_op(out, 4, OP_SUB, HOST_ADDRESS, in(HOST_ADDRESS));
    emit_bytes(out, RET_8, 3);
}

static const uint8_t *start(struct emitter *out)
{
    emit_align(out, 32);
    return out->at;
}

static void emit_leaving(struct emitter *out, const struct soft_thunks *thunks, enum soft_exit why)
{
    emit_load_constant(out, HOST_SCRATCH, why);
    emit_jump(out, ALWAYS, thunks->leave);
}

static void emit_dispatch(struct emitter *out, const struct soft_thunks *thunks,
                          enum x86_privilege privilege, const uint8_t *helper)
{
    emit_jump_slot(out);
    for (unsigned way = 0; way < 2; way++) {
        emit_op(out, 8, OP_CMP, HOST_ADDRESS, JUMP(privilege, way, rip));
        uint8_t *differs = emit_jump(out, IF_NOT_ZERO, out->at);
        emit_jump_to(out, ALWAYS, JUMP(privilege, way, code));
        emit_retarget(differs, out->at);
    }
    emit_op(out, 8, OP_STORE, HOST_ADDRESS, CONTEXT(scratch));
    emit_helper_call(out, helper, privilege, 0);
    uint8_t *failed = emit_jump(out, IF_ZERO, out->at);
    emit_jump_to(out, ALWAYS, in(HOST_ADDRESS));
    emit_retarget(failed, out->at);
    emit_op(out, 8, OP_LOAD, HOST_ADDRESS, CONTEXT(scratch));
    emit_leaving(out, thunks, SOFT_EXIT_JUMP);
}

/* The lookup that traces have inline, as a subroutine for blocks. */
static void emit_whole_lookup(struct emitter *out, const struct soft_thunks *thunks,
                              enum x86_privilege privilege, bool write, unsigned size)
{
    uint8_t *missed = emit_probe(out, privilege, HOST_ADDRESS, write, size);
    const uint8_t *done = out->at;
    emit_bytes(out, RET, 1);
    emit_retarget(missed, out->at);
    emit_helper_call(out, thunks->lookup, privilege, size | write * SOFT_LOOKUP_WRITE);
    emit_jump(out, IF_NOT_ZERO, done);
    emit_bytes(out, POP_ADDRESS, 2);
    emit_leaving(out, thunks, SOFT_EXIT_LOOKUP);
}

static void emit_for_privilege(struct soft_thunks *thunks, struct emitter *out,
                               enum x86_privilege privilege, const uint8_t *jump_helper)
{
    const uint8_t *dispatch = thunks->by_privilege[privilege].dispatch = start(out);
    emit_dispatch(out, thunks, privilege, jump_helper);

    /* A return has just popped `no_caller` off the bottom of the stack. This call pushes it
     * again. */
    const uint8_t *refill = start(out);
    emit_jump(out, AS_CALL, dispatch);
    thunks->by_privilege[privilege].no_caller = out->at;
    emit_jump(out, ALWAYS, refill);

    for (unsigned write = 0; write < 2; write++) {
        for (unsigned shift = 0; shift < SOFT_LOOKUP_THUNKS; shift++) {
            thunks->by_privilege[privilege].lookups[write][shift] = start(out);
            emit_whole_lookup(out, thunks, privilege, write, 1 << shift);
        }
    }
}

void soft_emit_thunks(struct soft_thunks *thunks, struct emitter *out)
{
    thunks->enter = start(out);
    emit_enter(out);
    thunks->leave = start(out);
    emit_leave(out);
    thunks->fault = start(out);
    emit_leaving(out, thunks, SOFT_EXIT_FAULT);

    thunks->save_flags = start(out);
    emit_save_flags(out);
    emit_bytes(out, RET, 1);
    thunks->load_flags = start(out);
    emit_load_flags(out);
    emit_bytes(out, RET, 1);

    thunks->lookup = start(out);
    emit_helper(out, (uintptr_t)soft_tlb_miss);
    thunks->string = start(out);
    emit_helper(out, (uintptr_t)soft_tlb_string);
    thunks->guard = start(out);
    emit_helper(out, (uintptr_t)soft_guard_miss);
    thunks->group_lookup = start(out);
    emit_group_lookup(out, thunks->lookup);

    const uint8_t *jump_helper = start(out);
    emit_helper(out, (uintptr_t)soft_jump_miss);
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        emit_for_privilege(thunks, out, privilege, jump_helper);
}
