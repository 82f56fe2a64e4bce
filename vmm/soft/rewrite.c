/* Instructions that are too common to emulate and cannot be copied: control flow, the stack, and
 * a few system instructions. */
#include "vmm/soft/tlb.h"
#include "vmm/soft/translation.h"

enum { LFENCE = 0xe8ae0f, RDTSC = 0x310f, PAUSE = 0x90f3, RET = 0xc3 };

static void move_stack(struct translation *t, int32_t bytes)
{
    emit_op(t->out, t->code_size, OP_LEA, HOST_STACK, at(HOST_STACK, bytes + t->stack_owed));
    t->stack_owed = 0;
}

/* RSP can wait for an instruction that neither reads it nor can leave the block early. */
static void move_stack_soon(struct translation *t, const struct step *step, int32_t bytes)
{
    const struct step *next = step + 1;
    bool can_wait = next < t->steps + t->count && !next->stack.leads && !next->guard &&
                    next != t->steps + t->loop_start &&
                    (next->action == SOFT_RETURN || next->action == SOFT_INLINED_RETURN ||
                     ((next->action == SOFT_PUSH || next->action == SOFT_POP) &&
                      !next->insn.has_memory && next->insn.rm != X86_RSP));
    if (can_wait)
        t->stack_owed += bytes;
    else
        move_stack(t, bytes);
}

/* The ModRM operand. One from memory waits in the context, as the stack's lookup is to come. */
static struct operand hold_operand(struct translation *t, const struct step *step)
{
    if (!step->insn.has_memory)
        return guest_gpr(step->insn.rm);
    emit_op(t->out, t->code_size, OP_LOAD, HOST_SCRATCH, emit_access(t, step, &step->operand));
    emit_op(t->out, 8, OP_STORE, HOST_SCRATCH, CONTEXT(scratch));
    return CONTEXT(scratch);
}

static void push(struct translation *t, const struct step *step)
{
    struct emitter *out = t->out;
    if (step->insn.form.immediate_size[0]) {
        emit_op(out, t->code_size, OP_STORE_CONSTANT, 0, emit_access(t, step, &step->stack));
        emit_bytes(out, step->insn.immediate, 4);
    } else {
        struct operand value = hold_operand(t, step), top = emit_access(t, step, &step->stack);
        if (value.memory)
            emit_op(out, 8, OP_LOAD, HOST_SCRATCH, value);
        emit_op(out, t->code_size, OP_STORE, value.memory ? HOST_SCRATCH : value.base, top);
    }
    move_stack_soon(t, step, -(int32_t)t->code_size);
}

static void push_flags(struct translation *t, const struct step *step)
{
    struct emitter *out = t->out;
    struct operand top = emit_access(t, step, &step->stack);
    keep_flags(t, X86_ARITHMETIC_FLAGS);
    clobber_flags(t, X86_ARITHMETIC_FLAGS);
    emit_op(out, 4, OP_MOVZX_BYTE, HOST_SCRATCH, CONTEXT(flags));
    emit_shift(out, 4, DO_SHL, HOST_SCRATCH, __builtin_ctz(X86_OF));
    emit_op(out, 1, OP_OR - 1, HOST_SCRATCH, at(HOST_CONTEXT, CONTEXT_OFFSET(flags) + 1));
    emit_op(out, 4, OP_OR, HOST_SCRATCH, CONTEXT(x86.r.rflags));
    emit_op(out, t->code_size, OP_STORE, HOST_SCRATCH, top);
    move_stack(t, -(int32_t)t->code_size);
}

static void pop(struct translation *t, const struct step *step)
{
    struct operand top = emit_access(t, step, &step->stack), to = guest_gpr(step->insn.rm);
    move_stack_soon(t, step, (int32_t)t->code_size);
    emit_op(t->out, t->code_size, OP_LOAD, to.memory ? HOST_SCRATCH : to.base, top);
    if (to.memory)
        emit_op(t->out, 8, OP_STORE, HOST_SCRATCH, to);
}

static void leave(struct translation *t, const struct step *step)
{
    struct operand top = emit_access(t, step, &step->stack);
    emit_op(t->out, t->code_size, OP_LEA, HOST_STACK, at(X86_RBP, (int32_t)t->code_size));
    emit_op(t->out, t->code_size, OP_LOAD, X86_RBP, top);
}

static void store_return_address(struct translation *t, const struct step *step)
{
    struct operand top = emit_access(t, step, &step->stack);
    emit_rip(t, t->out, t->code_size, HOST_SCRATCH, step->next);
    emit_op(t->out, t->code_size, OP_STORE, HOST_SCRATCH, top);
}

/* Leaves the target in HOST_ADDRESS. */
static void aim_at(struct translation *t, struct operand target, int32_t stack_change)
{
    emit_op(t->out, t->code_size, OP_LOAD, HOST_ADDRESS, target);
    if (stack_change)
        move_stack(t, stack_change);
}

static void go_back(struct translation *t, const struct step *step)
{
    aim_at(t, emit_access(t, step, &step->stack),
           (int32_t)t->code_size + (uint16_t)step->insn.immediate);
    if (uses_returns(t)) {
        keep_flags(t, X86_ARITHMETIC_FLAGS);
        emit_bytes(t->out, RET, 1);
    } else {
        emit_indirect(t, ALWAYS, t->privilege);
    }
}

static void change_flag(struct translation *t, const struct step *step, int32_t flag, bool on)
{
    clobber_flags(t, step->live_before);
    emit_op_constant(t->out, 8, on ? DO_OR : DO_AND, CONTEXT(x86.r.rflags), on ? flag : ~flag);
}

static void enable_interrupts(struct translation *t, const struct step *step)
{
    change_flag(t, step, X86_IF, true);
    emit_op_constant(t->out, 1, DO_CMP, CONTEXT(interrupt_waiting), 0);
    emit_jump(t->out, IF_NOT_ZERO, t->stubs->at);
    emit_exit(t, t->stubs, SOFT_EXIT_SHADOW, step->page, step->next);
}

static void change_user_access(struct translation *t, const struct step *step, bool on)
{
    change_flag(t, step, X86_AC, on);
    emit_rip(t, t->out, t->code_size, HOST_ADDRESS, step->next);
    emit_indirect(t, ALWAYS, on ? X86_KERNEL_AC : X86_KERNEL);
}

static void swap_gs(struct translation *t)
{
    struct emitter *out = t->out;
    emit_op(out, 8, OP_LOAD, HOST_SCRATCH, CONTEXT(x86.r.segment[X86_GS].base));
    emit_op(out, 8, OP_LOAD, HOST_ADDRESS, CONTEXT(x86.r.msr.kernel_gs_base));
    emit_op(out, 8, OP_STORE, HOST_SCRATCH, CONTEXT(x86.r.msr.kernel_gs_base));
    emit_op(out, 8, OP_STORE, HOST_ADDRESS, CONTEXT(x86.r.segment[X86_GS].base));
}

/* The same sum as x86_vcpu_tsc(). */
static void read_tsc(struct translation *t, const struct step *step)
{
    enum { DO_MUL = 4, OP_SHRD = 0x1ac };
    struct emitter *out = t->out;
    clobber_flags(t, step->live_before);
    if (step->insn.form.mnemonic == ZYDIS_MNEMONIC_RDTSCP) {
        emit_bytes(out, LFENCE, 3);
        emit_op(out, 4, OP_LOAD, X86_RCX, CONTEXT(x86.r.msr.tsc_aux));
    }
    emit_bytes(out, RDTSC, 2);
    emit_shift(out, 8, DO_SHL, X86_RDX, 32);
    emit_op(out, 8, OP_OR, X86_RAX, in(X86_RDX));
    emit_op(out, 8, 0xf7, DO_MUL, CONTEXT(vcpu.tsc_scale));
    emit_op(out, 8, OP_SHRD, X86_RDX, in(X86_RAX));
    emit_bytes(out, X86_TSC_SCALE_BITS, 1);
    emit_op(out, 8, OP_ADD, X86_RAX, CONTEXT(vcpu.tsc_offset));
    emit_op(out, 8, OP_LOAD, X86_RDX, in(X86_RAX));
    emit_shift(out, 8, DO_SHR, X86_RDX, 32);
    emit_op(out, 4, OP_LOAD, X86_RAX, in(X86_RAX));
}

/* A guest that spins for long is probably waiting for a vCPU that the host is not running. */
static void pause_or_yield(struct translation *t, const struct step *step)
{
    struct emitter *out = t->out;
    clobber_flags(t, step->live_before);
    emit_bytes(out, PAUSE, 2);
    emit_op_constant(out, 4, DO_SUB, CONTEXT(pauses_left), 1);
    emit_jump(out, IF_ZERO, t->stubs->at);
    emit_exit(t, t->stubs, SOFT_EXIT_SPIN, step->page, step->next);
}

static void move_or_store_string(struct translation *t, const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    unsigned shift = insn->opcode & 1 ? __builtin_ctz(insn->form.operand_size) : 0;
    clobber_flags(t, step->live_before);
    emit_helper_call(t->out, t->cache->thunks.string, t->privilege,
                     shift | (t->code_size == 4 ? SOFT_STRING_32 : 0) |
                         (insn->repeat ? SOFT_STRING_REPEATS : 0) |
                         (insn->opcode <= 0xa5 ? SOFT_STRING_MOVES : 0));
    emit_jump(t->out, IF_ZERO, t->stubs->at);
    emit_exit(t, t->stubs, SOFT_EXIT_STEP, step->page, step->place);
}

void emit_rewritten(struct translation *t, struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    int32_t word = (int32_t)t->code_size;
    struct operand target;
    switch (step->action) {
    case SOFT_LEA: emit_lea(t, step); break;
    case SOFT_BRANCH: emit_branch(t, step); break;
    case SOFT_CALL:
        store_return_address(t, step);
        move_stack(t, -word);
        emit_way(t, &step->exit, uses_returns(t) ? AS_CALL : ALWAYS);
        emit_landing(t, step);
        break;
    case SOFT_CALL_INDIRECT:
        target = hold_operand(t, step);
        store_return_address(t, step);
        aim_at(t, target, -word);
        emit_indirect(t, uses_returns(t) ? AS_CALL : ALWAYS, t->privilege);
        emit_landing(t, step);
        break;
    case SOFT_JUMP_INDIRECT:
        aim_at(t, insn->has_memory ? emit_access(t, step, &step->operand) : guest_gpr(insn->rm), 0);
        emit_indirect(t, ALWAYS, t->privilege);
        break;
    case SOFT_RETURN: go_back(t, step); break;
    case SOFT_INLINED_CALL:
        step->landing = emit_early_landing(t, step);
        store_return_address(t, step);
        move_stack_soon(t, step, -word);
        break;
    case SOFT_INLINED_RETURN:
        target = emit_access(t, step, &step->stack);
        move_stack(t, word + (uint16_t)insn->immediate);
        emit_target_check(t, step, target);
        break;
    case SOFT_EXPECTED_JUMP:
        emit_target_check(t, step, emit_access(t, step, &step->operand));
        break;
    case SOFT_TAIL_CALL:
        aim_at(t, insn->has_memory ? emit_access(t, step, &step->operand) : guest_gpr(insn->rm), 0);
        emit_indirect(t, AS_CALL, t->privilege);
        emit_landing(t, step->caller);
        break;
    case SOFT_PUSH: push(t, step); break;
    case SOFT_POP: pop(t, step); break;
    case SOFT_LEAVE: leave(t, step); break;
    case SOFT_PUSH_FLAGS: push_flags(t, step); break;
    case SOFT_CLI: change_flag(t, step, X86_IF, false); break;
    case SOFT_STI: enable_interrupts(t, step); break;
    case SOFT_CLD: change_flag(t, step, X86_DF, false); break;
    case SOFT_CLAC:
    case SOFT_STAC: change_user_access(t, step, step->action == SOFT_STAC); break;
    case SOFT_SWAPGS: swap_gs(t); break;
    case SOFT_RDTSC: read_tsc(t, step); break;
    case SOFT_PAUSE: pause_or_yield(t, step); break;
    case SOFT_STRING: move_or_store_string(t, step); break;
    default: break;
    }
}
