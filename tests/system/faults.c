/* Preloaded into berthd and its workers. Every call that changes a file or asks a worker for
 * something is a step, and test_nothing_lost.py chooses one at which things go wrong. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { UNTIL_RESERVE_GOES = 2 };

/* Shared with the test, through the file that BERTH_TEST_FAULTS names. */
static struct {
    _Atomic int steps;
    _Atomic int chosen;    /* or 0 */
    _Atomic int fills;     /* the disk is full from that step on; otherwise the step waits */
    _Atomic int is_struck; /* until the test clears it */
} * plan;

__attribute__((constructor)) static void plan_map(void)
{
    const char *path = getenv("BERTH_TEST_FAULTS");
    int file = path ? open(path, O_RDWR) : -1;
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        abort();
    close(file);
}

/* Returns whether the disk is full. */
static bool step(void)
{
    if (++plan->steps == plan->chosen)
        plan->is_struck = true;
    while (plan->is_struck && !plan->fills)
        usleep(1000);
    errno = ENOSPC;
    return plan->is_struck;
}

/* The serial log is left out: it is how the test hears the guest. */
static bool is_stored(int file)
{
    struct stat status;
    return file > 2 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink &&
           !(fcntl(file, F_GETFL) & O_APPEND);
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int open64(const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    int mode = oflag & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return oflag & O_CREAT && step() && access(file, F_OK) ? (errno = ENOSPC, -1)
                                                           : REAL(open64)(file, oflag, mode);
}

ssize_t write(int fd, const void *buf, size_t n)
{
    return is_stored(fd) && step() ? -1 : REAL(write)(fd, buf, n);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return is_stored(fd) && step() ? -1 : REAL(pwrite64)(fd, buf, n, offset);
}

int link(const char *from, const char *to)
{
    return step() ? -1 : REAL(link)(from, to);
}

int rename(const char *old, const char *new)
{
    step();
    return REAL(rename)(old, new);
}

int unlink(const char *name)
{
    step();
    int result = REAL(unlink)(name);
    if (result == 0 && plan->fills == UNTIL_RESERVE_GOES && strstr(name, "/reserve"))
        plan->is_struck = false;
    return result;
}

int fsync(int fd)
{
    step();
    return REAL(fsync)(fd);
}

int fdatasync(int fildes)
{
    step();
    return REAL(fdatasync)(fildes);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    step();
    return REAL(sendmsg)(fd, message, flags);
}
