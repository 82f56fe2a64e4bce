#include "host/crash.h"

#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

/* Signal handlers belong to the process and take no argument, so this state cannot be passed. */
static const int fatal_signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
static struct sigaction earlier_actions[NSIG];
static struct host_crash crash;
static _Atomic bool is_armed;

static size_t note_padded(size_t size)
{
    return (size + 3) & ~(size_t)3;
}

static void build_id_find(struct host_crash_module *module, const char *notes, size_t size)
{
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
        const Elf64_Nhdr *note = (const void *)(notes + at);
        size_t value = at + sizeof *note + note_padded(note->n_namesz);
        at = value + note_padded(note->n_descsz);
        if (note->n_type == NT_GNU_BUILD_ID && at <= size &&
            note->n_descsz <= sizeof module->build_id)
            memcpy(module->build_id, notes + value, note->n_descsz);
    }
}

static int module_add(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct host_crash_module *module = &crash.modules[crash.module_count++];
    const char *slash = strrchr(info->dlpi_name, '/');
    const char *name = slash ? slash + 1 : *info->dlpi_name ? info->dlpi_name : "berthd";
    memcpy(module->name, name, strnlen(name, sizeof module->name - 1));
    module->base = info->dlpi_addr;
    for (unsigned i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD)
            module->size = segment->p_vaddr + segment->p_memsz;
        else if (segment->p_type == PT_NOTE)
            build_id_find(module, (const char *)module->base + segment->p_vaddr, segment->p_memsz);
    }
    return crash.module_count == HOST_CRASH_MODULES;
}

struct walk {
    uint64_t first; /* the frames before this one are the handler's own */
    bool has_begun;
};

static _Unwind_Reason_Code frame_add(struct _Unwind_Context *frame, void *argument)
{
    struct walk *walk = argument;
    uint64_t address = _Unwind_GetIP(frame);
    if (walk->has_begun && (!address || !host_crash_add_frame(&crash, address)))
        return _URC_END_OF_STACK;
    walk->has_begun |= address == walk->first;
    return _URC_NO_REASON;
}

static bool dump_write(void)
{
    return pwrite(STDIN_FILENO, &crash, sizeof crash, 0) == sizeof crash;
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    static _Atomic int writer;
    int first = 0;
    if (!atomic_compare_exchange_strong(&writer, &first, gettid())) {
        if (first != gettid())
            sleep(5); /* the first to crash ends the process, once it has written */
    } else if (is_armed) {
        struct walk walk = {.first = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]};
        dl_iterate_phdr(module_add, NULL);
        host_crash_begin(&crash, number, info->si_code > 0 ? (uint64_t)info->si_addr : UINT64_MAX);
        host_crash_add_frame(&crash, walk.first);
        /* Written twice, as walking a damaged stack may crash too. */
        if (dump_write()) {
            _Unwind_Backtrace(frame_add, &walk);
            dump_write();
        }
    }
    /* A faulting instruction faults again on return, now into whoever handled the signal before. */
    sigaction(number, &earlier_actions[number], NULL);
    if (info->si_code <= 0 || number == SIGTRAP)
        raise(number);
}

void host_crash_arm(void)
{
    const struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO};
    is_armed = true;
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++)
        sigaction(fatal_signals[i], &action, &earlier_actions[fatal_signals[i]]);
}

/* Linux can remove an open file, so it stays open and no other file takes its descriptor. */
void host_crash_disarm(void)
{
    is_armed = false;
}

void *host_crash_minidump(const struct host_crash *crash, size_t *size)
{
    (void)crash;
    *size = 0;
    return NULL;
}
