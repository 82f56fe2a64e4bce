/* Serving an exit. The common ones read no register: what they need comes with them. */
#include "vmm/whp/whp.h"
#include "vmm/x86/debug.h"

enum { MSR_INSN_LENGTH = 2, WRMSR = 0x30, RDMSR = 0x32 };
enum { HYPERCALL_LENGTH = 3, VMCALL = 0xc1, VMMCALL = 0xd9 };

static bool is_64_bit(const struct whp_cpu *cpu)
{
    return cpu->exit.VpContext.ExecutionState.EferLma && cpu->exit.VpContext.Cs.Long;
}

static void skip(struct whp_cpu *cpu, unsigned length)
{
    cpu->vcpu.x86.r.rip = x86_truncate(cpu->vcpu.x86.r.rip + length, is_64_bit(cpu) ? 8 : 4);
}

static void supply_gpr(struct whp_cpu *cpu, enum x86_gpr number, uint64_t value)
{
    cpu->vcpu.x86.r.gpr[number] = value;
    whp_supply(cpu, WHP_ONE(WHP_GPR + number));
}

static void end_shadow(struct whp_cpu *cpu)
{
    if (cpu->vcpu.x86.interrupt_shadow)
        whp_fetch(cpu, WHP_ONE(WHP_INTERRUPT_STATE));
    cpu->vcpu.x86.interrupt_shadow = false;
}

static void raise_fault(struct whp_cpu *cpu, struct x86_event fault)
{
    cpu->exception = (WHV_X64_PENDING_EXCEPTION_EVENT){
        .EventPending = 1,
        .EventType = WHvX64PendingEventException,
        .DeliverErrorCode = cpu->exit.VpContext.ExecutionState.Cr0Pe && x86_has_error_code(fault),
        .Vector = fault.vector,
        .ErrorCode = fault.error_code,
        .ExceptionParameter = fault.vector == X86_VECTOR_PF ? cpu->vcpu.x86.r.cr2 : 0};
    whp_overwrite(cpu, WHP_ONE(WHP_EXCEPTION));
    cpu->exception_pending = true;
}

/* The debug registers are the guest's alone. They are read only if it has armed one or is stepping,
 * and written only to give it the trap that the CPU would have. */
void whp_run_step(struct whp_cpu *cpu, void (*step)(struct x86_cpu *x86))
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    bool debugging = cpu->exit.VpContext.ExecutionState.DebugActive || x86->r.rflags & X86_TF;
    if (debugging)
        whp_fetch(cpu, WHP_DEBUG | WHP_ONE(WHP_CR4) | WHP_ONE(WHP_INTERRUPT_STATE));
    else if (!(cpu->cache.present & WHP_ONE(WHP_DR7)))
        x86->r.dr7 = X86_DR7_ALWAYS_SET;
    end_shadow(cpu);
    x86->pending_debug = x86->r.rflags & X86_TF ? X86_DR6_STEP : 0;
    x86->r.rflags &= ~(uint64_t)X86_RF;
    if (!x86_try(x86, step))
        raise_fault(cpu, x86->raised);
    else if (x86->pending_debug && !x86->interrupt_shadow)
        whp_inject(cpu, (struct x86_pending_event){
                            .valid = true,
                            .is_exception = true,
                            .vector = x86_debug_exception(x86, x86->pending_debug).vector});
}

/* The CPU has checked the guest's right to the port. */
static void serve_port(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_X64_IO_PORT_ACCESS_CONTEXT *access = &cpu->exit.IoPortAccess;
    unsigned size = access->AccessInfo.AccessSize;
    if (access->AccessInfo.IsWrite) {
        x86_vcpu_port_write(x86, access->PortNumber, size, x86_truncate(access->Rax, size));
    } else {
        supply_gpr(cpu, X86_RAX, access->Rax);
        x86_set_gpr(x86, X86_RAX, x86_vcpu_port_read(x86, access->PortNumber, size), size);
    }
    if (x86_debug_armed(x86))
        x86->pending_debug |= x86_debug_port_hits(x86, access->PortNumber, size);
    skip(cpu, cpu->exit.VpContext.InstructionLength);
}

static void access_msr(struct whp_cpu *cpu, uint32_t msr, bool write, unsigned length)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    if (write) {
        x86_write_msr(x86, msr, x86_edx_eax(x86));
    } else {
        uint64_t value = x86_read_msr(x86, msr);
        x86->r.gpr[X86_RAX] = (uint32_t)value;
        x86->r.gpr[X86_RDX] = value >> 32;
    }
    if (write && msr == X86_MSR_TSC) {
        cpu->tsc = x86_vcpu_tsc(&cpu->vcpu);
        cpu->tsc_checked = 0;
        whp_overwrite(cpu, WHP_ONE(WHP_TSC));
    }
    skip(cpu, length);
}

static void serve_msr(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_X64_MSR_ACCESS_CONTEXT *access = &cpu->exit.MsrAccess;
    supply_gpr(cpu, X86_RAX, access->Rax);
    supply_gpr(cpu, X86_RDX, access->Rdx);
    access_msr(cpu, access->MsrNumber, access->AccessInfo.IsWrite,
               cpu->exit.VpContext.InstructionLength);
}

/* A hypercall from outside ring 0 goes to the emulator, which refuses it. */
static void hypercall_run(struct whp_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    unsigned size = is_64_bit(cpu) ? 8 : 4;
    if (cpu->exit.VpContext.ExecutionState.Cpl > 0) {
        whp_emulate_instruction(x86);
        return;
    }
    whp_fetch(cpu, WHP_RANGE(WHP_GPR + X86_RAX, WHP_GPR + X86_RBX) | WHP_ONE(WHP_GPR + X86_RSI));
    x86_set_gpr(x86, X86_RAX, x86_vcpu_hypercall(x86, size), size);
    skip(cpu, HYPERCALL_LENGTH);
}

static void serve_hypercall(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_HYPERCALL_CONTEXT *call = &cpu->exit.Hypercall;
    supply_gpr(cpu, X86_RAX, call->Rax);
    supply_gpr(cpu, X86_RBX, call->Rbx);
    supply_gpr(cpu, X86_RCX, call->Rcx);
    supply_gpr(cpu, X86_RDX, call->Rdx);
    supply_gpr(cpu, X86_RSI, call->Rsi);
    hypercall_run(cpu);
}

/* The first bytes of the instruction that raised an exception, or NULL. */
static const uint8_t *faulting_code(struct whp_cpu *cpu, uint8_t *room, unsigned size)
{
    const WHV_VP_EXCEPTION_CONTEXT *fault = &cpu->exit.VpException;
    if (fault->InstructionByteCount >= size)
        return fault->InstructionBytes;
    return whp_peek_code(cpu, room, size) ? room : NULL;
}

/* A hypercall can arrive as a #UD: the hypervisor may not report it as a hypercall, and the CPU
 * does not know the other vendor's instruction. */
static void serve_invalid_opcode(struct x86_cpu *x86)
{
    uint8_t fetched[HYPERCALL_LENGTH];
    const uint8_t *bytes = faulting_code(whp_cpu_of(x86), fetched, sizeof fetched);
    x86_require(x86,
                bytes && bytes[0] == 0x0f && bytes[1] == 0x01 &&
                    (bytes[2] == VMCALL || bytes[2] == VMMCALL),
                X86_VECTOR_UD, 0);
    hypercall_run(whp_cpu_of(x86));
}

/* A #GP may be for an MSR that Berth has. */
static void serve_protection_fault(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_VP_EXCEPTION_CONTEXT *fault = &cpu->exit.VpException;
    uint8_t fetched[MSR_INSN_LENGTH];
    uint64_t constant;
    if (cpu->exit.VpContext.ExecutionState.Cpl > 0)
        x86_raise(x86, X86_VECTOR_GP, fault->ErrorCode);
    const uint8_t *bytes = faulting_code(cpu, fetched, sizeof fetched);
    x86_require(x86, bytes && bytes[0] == 0x0f && (bytes[1] == WRMSR || bytes[1] == RDMSR),
                X86_VECTOR_GP, fault->ErrorCode);
    whp_fetch(cpu, WHP_RANGE(WHP_GPR + X86_RAX, WHP_GPR + X86_RDX));
    uint32_t msr = x86->r.gpr[X86_RCX];
    x86_require(x86,
                x86_vcpu_owns_msr(x86, msr) || x86_model_read_msr(x86->model, msr, &constant) ||
                    x86_model_write_msr(x86->model, msr),
                X86_VECTOR_GP, fault->ErrorCode);
    access_msr(cpu, msr, bytes[1] == WRMSR, MSR_INSN_LENGTH);
}

static void serve_cpuid(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    uint32_t out[4];
    whp_cpuid(cpu, &cpu->exit.CpuidAccess, out);
    x86->r.gpr[X86_RAX] = out[0];
    x86->r.gpr[X86_RBX] = out[1];
    x86->r.gpr[X86_RCX] = out[2];
    x86->r.gpr[X86_RDX] = out[3];
    whp_overwrite(cpu, WHP_RANGE(WHP_GPR + X86_RAX, WHP_GPR + X86_RBX));
    cpu->counters.exits_cpuid++;
    skip(cpu, cpu->exit.VpContext.InstructionLength);
}

static void fail(struct whp_cpu *cpu)
{
    const WHV_RUN_VP_EXIT_CONTEXT *exit = &cpu->exit;
    cpu->failed = true;
    if (exit->ExitReason == WHvRunVpExitReasonInvalidVpRegisterValue)
        error_set(&cpu->failure, ERR_ENGINE_FAILED, "the CPU refused the guest's state at %#llx",
                  exit->VpContext.Rip);
    else
        error_set(&cpu->failure, ERR_ENGINE_FAILED,
                  "the Windows hypervisor stopped the guest at %#llx with exit reason %#x; try the "
                  "soft engine",
                  exit->VpContext.Rip, exit->ExitReason);
}

static void serve_unless_delivering(struct whp_cpu *cpu, void (*step)(struct x86_cpu *x86))
{
    if (cpu->interruption_pending)
        whp_emulate_delivery(cpu);
    else
        whp_run_step(cpu, step);
}

/* Emulates an access whose page the hypervisor will not back. If the emulator lacks the
 * instruction, the VM stops: the guest has done nothing to deserve a #UD. */
static void serve_stuck_fault(struct whp_cpu *cpu)
{
    const WHV_MEMORY_ACCESS_CONTEXT *access = &cpu->exit.MemoryAccess;
    if (access->AccessInfo.AccessType != WHvMemoryAccessExecute) {
        cpu->exception_pending = false;
        serve_unless_delivering(cpu, whp_emulate_memory);
        if (!cpu->exception_pending || cpu->exception.Vector != X86_VECTOR_UD)
            return;
        cpu->exception.EventPending = cpu->exception_pending = false;
    }
    cpu->failed = true;
    error_set(&cpu->failure, ERR_ENGINE_FAILED,
              "the Windows hypervisor would not back the guest's memory at %#llx; the host may be "
              "out of memory",
              access->Gpa);
}

static void serve_memory(struct whp_cpu *cpu)
{
    switch (whp_fault_resolve(cpu)) {
    case WHP_NO_FAULT: serve_unless_delivering(cpu, whp_emulate_memory); break;
    case WHP_FAULT_RESOLVED: return;
    case WHP_FAULT_STUCK: serve_stuck_fault(cpu); break;
    }
    cpu->fault.count = 0;
}

void whp_serve_exit(struct whp_cpu *cpu)
{
    WHV_RUN_VP_EXIT_REASON reason = cpu->exit.ExitReason;
    if (reason != WHvRunVpExitReasonMemoryAccess && reason != WHvRunVpExitReasonCanceled)
        cpu->fault.count = 0;
    switch (reason) {
    case WHvRunVpExitReasonX64MsrAccess: whp_run_step(cpu, serve_msr); break;
    case WHvRunVpExitReasonX64Cpuid: whp_run_step(cpu, serve_cpuid); break;
    case WHvRunVpExitReasonHypercall: whp_run_step(cpu, serve_hypercall); break;
    case WHvRunVpExitReasonMemoryAccess: serve_memory(cpu); break;
    case WHvRunVpExitReasonX64IoPortAccess:
        whp_run_step(cpu,
                     cpu->exit.IoPortAccess.AccessInfo.StringOp ? whp_emulate_string : serve_port);
        break;
    case WHvRunVpExitReasonException:
        cpu->counters.exits_exception++;
        serve_unless_delivering(cpu, cpu->exit.VpException.ExceptionType == X86_VECTOR_UD
                                         ? serve_invalid_opcode
                                         : serve_protection_fault);
        break;
    case WHvRunVpExitReasonX64Halt: /* RIP has moved on */
        end_shadow(cpu);
        cpu->vcpu.x86.activity = X86_HALTED;
        break;
    case WHvRunVpExitReasonCanceled: cpu->counters.exits_kick++; break;
    case WHvRunVpExitReasonX64InterruptWindow: cpu->counters.exits_interrupt_window++; break;
    case WHvRunVpExitReasonUnrecoverableException: cpu->triple_faulted = true; break;
    default: fail(cpu);
    }
}
