/* A worker's system calls. One that is not listed fails with EPERM, and is named on standard error
 * the first time. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include "host/confine.h"
#include "host/linux/ring_reserve.h"

#define END (-1)
#define S(name) SCMP_SYS(name)

/* clang-format off */
static const int common_calls[] = {
    /* Memory */
    S(brk), S(mmap), S(munmap), S(mremap), S(mprotect), S(madvise), S(mincore), S(msync),
    S(memfd_create), S(membarrier),
    /* Files that are open already */
    S(read), S(write), S(readv), S(writev), S(pread64), S(pwrite64), S(preadv), S(pwritev),
    S(preadv2), S(pwritev2), S(lseek), S(close), S(dup), S(dup2), S(dup3), S(fsync), S(fdatasync),
    S(sync_file_range), S(ftruncate), S(fallocate), S(fadvise64), S(readahead), S(copy_file_range),
    S(fstat), S(newfstatat), S(statx), S(fstatfs), S(getdents64), S(flock), S(listxattr),
    S(flistxattr), S(io_uring_enter),
    /* Waiting */
    S(futex), S(poll), S(ppoll), S(epoll_create1), S(epoll_ctl), S(epoll_wait), S(epoll_pwait),
    S(eventfd2), S(pipe2), S(nanosleep), S(clock_nanosleep), S(sched_yield), S(restart_syscall),
    /* Connections that are open already */
    S(accept), S(accept4), S(recvfrom), S(recvmsg), S(sendto), S(sendmsg), S(shutdown),
    S(getsockopt), S(getsockname), S(getpeername),
    /* Threads and their signals */
    S(exit), S(exit_group), S(rseq), S(set_robust_list), S(rt_sigaction), S(rt_sigprocmask),
    S(rt_sigreturn), S(sigaltstack), S(arch_prctl),
    /* Questions */
    S(getpid), S(gettid), S(getuid), S(geteuid), S(getgid), S(getegid), S(getrandom), S(getrusage),
    S(clock_gettime), S(clock_getres), S(gettimeofday), S(time), S(getcpu), S(sched_getaffinity),
    S(getppid), S(sysinfo), S(uname), S(access),
    END,
};

static const int network_calls[] = {
    S(bind), S(listen), S(connect), S(setsockopt), S(sendmmsg), S(recvmmsg), END,
};

/* Of these calls, those that change a path are limited to the shader cache by Landlock. */
static const int gpu_calls[] = {
    S(openat), S(open), S(stat), S(lstat), S(statfs), S(faccessat), S(faccessat2), S(readlink),
    S(readlinkat), S(getcwd), S(mkdir), S(mkdirat), S(rmdir), S(unlink), S(unlinkat), S(rename),
    S(renameat), S(pipe), S(select), S(pselect6), S(mlock), S(munlock), S(get_mempolicy), S(mbind),
    S(getpriority), S(sched_getparam), S(sched_getscheduler), S(sched_get_priority_min),
    S(sched_get_priority_max), S(timerfd_create), S(timerfd_settime), S(bind), S(listen),
    S(connect), S(setsockopt),
    END,
};

/* Libraries try these and do without. */
static const int quietly_refused[] = {
    S(sched_setaffinity), S(sched_setscheduler), S(setpriority), S(kcmp), S(chmod), S(mknodat),
    S(symlink), S(inotify_init1), S(io_uring_setup), END,
};

static const int fcntl_commands[] = {
    F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD, F_DUPFD_CLOEXEC, F_GETLK, F_SETLK, F_SETLKW,
    F_OFD_GETLK, F_OFD_SETLK, F_ADD_SEALS, F_GET_SEALS, END,
};

enum { PAGEMAP_SCAN_REQUEST = _IOWR('f', 16, uint64_t[12]), IOCTL_KVM = 0xae };
static const int ioctl_requests[] = {
    FIONBIO, FIONREAD, FIOCLEX, TIOCOUTQ, SIOCATMARK, TCGETS, PAGEMAP_SCAN_REQUEST, END,
};

/* DRM, dma-buf, sync files, udmabuf, WSL's dxg, and NVIDIA's control, modeset and memory nodes. */
static const int gpu_ioctl_types[] = {'d', 'b', '>', 'u', 'G', 'F', 'm', 0, END};

static const int prctl_options[] = {PR_SET_NAME, PR_GET_NAME, PR_SET_TIMERSLACK, PR_CAPBSET_READ, END};
/* clang-format on */

struct filter {
    scmp_filter_ctx rules;
    uint32_t refusal; /* what becomes of a call that no rule matches */
    int failure;
};

static void rule_add(struct filter *filter, uint32_t action, int call, unsigned count,
                     const struct scmp_arg_cmp *conditions)
{
    if (!filter->failure && action != filter->refusal)
        filter->failure = seccomp_rule_add_array(filter->rules, action, call, count, conditions);
}

static void calls_add(struct filter *filter, uint32_t action, const int *calls)
{
    for (; *calls != END; calls++)
        rule_add(filter, action, *calls, 0, NULL);
}

static struct scmp_arg_cmp masked(unsigned argument, uint32_t mask, uint32_t value)
{
    return (struct scmp_arg_cmp){argument, SCMP_CMP_MASKED_EQ, mask, value};
}

static void allow_if(struct filter *filter, int call, struct scmp_arg_cmp condition)
{
    rule_add(filter, SCMP_ACT_ALLOW, call, 1, &condition);
}

static void allow_values(struct filter *filter, int call, unsigned argument, const int *values)
{
    for (; *values != END; values++)
        allow_if(filter, call, masked(argument, UINT32_MAX, (uint32_t)*values));
}

static void ioctl_type_allow(struct filter *filter, int type)
{
    allow_if(filter, S(ioctl), masked(1, _IOC_TYPEMASK << _IOC_TYPESHIFT, type << _IOC_TYPESHIFT));
}

static void socket_add(struct filter *filter, uint32_t action, int call, int family, int type)
{
    enum { TYPE_MASK = 0xf };
    const struct scmp_arg_cmp conditions[] = {masked(0, UINT32_MAX, family),
                                              masked(1, TYPE_MASK, type)};
    rule_add(filter, action, call, 2, conditions);
}

/* Unix stream sockets are refused, as connecting to the daemon's would make a worker an admin. The
 * resolver asks for one, and for netlink, but works without them. */
static void sockets_add(struct filter *filter, const struct host_needs *needs)
{
    uint32_t refuse = SCMP_ACT_ERRNO(EPERM), gpu_only = needs->gpu ? SCMP_ACT_ALLOW : refuse;
    socket_add(filter, SCMP_ACT_ALLOW, S(socketpair), AF_UNIX, SOCK_STREAM);
    socket_add(filter, gpu_only, S(socketpair), AF_UNIX, SOCK_SEQPACKET);
    socket_add(filter, refuse, S(socket), AF_UNIX, SOCK_STREAM);
    socket_add(filter, gpu_only, S(socket), AF_UNIX, SOCK_SEQPACKET);
    socket_add(filter, refuse, S(socket), AF_NETLINK, SOCK_RAW);
    if (!needs->network)
        return;
    calls_add(filter, SCMP_ACT_ALLOW, network_calls);
    for (int family = AF_INET; family; family = family == AF_INET ? AF_INET6 : 0) {
        socket_add(filter, SCMP_ACT_ALLOW, S(socket), family, SOCK_STREAM);
        socket_add(filter, SCMP_ACT_ALLOW, S(socket), family, SOCK_DGRAM);
    }
}

static void rules_add(struct filter *filter, const struct host_needs *needs)
{
    calls_add(filter, SCMP_ACT_ALLOW, common_calls);
    calls_add(filter, SCMP_ACT_ERRNO(EPERM), quietly_refused);
    allow_values(filter, S(fcntl), 1, fcntl_commands);
    allow_values(filter, S(ioctl), 1, ioctl_requests);
    allow_values(filter, S(prctl), 0, prctl_options);
    ioctl_type_allow(filter, IOCTL_KVM);
    allow_if(filter, S(tgkill), masked(0, UINT32_MAX, (uint32_t)getpid()));
    allow_if(filter, S(prlimit64), (struct scmp_arg_cmp){2, SCMP_CMP_EQ, 0, 0});
    /* Threads, and no processes. The C library falls back to the call whose flags can be seen. */
    allow_if(filter, S(clone), masked(0, CLONE_THREAD | CLONE_NEWNET | CLONE_NEWNS, CLONE_THREAD));
    rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), S(clone3), 0, NULL);
    sockets_add(filter, needs);
    if (!needs->gpu) {
        allow_if(filter, S(openat), masked(2, O_CREAT | O_TRUNC, 0));
        return;
    }
    calls_add(filter, SCMP_ACT_ALLOW, gpu_calls);
    /* Landlock does not guard modes and times, and a shader cache needs neither. */
    calls_add(filter, SCMP_ACT_ERRNO(0), (const int[]){S(fchmod), S(utimensat), END});
    for (const int *type = gpu_ioctl_types; *type != END; type++)
        ioctl_type_allow(filter, *type);
}

static void on_refused(int signal, siginfo_t *info, void *context)
{
    enum { NUMBERS = 1024 };
    static _Atomic bool reported[NUMBERS];
    (void)signal;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RAX] = -EPERM;
    if (atomic_exchange(&reported[(unsigned)info->si_syscall % NUMBERS], true))
        return;
    /* Safe here: this signal comes only from a system call, and the allocator's are allowed. */
    int saved = errno;
    char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, info->si_syscall);
    dprintf(STDERR_FILENO,
            "berthd: worker %d was refused the system call %s(%#llx, %#llx, %#llx), number %d\n",
            getpid(), name ? name : "", registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
            info->si_syscall);
    free(name);
    errno = saved;
}

bool host_confine_calls(const struct host_needs *needs, unsigned *measures, struct error *error)
{
    const char *mode = getenv("BERTH_CONFINEMENT") ?: "";
    if (strcmp(mode, "off") == 0)
        return true;
    host_rings_reserve(needs->rings);
    /* A driver's thread may block the signal, which would then end the process. */
    bool reports = !needs->gpu || strcmp(mode, "verbose") == 0;
    struct filter filter = {.refusal = reports ? SCMP_ACT_TRAP : SCMP_ACT_ERRNO(EPERM)};
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_refused, .sa_flags = SA_SIGINFO},
              NULL);
    filter.rules = seccomp_init(filter.refusal);
    filter.failure = seccomp_attr_set(filter.rules, SCMP_FLTATR_CTL_TSYNC, 1);
    /* Without this, older kernels turn off speculative store bypass, which slows guests down. */
    seccomp_attr_set(filter.rules, SCMP_FLTATR_CTL_SSB, 1);
    rules_add(&filter, needs);
    int failure = filter.failure ?: seccomp_load(filter.rules);
    seccomp_release(filter.rules);
    if (failure)
        return error_set(error, ERR_HOST_REFUSED,
                         "cannot filter the worker's system calls (%s); start berthd with "
                         "BERTH_CONFINEMENT=off to do without",
                         strerror(-failure));
    *measures |= HOST_CONFINED_CALLS;
    return true;
}
