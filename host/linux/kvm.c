#include "host/kvm.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static int result_or_error(int result)
{
    return result < 0 ? -errno : result;
}

int host_kvm_open(void)
{
    return result_or_error(open("/dev/kvm", O_RDWR | O_CLOEXEC));
}

void host_kvm_close(int file)
{
    if (file >= 0)
        close(file);
}

int host_kvm_call(int file, unsigned long request, const void *argument)
{
    return result_or_error(ioctl(file, request, argument));
}

int host_kvm_call_value(int file, unsigned long request, unsigned long value)
{
    return result_or_error(ioctl(file, request, value));
}

/* The list leaves out a source that has been marked unstable. A sandbox may have no such file. */
bool host_kvm_trusts_tsc(void)
{
    FILE *sources =
        fopen("/sys/devices/system/clocksource/clocksource0/available_clocksource", "re");
    if (!sources)
        return true;
    bool is_listed = false;
    for (char name[64]; fscanf(sources, "%63s", name) == 1;)
        is_listed |= strcmp(name, "tsc") == 0;
    fclose(sources);
    return is_listed;
}

bool host_kvm_read(int file, void *data, size_t size, uint64_t offset)
{
    return pread(file, data, size, (off_t)offset) == (ssize_t)size;
}

void *host_kvm_map(int file, size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return address == MAP_FAILED ? NULL : address;
}

void host_kvm_unmap(void *address, size_t size)
{
    if (address)
        munmap(address, size);
}

static void on_interrupt(int signal)
{
    (void)signal;
}

/* SIGURG neither queues up nor, by default, ends a process. */
int host_kvm_thread_prepare(void)
{
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGURG, &action, NULL);
    sigaddset(&action.sa_mask, SIGURG);
    pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, NULL);
    return gettid();
}

void host_kvm_interrupt(int thread)
{
    tgkill(getpid(), thread, SIGURG);
}

int host_kvm_waiter_open(void)
{
    return result_or_error(epoll_create1(EPOLL_CLOEXEC));
}

/* Every write is an edge, so nobody has to read the count. */
int host_kvm_bell_open(int waiter, unsigned number)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u32 = number};
    int bell = result_or_error(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    int added = bell < 0 ? bell : result_or_error(epoll_ctl(waiter, EPOLL_CTL_ADD, bell, &event));
    if (added < 0)
        host_kvm_close(bell);
    return added < 0 ? added : bell;
}

void host_kvm_bell_ring(int bell)
{
    eventfd_write(bell, 1);
}

int host_kvm_bell_wait(int waiter)
{
    struct epoll_event event;
    return epoll_wait(waiter, &event, 1, -1) == 1 ? (int)event.data.u32 : -errno;
}
