/* The run loop: enters translated code, and deals with whatever made it return. */
#include "host/code.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"
#include "vmm/x86/debug.h"

typedef __attribute__((sysv_abi)) int32_t enter_thunk(struct x86_cpu *, const uint8_t *code,
                                                      uint64_t rip);

static unsigned current_mode(const struct x86_cpu *x86)
{
    const struct x86_registers *r = &x86->r;
    unsigned size = x86_code_size(x86);
    unsigned mode = size | x86_privilege(x86) << SOFT_MODE_PRIVILEGE_SHIFT |
                    soft_fpu_usable_units(r) << SOFT_MODE_UNITS_SHIFT;
    if (size == 8 ||
        (size == 4 && r->segment[X86_SS].attributes & X86_SEGMENT_BIG &&
         !(r->segment[X86_DS].base | r->segment[X86_ES].base | r->segment[X86_SS].base)))
        mode |= SOFT_MODE_FLAT;
    if (x86_cpl(x86) == 0)
        return mode | SOFT_MODE_RING_0 | SOFT_MODE_TSC |
               (r->cr4 & X86_CR4_SMAP ? SOFT_MODE_SMAP : 0);
    return mode | (r->cr4 & X86_CR4_TSD ? 0 : SOFT_MODE_TSC);
}

static void set_rip(struct soft_cpu *cpu, int32_t offset)
{
    cpu->x86.r.rip = x86_truncate(cpu->code_page + offset, x86_code_size(&cpu->x86) == 8 ? 8 : 4);
}

static bool catch_host_fault(void *context, struct host_fault *fault)
{
    struct soft_cpu *cpu = context;
    const struct soft_cache *cache = &cpu->soft->cache;
    if (fault->rip - (uintptr_t)cache->code.executable >= cache->code.size)
        return false;
    cpu->host_fault.vector = fault->vector;
    cpu->host_fault.rip = fault->rip;
    cpu->host_fault.rflags = fault->rflags;
    fault->rip = (uintptr_t)soft_executable(cache, cache->thunks.fault);
    return true;
}

static _Noreturn void raise_host_fault(struct soft_cpu *cpu)
{
    struct soft_cache *cache = &cpu->soft->cache;
    const uint8_t *code =
        cache->code.writable + (cpu->host_fault.rip - (uintptr_t)cache->code.executable);
    const struct soft_block *block = soft_cache_find_by_code(cache, code);
    const struct soft_site *site = block->sites + block->site_count - 1;
    while (site->host_offset > code - block->code)
        site--;
    set_rip(cpu, site->guest_offset);
    if (site->flags_in_host)
        cpu->x86.r.rflags = (cpu->x86.r.rflags & ~(uint64_t)X86_ARITHMETIC_FLAGS) |
                            (cpu->host_fault.rflags & X86_ARITHMETIC_FLAGS);
    bool unhandled =
        cpu->host_fault.vector == X86_VECTOR_XM && !(cpu->x86.r.cr4 & X86_CR4_OSXMMEXCPT);
    x86_raise(&cpu->x86, unhandled ? X86_VECTOR_UD : cpu->host_fault.vector, 0);
}

enum soft_exit soft_execute(struct soft_cpu *cpu, const uint8_t *code)
{
    const struct soft_cache *cache = &cpu->soft->cache;
    struct x86_registers *r = &cpu->x86.r;
    enter_thunk *enter = (enter_thunk *)soft_executable(cache, cache->thunks.enter);
    cpu->flags = (r->rflags & 0xff) << 8 | !!(r->rflags & X86_OF);
    r->rflags &= ~(uint64_t)X86_ARITHMETIC_FLAGS;
    int32_t result = enter(&cpu->x86, code, r->rip);
    r->rflags |= (cpu->flags >> 8 & 0xff) | (cpu->flags & 1) * X86_OF;
#ifdef __SANITIZE_ADDRESS__
    soft_fpu_release(cpu); /* the sanitizer calls its library where it likes */
#endif
    enum soft_exit reason = result & 0xff;
    if (reason == SOFT_EXIT_FAULT)
        raise_host_fault(cpu);
    if (reason == SOFT_EXIT_JUMP)
        r->rip = cpu->exit_data;
    else
        set_rip(cpu, result >> 8);
    return reason;
}

void soft_deliver(struct soft_cpu *cpu, struct x86_event event)
{
    cpu->x86.activity = X86_RUNNING;
    if (cpu->x86.unsupported || !x86_deliver(&cpu->x86, event)) {
        cpu->triple_faulted = !cpu->x86.unsupported;
        __atomic_fetch_or(&cpu->asked, SOFT_ASK_STOP, __ATOMIC_RELAXED);
        __atomic_store_n(&cpu->attention, 1, __ATOMIC_RELAXED);
    }
}

static void take_debug_trap(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    if (!x86->pending_debug || x86->stack_shadow)
        return;
    struct x86_event trap = x86_debug_exception(x86, x86->pending_debug);
    x86->pending_debug = 0;
    soft_deliver(cpu, trap);
}

static void step_with_debugging(struct soft_cpu *cpu, unsigned mode)
{
    struct x86_cpu *x86 = &cpu->x86;
    struct x86_registers *r = &x86->r;
    if (x86_debug_armed(x86) && !(r->rflags & X86_RF) && !x86->stack_shadow) {
        uint64_t base = x86_code_size(x86) == 8 ? 0 : r->segment[X86_CS].base;
        unsigned hits = x86_debug_code_hits(x86, base + r->rip, 1);
        if (hits)
            x86_raise(x86, x86_debug_exception(x86, hits).vector, 0);
    }
    r->rflags &= ~(uint64_t)X86_RF;
    x86->interrupt_shadow = x86->stack_shadow = false;
    if (r->rflags & X86_TF)
        x86->pending_debug |= X86_DR6_STEP;
    soft_step(cpu, mode);
    take_debug_trap(cpu);
}

static void run_block(struct soft_cpu *cpu, unsigned mode, const uint8_t *code)
{
    const uint8_t *records = cpu->soft->cache.records;
    if (soft_mode_privilege(mode) == X86_USER || cpu->fpu_wanted)
        soft_fpu_acquire(cpu);
    cpu->fpu_wanted = false;
    switch (soft_execute(cpu, code)) {
    case SOFT_EXIT_JUMP: soft_jumps_forget(cpu, cpu->x86.r.rip); break;
    case SOFT_EXIT_LINK:
        soft_link(cpu, (const struct soft_link *)(records + cpu->exit_data));
        break;
    case SOFT_EXIT_EMULATE:
        soft_emulate(cpu, (const struct soft_decoded *)(records + cpu->exit_data));
        take_debug_trap(cpu);
        break;
    case SOFT_EXIT_STEP:
        soft_step(cpu, current_mode(&cpu->x86));
        take_debug_trap(cpu);
        break;
    case SOFT_EXIT_SHADOW: cpu->x86.interrupt_shadow = true; break;
    case SOFT_EXIT_FPU: cpu->fpu_wanted = true; break;
    default: break;
    }
}

static bool needs_attention(const struct soft_cpu *cpu)
{
    return __atomic_load_n(&cpu->attention, __ATOMIC_RELAXED) || cpu->x86.activity != X86_RUNNING ||
           (cpu->interrupt_waiting && cpu->x86.r.rflags & X86_IF) ||
           (cpu->nmi_pending && !cpu->x86.nmi_masked);
}

static __attribute__((noinline)) void run_until_stopped(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    while (!needs_attention(cpu) || soft_attend(cpu)) {
        if (!x86_debug_armed(x86))
            x86->r.rflags &= ~(uint64_t)X86_RF;
        unsigned mode = current_mode(x86);
        bool careful = x86->interrupt_shadow || x86->r.rflags & (X86_TF | X86_RF);
        const uint8_t *code = careful ? NULL : soft_code_at_rip(cpu, mode);
        if (code)
            run_block(cpu, mode, code);
        else
            step_with_debugging(cpu, mode);
    }
}

static __attribute__((noinline)) void run_catching_faults(struct soft_cpu *cpu)
{
    x86_unwind_point here;
    cpu->x86.unwind = here;
    if (__builtin_setjmp(here)) {
        cpu->counters.exceptions++;
        soft_deliver(cpu, cpu->x86.raised);
    }
    run_until_stopped(cpu);
}

__attribute__((target("sse2"))) enum engine_stop soft_run(struct soft_cpu *cpu, struct error *error)
{
    /* Windows' convention has these kept for the caller, and the guest overwrites them. */
    __asm__ volatile("" ::
                         : "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
                           "xmm14", "xmm15");
    cpu->triple_faulted = false;
    cpu->x86.unsupported = NULL;
    __atomic_store_n(&cpu->attention, 1, __ATOMIC_RELAXED);
    host_thread_want_precise_timers();
    host_fault_catch(catch_host_fault, cpu);
    soft_cache_enter(cpu);
    run_catching_faults(cpu);
    soft_fpu_release(cpu);
    soft_cache_leave(cpu);
    host_fault_catch(NULL, NULL);
    soft_clock_set_alarm(cpu, X86_APIC_NEVER);

    if (!cpu->x86.unsupported)
        return cpu->triple_faulted ? ENGINE_TRIPLE_FAULT : ENGINE_KICKED;
    error_set(error, "guest_unsupported", "the guest uses %s, which the soft engine lacks",
              cpu->x86.unsupported);
    return ENGINE_FAILED;
}
