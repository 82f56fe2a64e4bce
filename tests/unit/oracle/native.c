#include "tests/unit/oracle/native.h"

#include <asm/hwcap2.h>
#include <asm/ldt.h>
#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "vmm/x86/cpuid.h"

enum { HEADER_END = 576, SIGNAL_STACK_SIZE = 64 << 10 };

struct native_frame {
    uint16_t es, ds, fs, gs;
    uint64_t fs_base, gs_base, components;
    const uint8_t *xsave;
    const ucontext_t *stopped;
    uint64_t gpr[16], rip, cs, rflags, rsp, ss;
};

void native_enter(struct native_frame *frame);
void native_on_signal(int number, siginfo_t *info, void *context);

static bool install_local_segments(void)
{
    for (unsigned i = 0; i < LOCAL_SEGMENTS; i++) {
        struct x86_segment segment = segment_of(i * 8 | SELECTOR_IS_LOCAL);
        struct user_desc entry = {.entry_number = i,
                                  .base_addr = segment.base,
                                  .limit = segment.limit >> 12,
                                  .limit_in_pages = 1,
                                  .seg_32bit = !!(segment.attributes & X86_SEGMENT_BIG),
                                  .contents = segment.attributes >> 2 & 3};
        if (syscall(SYS_modify_ldt, 1, &entry, sizeof entry) != 0)
            return false;
    }
    return true;
}

static bool has_segment(unsigned selector)
{
    bool present;
    __asm__("verr %w1" : "=@ccz"(present) : "r"(selector));
    return present;
}

const char *native_open(struct native *native, const struct x86_model *model, unsigned code_size)
{
    native->components = x86_model_xcr0(model);
    for (unsigned number = 2, unused; number < COUNT(native->offsets); number++)
        __cpuid_count(0xd, number, unused, native->offsets[number], unused, unused);
    if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
        return "this kernel does not let programs set FS's base";
    if (code_size != 8 && !(install_local_segments() && has_segment(USER_CODE_32)))
        return "this kernel runs no 16-bit or 32-bit code";
    return NULL;
}

static void export_xsave(const struct native *native, const struct x86_xsave *from, uint8_t *to)
{
    memcpy(to, from, HEADER_END);
    for (unsigned number = 2; number < COUNT(native->offsets); number++) {
        struct x86_xsave_component place = x86_xsave_component_at(number);
        if (native->components >> number & 1)
            memcpy(to + native->offsets[number], (const uint8_t *)from + place.offset, place.size);
    }
}

static void import_xsave(const struct native *native, const uint8_t *from, struct x86_xsave *to)
{
    memcpy(to, from, offsetof(struct x86_xsave, header_rest));
    to->in_use &= native->components;
    for (unsigned number = 2; number < COUNT(native->offsets); number++) {
        struct x86_xsave_component place = x86_xsave_component_at(number);
        if (to->in_use >> number & 1)
            memcpy((uint8_t *)to + place.offset, from + native->offsets[number], place.size);
    }
    snapshot_normalize(to);
}

static void read_context(const struct native *native, const struct native_frame *frame,
                         struct snapshot *cpu)
{
    static const uint8_t places[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                       REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                       REG_R12, REG_R13, REG_R14, REG_R15};
    const greg_t *saved = frame->stopped->uc_mcontext.gregs;
    for (unsigned i = 0; i < 16; i++)
        cpu->gpr[i] = saved[places[i]];
    cpu->rip = saved[REG_RIP];
    cpu->rflags = saved[REG_EFL];
    cpu->vector = saved[REG_TRAPNO];
    cpu->error_code = saved[REG_ERR];
    cpu->fault_address = saved[REG_CR2];
    cpu->fs_base = frame->fs_base;
    cpu->gs_base = frame->gs_base;
    uint64_t packed = saved[REG_CSGSFS];
    memcpy(cpu->selectors,
           (uint16_t[]){frame->es, packed, packed >> 48, frame->ds, frame->fs, frame->gs},
           sizeof cpu->selectors);
    import_xsave(native, (const uint8_t *)frame->stopped->uc_mcontext.fpregs, &cpu->xsave);
}

void native_run(const struct native *native, struct snapshot *cpu)
{
    static const int signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGTRAP};
    static uint8_t signal_stack[SIGNAL_STACK_SIZE];
    _Alignas(64) uint8_t xsave[sizeof cpu->xsave];
    const uint16_t *selectors = cpu->selectors;
    struct native_frame frame = {.es = selectors[X86_ES],
                                 .ds = selectors[X86_DS],
                                 .fs = selectors[X86_FS],
                                 .gs = selectors[X86_GS],
                                 .fs_base = cpu->fs_base,
                                 .gs_base = cpu->gs_base,
                                 .components = native->components,
                                 .xsave = xsave,
                                 .rip = cpu->rip,
                                 .cs = selectors[X86_CS],
                                 .rflags = cpu->rflags,
                                 .rsp = cpu->gpr[X86_RSP],
                                 .ss = selectors[X86_SS]};
    memcpy(frame.gpr, cpu->gpr, sizeof frame.gpr);
    export_xsave(native, &cpu->xsave, xsave);

    /* The engine, the sanitizer and cmocka all have handlers of their own to get back. */
    const struct sigaction ours = {.sa_sigaction = native_on_signal,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    struct sigaction earlier[COUNT(signals)];
    stack_t earlier_stack;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, &earlier_stack);
    for (size_t i = 0; i < COUNT(signals); i++)
        sigaction(signals[i], &ours, &earlier[i]);
    native_enter(&frame);
    read_context(native, &frame, cpu);
    for (size_t i = 0; i < COUNT(signals); i++)
        sigaction(signals[i], &earlier[i], NULL);
    sigaltstack(&earlier_stack, NULL);
}
