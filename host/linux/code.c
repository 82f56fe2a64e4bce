#include "host/code.h"

#include <errno.h>
#include <linux/mman.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "host/pages.h"

static void *map_view(int file, size_t size, int protection)
{
    void *aligned = host_pages_allocate(size);
    if (aligned && mmap(aligned, size, protection, MAP_SHARED | MAP_FIXED, file, 0) == aligned)
        return aligned;
    host_pages_free(aligned, size);
    return NULL;
}

bool host_code_create(struct host_code *code, size_t size, struct error *error)
{
    *code = (struct host_code){.size = size};
    int file = memfd_create("berth-code", MFD_CLOEXEC);
    if (file >= 0 && ftruncate(file, size) == 0) {
        code->writable = map_view(file, size, PROT_READ | PROT_WRITE);
        code->executable = map_view(file, size, PROT_READ | PROT_EXEC);
    }
    int cause = errno;
    if (file >= 0)
        close(file);
    if (code->writable && code->executable)
        return true;
    host_code_destroy(code);
    return error_set(error, ERR_HOST_REFUSED, "cannot map %zu bytes for generated code: %s", size,
                     strerror(cause));
}

void host_code_destroy(struct host_code *code)
{
    if (code->writable)
        munmap(code->writable, code->size);
    if (code->executable)
        munmap((void *)code->executable, code->size);
    *code = (struct host_code){0};
}

void host_code_populate(struct host_code *code, size_t offset, size_t size)
{
    madvise(code->writable + offset, size, MADV_POPULATE_WRITE);
    madvise((void *)(code->executable + offset), size, MADV_POPULATE_READ);
}

/* Most systems give shared memory huge pages only on this request, which needs one page there. */
void host_code_prefer_huge(struct host_code *code, size_t offset)
{
    madvise(code->writable + offset, 1, MADV_POPULATE_WRITE);
    madvise(code->writable + offset, HOST_HUGE_PAGE, MADV_COLLAPSE);
    madvise((void *)(code->executable + offset), HOST_HUGE_PAGE, MADV_COLLAPSE);
}

/* Signal handlers belong to the process and take no argument, so this state cannot be passed. */
static const int fault_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS};
static struct sigaction earlier_actions[NSIG];
static _Thread_local host_fault_handler *thread_handler;
static _Thread_local void *thread_context;

static void on_signal(int number, siginfo_t *info, void *user_context)
{
    greg_t *registers = ((ucontext_t *)user_context)->uc_mcontext.gregs;
    struct host_fault fault = {
        .vector = registers[REG_TRAPNO],
        .rip = registers[REG_RIP],
        .rflags = registers[REG_EFL],
    };
    bool from_cpu = info->si_code > 0;
    if (from_cpu && thread_handler && thread_handler(thread_context, &fault)) {
        registers[REG_RIP] = fault.rip;
        return;
    }
    /* The instruction faults again on return, now into whoever handled the signal before. */
    sigaction(number, &earlier_actions[number], NULL);
    if (!from_cpu)
        raise(number);
}

void host_fault_catch(host_fault_handler *handler, void *context)
{
    static pthread_mutex_t installing = PTHREAD_MUTEX_INITIALIZER;
    thread_handler = handler;
    thread_context = context;
    if (!handler)
        return;

    /* Installed each time, since a test runner may have put its own handlers back. */
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    pthread_mutex_lock(&installing);
    for (size_t i = 0; i < sizeof fault_signals / sizeof *fault_signals; i++) {
        struct sigaction earlier;
        sigaction(fault_signals[i], &action, &earlier);
        if (earlier.sa_sigaction != on_signal)
            earlier_actions[fault_signals[i]] = earlier;
    }
    pthread_mutex_unlock(&installing);
}
