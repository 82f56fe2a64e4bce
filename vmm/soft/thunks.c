/* The fixed code between C and translated code. It follows the System V convention on every host.
 */
#include "vmm/soft/tlb.h"
#include "vmm/soft/translation.h"

enum { PUSH = 0x50, POP = 0x58, RET = 0xc3, RET_8 = 0x0008c2, CALL_RAX = 0xd0ff };
enum { ALL_REGISTERS = 0xffff, CALLER_SAVED = 0x0fc7 }; /* of the host */

static const uint8_t callee_saved[] = {X86_RBX, X86_RBP, 12, 13, 14, 15};

static void move_registers(struct emitter *out, unsigned opcode, unsigned which)
{
    for (unsigned guest = 0; guest < 16; guest++)
        if (which >> host_register(guest) & 1)
            emit_op(out, 8, opcode, host_register(guest), context_gpr(guest));
}

static void push_or_pop(struct emitter *out, unsigned opcode, unsigned reg)
{
    emit_bytes(out, 0x41, reg >= 8);
    emit_bytes(out, opcode | (reg & 7), 1);
}

/* uint32_t enter(struct x86_cpu *, const uint8_t *code, uint64_t rip) */
static void emit_enter(struct emitter *out)
{
    for (unsigned i = 0; i < sizeof callee_saved; i++)
        push_or_pop(out, PUSH, callee_saved[i]);
    push_or_pop(out, PUSH, X86_RAX); /* aligns the stack */
    emit_op(out, 8, OP_LOAD, HOST_CONTEXT, in(X86_RDI));
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, in(X86_RSI));
    emit_op(out, 8, OP_LOAD, HOST_ADDRESS, in(X86_RDX));
    move_registers(out, OP_LOAD, ALL_REGISTERS);
    emit_jump_to(out, in(HOST_SCRATCH));
}

/* The result is in HOST_SCRATCH and its data in HOST_ADDRESS. */
static void emit_leave(struct emitter *out)
{
    move_registers(out, OP_STORE, ALL_REGISTERS);
    emit_op(out, 8, OP_STORE, HOST_ADDRESS, CONTEXT(exit_data));
    emit_op(out, 4, OP_LOAD, X86_RAX, in(HOST_SCRATCH));
    push_or_pop(out, POP, X86_RCX);
    for (unsigned i = sizeof callee_saved; i--;)
        push_or_pop(out, POP, callee_saved[i]);
    emit_bytes(out, RET, 1);
}

/* Takes the request on the stack, and returns the pointer in HOST_ADDRESS with ZF set for NULL. */
static void emit_lookup(struct emitter *out)
{
    move_registers(out, OP_STORE, CALLER_SAVED);
    emit_op(out, 8, OP_LOAD, X86_RDI, in(HOST_CONTEXT));
    emit_op(out, 8, OP_LOAD, X86_RSI, in(HOST_ADDRESS));
    emit_op(out, 4, OP_LOAD, X86_RDX, in(HOST_SCRATCH));
    emit_op(out, 4, OP_LOAD, X86_RCX, at(X86_RSP, 8));
    emit_load_constant(out, X86_RAX, (uintptr_t)soft_tlb_miss);
    emit_bytes(out, CALL_RAX, 2);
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

void soft_emit_thunks(struct soft_thunks *thunks, struct emitter *out)
{
    thunks->enter = start(out);
    emit_enter(out);

    thunks->jump_miss = start(out);
    emit_load_constant(out, HOST_SCRATCH, SOFT_EXIT_JUMP);
    thunks->leave = out->at;
    emit_leave(out);

    thunks->fault = start(out);
    emit_load_constant(out, HOST_SCRATCH, SOFT_EXIT_FAULT);
    emit_jump(out, ALWAYS, thunks->leave);

    thunks->lookup = start(out);
    emit_lookup(out);
    thunks->group_lookup = start(out);
    emit_group_lookup(out, thunks->lookup);
}
