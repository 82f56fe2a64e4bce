/* Running a processor: the checks on entry, pending events, windows and cancels. */
#include "tests/windows/whp_double/double.h"
#include "vmm/soft/tlb.h"
#include "vmm/x86/debug.h"
#include "vmm/x86/emulate.h"

enum { RUNS_PER_SPURIOUS_CANCEL = 61, WITH_ERROR_CODE = 0x27d00 };

static int *volatile nowhere;

static bool has_exited(const struct processor *processor)
{
    return processor->exit.ExitReason != WHvRunVpExitReasonNone;
}

static bool has_error_code(const struct x86_cpu *x86, unsigned vector)
{
    return x86->r.cr0 & X86_CR0_PE && vector < 32 && WITH_ERROR_CODE >> vector & 1;
}

static bool exit_for_exception(struct processor *processor, struct x86_event event)
{
    const struct partition *partition = processor->partition;
    struct x86_cpu *x86 = &processor->cpu->x86;
    WHV_VP_EXCEPTION_CONTEXT *context = &processor->exit.VpException;
    if (!partition->exits.ExceptionExit || !(partition->exception_exits >> event.vector & 1))
        return false;
    processor->exit.ExitReason = WHvRunVpExitReasonException;
    context->InstructionByteCount = intercepts_fetch(x86, context->InstructionBytes);
    context->ExceptionInfo.ErrorCodeValid = has_error_code(x86, event.vector);
    context->ExceptionType = event.vector;
    context->ErrorCode = event.error_code;
    context->ExceptionParameter = event.vector == X86_VECTOR_PF ? x86->r.cr2 : 0;
    return true;
}

/* The guest's own exceptions wait in PendingInterruption, where a cancel may leave them. */
static void deliver(struct soft_cpu *cpu, struct x86_event event)
{
    struct processor *processor = processor_of(&cpu->x86);
    soft_tell(cpu, 0);
    if (has_exited(processor) || exit_for_exception(processor, event))
        return;
    processor->interruption = (WHV_X64_PENDING_INTERRUPTION_REGISTER){
        .InterruptionPending = 1,
        .InterruptionType = WHvX64PendingException,
        .DeliverErrorCode = has_error_code(&cpu->x86, event.vector),
        .InterruptionVector = event.vector,
        .ErrorCode = event.error_code};
}

static __attribute__((noinline)) bool handler_try(struct x86_cpu *x86, struct x86_event event)
{
    x86_unwind_point here;
    x86->unwind = here;
    if (__builtin_setjmp(here))
        return false;
    x86->r.rip = x86_enter_handler(x86, event, x86->r.rip);
    return true;
}

/* This cannot be abandoned half way, so it takes no exit for a first touch. */
static void deliver_in_full(struct processor *processor, struct x86_event event)
{
    processor->backs_at_once = true;
    if (!x86_deliver(&processor->cpu->x86, event))
        processor->exit.ExitReason = WHvRunVpExitReasonUnrecoverableException;
    processor->backs_at_once = false;
}

/* An exit on the way to the handler leaves the interruption pending. */
static void take_interruption(struct processor *processor, struct x86_cpu *x86)
{
    const WHV_X64_PENDING_INTERRUPTION_REGISTER pending = processor->interruption;
    bool is_exception = pending.InterruptionType == WHvX64PendingException;
    struct x86_event event = {pending.InterruptionVector, is_exception ? X86_FAULT : X86_INTERRUPT,
                              pending.ErrorCode};
    void **outer = x86->unwind;
    x86->interrupt_shadow = x86->stack_shadow = false;
    processor->shadowed_rip = UINT64_MAX;
    bool entered =
        (processor->partition->quirks.drops_interrupts && !is_exception) || handler_try(x86, event);
    x86->unwind = outer;
    if (!entered && (has_exited(processor) || exit_for_exception(processor, x86->raised)))
        return;
    if (!entered)
        deliver_in_full(processor, event);
    processor->interruption.AsUINT64 = 0;
    x86->nmi_masked |= pending.InterruptionType == WHvX64PendingNmi;
    if (pending.InterruptionType == WHvX64PendingInterrupt)
        COUNT(processor->partition, interrupts_injected);
}

static void take_event(struct processor *processor, struct x86_cpu *x86)
{
    const WHV_X64_PENDING_EXCEPTION_EVENT event = processor->event;
    processor->event.EventPending = 0;
    if (event.Vector == X86_VECTOR_PF)
        x86->r.cr2 = event.ExceptionParameter;
    deliver_in_full(processor, (struct x86_event){event.Vector, X86_FAULT, event.ErrorCode});
}

void processor_watch_windows(struct processor *processor)
{
    WHV_X64_DELIVERABILITY_NOTIFICATIONS_REGISTER wanted = processor->notifications;
    processor->cpu->vcpu.nmi_pending = wanted.NmiNotification;
    processor->cpu->interrupt_waiting =
        wanted.InterruptNotification &&
        (!wanted.InterruptPriority || wanted.InterruptPriority > processor->cr8);
}

static void exit_if_window_is_open(struct processor *processor, struct soft_cpu *cpu)
{
    bool nmi = cpu->vcpu.nmi_pending && !cpu->x86.nmi_masked;
    if (cpu->x86.interrupt_shadow ||
        !(nmi || (cpu->interrupt_waiting && cpu->x86.r.rflags & X86_IF)))
        return;
    processor->exit.ExitReason = WHvRunVpExitReasonX64InterruptWindow;
    processor->exit.InterruptWindow.DeliverableType =
        nmi ? WHvX64PendingNmi : WHvX64PendingInterrupt;
    if (nmi)
        processor->notifications.NmiNotification = 0;
    else
        processor->notifications.InterruptNotification = 0;
}

static bool attend(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    struct processor *processor = processor_of(x86);
    WHV_RUN_VP_EXIT_REASON *reason = &processor->exit.ExitReason;
    if (x86->activity == X86_HALTED)
        *reason = WHvRunVpExitReasonX64Halt;
    x86->activity = X86_RUNNING;
    if (!*reason && __atomic_exchange_n(&processor->canceled, false, __ATOMIC_SEQ_CST))
        *reason = WHvRunVpExitReasonCanceled;
    if (!*reason && processor->interruption.InterruptionPending)
        take_interruption(processor, x86);
    if (!*reason && processor->event.EventPending)
        take_event(processor, x86);
    if (!*reason)
        exit_if_window_is_open(processor, cpu);
    processor->shadowed_rip = x86->interrupt_shadow ? x86->r.rip : UINT64_MAX;
    return !*reason;
}

void processor_attach(struct processor *processor)
{
    processor->monitor = (struct soft_monitor){attend, deliver, intercepts_check_instruction,
                                               intercepts_check_fetch, paging_touch};
    processor->cpu->monitor = &processor->monitor;
    processor->cpu->x86.ops = &processor->partition->cpu_ops;
}

/* Some of what VT-x checks before it enters a guest. */
static bool state_is_valid(const struct processor *processor, const struct x86_cpu *x86)
{
    enum { CODE = X86_SEGMENT_PRESENT | X86_SEGMENT_CODE_OR_DATA, BUSY = X86_SEGMENT_PRESENT | 3 };
    const struct x86_registers *r = &x86->r;
    const WHV_X64_PENDING_INTERRUPTION_REGISTER pending = processor->interruption;
    bool paging = r->cr0 & X86_CR0_PG;
    if ((paging && !(r->cr0 & X86_CR0_PE)) ||
        x86_is_long(x86) != (paging && r->efer & X86_EFER_LME) ||
        (x86_is_long(x86) && !(r->cr4 & X86_CR4_PAE)) || !(r->rflags & X86_FLAGS_ALWAYS_SET) ||
        (r->segment[X86_CS].attributes & CODE) != CODE || (r->task.attributes & BUSY) != BUSY ||
        (x86_code_size(x86) != 8 && r->rip >> 32))
        return false;
    if (!pending.InterruptionPending)
        return true;
    if (pending.InterruptionType == WHvX64PendingException)
        return pending.InterruptionVector < 32 &&
               pending.DeliverErrorCode == has_error_code(x86, pending.InterruptionVector);
    if (pending.DeliverErrorCode || x86->interrupt_shadow)
        return false;
    return pending.InterruptionType == WHvX64PendingNmi
               ? pending.InterruptionVector == X86_VECTOR_NMI && !x86->nmi_masked
               : r->rflags & X86_IF;
}

static void raise_to(uint64_t *most, uint64_t value)
{
    for (uint64_t seen = 0; seen < value;)
        __atomic_compare_exchange_n(most, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

static void entry_prepare(struct processor *processor, struct partition *partition)
{
    struct x86_cpu *x86 = &processor->cpu->x86;
    WHV_RUN_VP_EXIT_REASON last = processor->exit.ExitReason;
    if (last == WHvRunVpExitReasonX64MsrAccess) {
        raise_to(&partition->counters.most_calls_per_msr_exit, processor->calls);
        raise_to(&partition->counters.most_registers_per_msr_exit, processor->registers);
    }
    /* Firmware loads code without mapping it, so memory_check_code() needs another occasion. */
    if ((last == WHvRunVpExitReasonMemoryAccess || last == WHvRunVpExitReasonX64IoPortAccess) &&
        x86_cpl(x86) == 0 && !(x86->r.rip >> 32))
        soft_code_tlb_flush(processor->cpu, true);
    processor->calls = processor->registers = 0;
    processor->is_first_touch = false;
    processor->exit = (WHV_RUN_VP_EXIT_CONTEXT){0};
    COUNT(partition, runs);
    if (x86_debug_armed(x86))
        COUNT(partition, runs_with_debug_registers_armed);
    if (++processor->runs % RUNS_PER_SPURIOUS_CANCEL == 0)
        __atomic_store_n(&processor->canceled, true, __ATOMIC_SEQ_CST);
    partition_resume_time(partition);
    processor_watch_windows(processor);
}

static void exit_describe(struct processor *processor, struct partition *partition)
{
    const struct x86_cpu *x86 = &processor->cpu->x86;
    WHV_VP_EXIT_CONTEXT *context = &processor->exit.VpContext;
    context->ExecutionState = (WHV_X64_VP_EXECUTION_STATE){
        .Cpl = x86_cpl(x86),
        .Cr0Pe = x86->r.cr0 & X86_CR0_PE,
        .Cr0Am = !!(x86->r.cr0 & X86_CR0_AM),
        .EferLma = x86_is_long(x86),
        .DebugActive = x86_debug_armed(x86),
        .InterruptionPending = processor->interruption.InterruptionPending,
        .InterruptShadow = x86->interrupt_shadow};
    context->Cr8 = processor->cr8;
    x86_copy(&context->Cs, &x86->r.segment[X86_CS], sizeof context->Cs);
    context->Rip = x86->r.rip;
    context->Rflags = x86->r.rflags;
    if (!partition->quirks.lasting_windows)
        processor->notifications.AsUINT64 = 0;
    switch (processor->exit.ExitReason) {
    case WHvRunVpExitReasonMemoryAccess:
        if (processor->is_first_touch)
            COUNT(partition, exits_first_touch);
        else
            COUNT(partition, exits_memory);
        break;
    case WHvRunVpExitReasonX64IoPortAccess: COUNT(partition, exits_port); break;
    case WHvRunVpExitReasonX64MsrAccess: COUNT(partition, exits_msr); break;
    case WHvRunVpExitReasonX64Cpuid: COUNT(partition, exits_cpuid); break;
    case WHvRunVpExitReasonX64Halt: COUNT(partition, exits_halt); break;
    case WHvRunVpExitReasonX64InterruptWindow: COUNT(partition, exits_window); break;
    case WHvRunVpExitReasonException: COUNT(partition, exits_exception); break;
    case WHvRunVpExitReasonHypercall: COUNT(partition, exits_hypercall); break;
    case WHvRunVpExitReasonCanceled: COUNT(partition, exits_canceled); break;
    case WHvRunVpExitReasonInvalidVpRegisterValue: COUNT(partition, invalid_states); break;
    default: break;
    }
}

HRESULT WINAPI WHvRunVirtualProcessor(WHV_PARTITION_HANDLE handle, UINT32 index, VOID *context,
                                      UINT32 size)
{
    struct partition *partition = handle;
    REQUIRE_PROCESSOR(partition, index);
    struct processor *processor = &partition->processors[index];
    REQUIRE(context && size >= sizeof processor->exit, WHV_E_INSUFFICIENT_BUFFER,
            "the exit context is too small");
    REQUIRE(!__atomic_exchange_n(&processor->running, true, __ATOMIC_ACQ_REL),
            WHV_E_INVALID_VP_STATE, "the processor is running");
    entry_prepare(processor, partition);
    if (partition->quirks.crashes)
        *nowhere = 0;
    if (partition->quirks.runs_nothing)
        processor->exit.ExitReason = WHvRunVpExitReasonUnsupportedFeature;
    else if (state_is_valid(processor, &processor->cpu->x86))
        soft_run(processor->cpu);
    else
        processor->exit.ExitReason = WHvRunVpExitReasonInvalidVpRegisterValue;
    exit_describe(processor, partition);
    x86_copy(context, &processor->exit, sizeof processor->exit);
    __atomic_store_n(&processor->running, false, __ATOMIC_RELEASE);
    return S_OK;
}

/* A cancel that finds the processor stopped ends its next run. */
HRESULT WINAPI WHvCancelRunVirtualProcessor(WHV_PARTITION_HANDLE handle, UINT32 index, UINT32 flags)
{
    struct partition *partition = handle;
    REQUIRE_PROCESSOR(partition, index);
    REQUIRE(!flags, E_INVALIDARG, "the flags must be zero");
    COUNT(partition, cancel_calls);
    __atomic_store_n(&partition->processors[index].canceled, true, __ATOMIC_SEQ_CST);
    soft_tell(partition->processors[index].cpu, 0);
    return S_OK;
}
