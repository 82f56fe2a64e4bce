/* The run loop: enters translated code, and deals with whatever made it return. */
#include "host/code.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/prepared.h"
#include "vmm/soft/tlb.h"
#include "vmm/x86/debug.h"

/* Below the returns lie calls that did not poll, helpers' frames and the frames of signals. */
enum { STACK_SLACK = 8192 };

struct outcome {
    enum soft_exit reason;
    uint32_t detail;
    uint64_t data;
};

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

static void set_rip(struct soft_cpu *cpu, uint64_t rip)
{
    cpu->x86.r.rip = x86_truncate(rip, x86_code_size(&cpu->x86) == 8 ? 8 : 4);
}

static void set_rip_to_key(struct soft_cpu *cpu, uint32_t key)
{
    set_rip(cpu, soft_page_base(cpu, key / X86_PAGE_SIZE) + key % X86_PAGE_SIZE);
}

static const struct soft_site *set_rip_to_site(struct soft_cpu *cpu, uintptr_t address)
{
    const struct soft_site *site = soft_cache_find_site(&cpu->soft->cache, address);
    set_rip(cpu, soft_page_base(cpu, site->id) + site->guest_offset);
    return site;
}

static bool catch_host_fault(void *context, struct host_fault *fault)
{
    struct soft_cpu *cpu = context;
    const struct soft_cache *cache = &cpu->soft->cache;
    /* A page fault is never the guest's: it would mean that an access has gone astray. */
    if (fault->rip - (uintptr_t)cache->code.executable >= cache->code.size ||
        fault->vector == X86_VECTOR_PF)
        return false;
    cpu->host_fault.vector = fault->vector;
    cpu->host_fault.rip = fault->rip;
    cpu->host_fault.rflags = fault->rflags;
    fault->rip = (uintptr_t)soft_executable(cache, cache->thunks.fault);
    return true;
}

static _Noreturn void raise_host_fault(struct soft_cpu *cpu, const struct soft_site *site)
{
    if (site->flags_in_host)
        cpu->x86.r.rflags = (cpu->x86.r.rflags & ~(uint64_t)X86_ARITHMETIC_FLAGS) |
                            (cpu->host_fault.rflags & X86_ARITHMETIC_FLAGS);
    bool unhandled =
        cpu->host_fault.vector == X86_VECTOR_XM && !(cpu->x86.r.cr4 & X86_CR4_OSXMMEXCPT);
    x86_raise(&cpu->x86, unhandled ? X86_VECTOR_UD : cpu->host_fault.vector, 0);
}

/* This is inlined, as a return from it would use up the host's prediction for a guest's return. */
static inline __attribute__((always_inline)) struct outcome execute(struct soft_cpu *cpu,
                                                                    const uint8_t *code)
{
    const struct soft_cache *cache = &cpu->soft->cache;
    struct x86_registers *r = &cpu->x86.r;
    cpu->flags = (r->rflags & 0xff) << 8 | !!(r->rflags & X86_OF);
    r->rflags &= ~(uint64_t)X86_ARITHMETIC_FLAGS;

    const uint8_t *enter = soft_executable(cache, cache->thunks.enter);
    uintptr_t target = (uintptr_t)soft_executable(cache, code);
    register uint64_t scratch __asm__("r13") = target;
    register uint64_t address __asm__("r14") = r->rip;
    register char *context __asm__("r15") = (char *)cpu + SOFT_CONTEXT_BYTE;
    __asm__ volatile("lea 1f(%%rip), %%rax; jmp *%%rcx; 1:"
                     : "+r"(scratch), "+r"(address), "+c"(enter)
                     : "r"(context)
                     : "rax", "rdx", "rbx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "cc",
                       "memory");
    struct outcome outcome = {scratch % (1 << SOFT_EXIT_BITS), (uint32_t)scratch >> SOFT_EXIT_BITS,
                              address};

    r->rflags |= (cpu->flags >> 8 & 0xff) | (cpu->flags & 1) * X86_OF;
#ifdef __SANITIZE_ADDRESS__
    soft_fpu_release(cpu); /* the sanitizer calls its library where it likes */
#endif
    return outcome;
}

void soft_run_step_block(struct soft_cpu *cpu, const struct soft_block *block)
{
    if (execute(cpu, block->code).reason == SOFT_EXIT_FAULT)
        raise_host_fault(cpu, block->sites);
    set_rip(cpu, cpu->x86.r.rip + block->decoded->insn.length);
}

static const uint8_t *no_caller(const struct soft_cpu *cpu, enum x86_privilege privilege)
{
    const struct soft_cache *cache = &cpu->soft->cache;
    return soft_executable(cache, cache->thunks.by_privilege[privilege].no_caller);
}

static void forget_returns(struct soft_cpu *cpu)
{
    cpu->user_returns = NULL;
    cpu->returns = cpu->returns_top;
    *cpu->returns = no_caller(cpu, X86_USER);
}

/* A return finds only code of its own privilege, whose pages are still bound. */
static void prepare_returns(struct soft_cpu *cpu, bool user)
{
    if (cpu->returns <= cpu->returns_top - SOFT_RETURNS ||
        cpu->returns_stale[cpu->user_returns ? X86_KERNEL : X86_USER])
        forget_returns(cpu);
    else if (cpu->returns_stale[X86_USER])
        cpu->user_returns = cpu->returns_top;
    cpu->returns_stale[X86_USER] = cpu->returns_stale[X86_KERNEL] = false;
    if (user && cpu->user_returns) {
        cpu->returns = cpu->user_returns;
        cpu->user_returns = NULL;
    } else if (!user && !cpu->user_returns) {
        cpu->user_returns = cpu->returns;
        *--cpu->returns = no_caller(cpu, X86_KERNEL);
    }
}

void soft_deliver(struct soft_cpu *cpu, struct x86_event event)
{
    cpu->x86.activity = X86_RUNNING;
    if (cpu->monitor) {
        cpu->monitor->deliver(cpu, event);
    } else if (!x86_deliver(&cpu->x86, event)) {
        cpu->triple_faulted = true;
        soft_tell(cpu, SOFT_ASK_STOP);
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
    /* Only on Intel's CPUs does a load of SS hide the next instruction's breakpoint. */
    bool hidden = r->rflags & X86_RF || (x86->stack_shadow && !x86_model_is_amd(x86->model));
    if (x86_debug_armed(x86) && !hidden) {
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

static void step(struct soft_cpu *cpu)
{
    soft_step(cpu, current_mode(&cpu->x86));
    take_debug_trap(cpu);
}

static void jump(struct soft_cpu *cpu, uint64_t rip)
{
    unsigned mode = current_mode(&cpu->x86);
    set_rip(cpu, rip);
    if (cpu->stale_trace)
        soft_drop_trace(cpu, cpu->stale_trace, mode);
    cpu->stale_trace = NULL;
    const struct soft_block *block = soft_bind_block_at_rip(cpu, mode);
    if (block)
        soft_code_tlb_add_jump(cpu, mode, cpu->x86.r.rip, block);
    else
        step_with_debugging(cpu, mode);
}

/* Returns the code to go on with, if that is known. */
static const uint8_t *handle_exit(struct soft_cpu *cpu, struct outcome outcome)
{
    const struct soft_cache *cache = &cpu->soft->cache;
    if (outcome.reason < SOFT_EXIT_LINK)
        set_rip(cpu, soft_page_base(cpu, outcome.detail >> SOFT_EXIT_OFFSET_BITS) +
                         outcome.detail % (1 << SOFT_EXIT_OFFSET_BITS));
    switch (outcome.reason) {
    case SOFT_EXIT_JUMP: jump(cpu, outcome.data); break;
    case SOFT_EXIT_LINK: {
        struct soft_link *link = soft_record_at(cache, outcome.detail);
        set_rip_to_key(cpu, link->key);
        return soft_link(cpu, link, current_mode(&cpu->x86));
    }
    case SOFT_EXIT_BLOCK: {
        struct soft_block *block = soft_record_at(cache, outcome.detail);
        set_rip_to_key(cpu, block->key);
        return soft_trace_if_hot(cpu, block, current_mode(&cpu->x86));
    }
    case SOFT_EXIT_EMULATE:
        soft_emulate(cpu, soft_record_at(cache, outcome.data));
        take_debug_trap(cpu);
        break;
    case SOFT_EXIT_FAULT: raise_host_fault(cpu, set_rip_to_site(cpu, cpu->host_fault.rip));
    case SOFT_EXIT_LOOKUP: set_rip_to_site(cpu, outcome.data - 1); /* fall through */
    case SOFT_EXIT_STEP: step(cpu); break;
    case SOFT_EXIT_SHADOW: cpu->x86.interrupt_shadow = true; break;
    case SOFT_EXIT_FPU: cpu->fpu_wanted = true; break;
    case SOFT_EXIT_SPIN:
        cpu->pauses_left = SOFT_PAUSES_PER_YIELD;
        soft_fpu_release(cpu);
        host_thread_yield();
        break;
    default: break;
    }
    return NULL;
}

static void prepare_to_enter(struct soft_cpu *cpu, unsigned mode)
{
    const struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    uint64_t segment_base = soft_code_address(cpu, mode, 0);
    bool user = soft_mode_privilege(mode) == X86_USER;
    if (tlb->mode != mode || tlb->segment_base != segment_base)
        soft_code_tlb_set_mode(cpu, mode, segment_base);
    if (user || cpu->fpu_wanted)
        soft_fpu_acquire(cpu);
    cpu->fpu_wanted = false;
    prepare_returns(cpu, user);
}

static bool needs_attention(const struct soft_cpu *cpu)
{
    return soft_is_wanted(cpu) || cpu->x86.activity != X86_RUNNING ||
           (cpu->interrupt_waiting && cpu->x86.r.rflags & X86_IF) ||
           (cpu->vcpu.nmi_pending && !cpu->x86.nmi_masked);
}

static __attribute__((noinline)) void run_until_stopped(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    for (const uint8_t *code = NULL;;) {
        if (needs_attention(cpu)) {
            code = NULL;
            if (!soft_attend(cpu))
                return;
        }
        if (!x86_debug_armed(x86))
            x86->r.rflags &= ~(uint64_t)X86_RF;
        unsigned mode = current_mode(x86);
        if (x86->interrupt_shadow || x86->r.rflags & (X86_TF | X86_RF)) {
            code = NULL;
            step_with_debugging(cpu, mode);
            continue;
        }
        prepare_to_enter(cpu, mode);
        if (!code)
            code = cpu->soft->cache.thunks.by_privilege[soft_mode_privilege(mode)].dispatch;
        code = handle_exit(cpu, execute(cpu, code));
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

__attribute__((target("sse2"))) enum engine_stop soft_run(struct soft_cpu *cpu)
{
    /* Windows' convention has these kept for the caller, and the guest overwrites them. */
    __asm__ volatile("" ::
                         : "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
                           "xmm14", "xmm15");
    /* On this thread's own stack, as Windows insists when it delivers a fault. */
    const uint8_t *stack[STACK_SLACK + SOFT_RETURNS + 1];
    cpu->returns_top = &stack[STACK_SLACK + SOFT_RETURNS];
    forget_returns(cpu);
    cpu->triple_faulted = false;
    soft_tell(cpu, 0);
    host_thread_want_precise_timers();
    host_fault_catch(catch_host_fault, cpu);
    soft_check_prepared(cpu);
    soft_cache_enter(cpu);
    run_catching_faults(cpu);
    soft_fpu_release(cpu);
    soft_cache_leave(cpu);
    cpu->returns = cpu->returns_top = NULL;
    host_fault_catch(NULL, NULL);
    x86_vcpu_set_alarm(&cpu->vcpu, X86_APIC_NEVER);
    return cpu->triple_faulted ? ENGINE_TRIPLE_FAULT : ENGINE_KICKED;
}
