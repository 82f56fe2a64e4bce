/* counted NAME COUNT [PATH or ADDRESS PORT]: does one thing COUNT times, so that a host can count
 * what that costs it. A COUNT of 0 does only the preparation, whose cost can then be subtracted. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "partner.h"

enum { PAGE = 4096, MIB = 1 << 20, MAX_DEPTH = 32, DISK_BLOCKS = 8192 };

/* Writes to each page of COUNT MiB. */
static void touch(long count, char **arguments)
{
    (void)arguments;
    size_t size = (size_t)count * MIB;
    volatile char *memory =
        mmap(NULL, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    for (size_t offset = 0; offset < size; offset += PAGE)
        memory[offset] = 1;
}

static void read_start(aio_context_t context, int disk, uint64_t place)
{
    static _Alignas(PAGE) char buffers[MAX_DEPTH][PAGE];
    static uint32_t seed;
    seed = seed * 1103515245 + 12345;
    struct iocb request = {.aio_data = place,
                           .aio_fildes = disk,
                           .aio_lio_opcode = IOCB_CMD_PREAD,
                           .aio_buf = (uintptr_t)buffers[place],
                           .aio_nbytes = PAGE,
                           .aio_offset = (int64_t)((seed >> 8) % DISK_BLOCKS) * PAGE};
    require(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1, "io_submit");
}

/* Reads 4 KiB at random from the first 32 MiB, past the guest's cache. */
static void read_at_depth(long count, const char *path, long depth)
{
    aio_context_t context = 0;
    int disk = open(path, O_RDONLY | O_DIRECT);
    require(disk >= 0 && syscall(SYS_io_setup, depth, &context) == 0, path);
    long started = 0;
    for (; started < depth && started < count; started++)
        read_start(context, disk, started);
    for (long finished = 0; finished < count; finished++) {
        struct io_event event;
        require(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == PAGE,
                path);
        if (started++ < count)
            read_start(context, disk, event.data);
    }
}

static void read_1(long count, char **arguments)
{
    read_at_depth(count, arguments[0], 1);
}

static void read_32(long count, char **arguments)
{
    read_at_depth(count, arguments[0], MAX_DEPTH);
}

static struct sockaddr_in address_of(char **arguments)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_addr.s_addr = inet_addr(arguments[0]),
                                .sin_port = htons(strtol(arguments[1], NULL, 10))};
}

/* Sends a byte over TCP, and waits for it to come back. */
static void round_trip(long count, char **arguments)
{
    struct sockaddr_in address = address_of(arguments);
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(peer, (struct sockaddr *)&address, sizeof address) == 0, "connect");
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (char byte = 0; count > 0; count--)
        require(write(peer, &byte, 1) == 1 && read(peer, &byte, 1) == 1, "a round trip");
}

/* The other end of that, for the host. It serves COUNT connections. */
static void echo(long count, char **arguments)
{
    struct sockaddr_in address = address_of(arguments);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0, "bind");
    require(listen(listener, 1) == 0, "listen");
    for (char byte; count > 0; count--) {
        int peer = accept(listener, NULL, NULL);
        while (read(peer, &byte, 1) == 1 && write(peer, &byte, 1) == 1)
            continue;
        close(peer);
    }
}

/* No guest caches the answer, so each call is one request to a share. */
static void ask_share(long count, char **arguments)
{
    int folder = open(arguments[0], O_RDONLY);
    for (struct statfs answer; count > 0; count--)
        require(fstatfs(folder, &answer) == 0, arguments[0]);
}

/* Each turn wakes a thread on the other vCPU. */
static void wake(long count, char **arguments)
{
    (void)arguments;
    start_partner(answer_turns);
    for (; count > 0; count -= 2) {
        give_turn(1);
        await_turn(0);
    }
}

static void *spin(void *unused)
{
    give_turn(1);
    for (;;)
        continue;
    return unused;
}

/* Takes a page away from a thread that runs on the other vCPU. */
static void shoot_down(long count, char **arguments)
{
    (void)arguments;
    char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(page != MAP_FAILED, "mmap");
    start_partner(spin);
    await_turn(1);
    for (; count > 0; count--) {
        *(volatile char *)page = 1;
        require(madvise(page, PAGE, MADV_DONTNEED) == 0, "madvise");
    }
}

/* For COUNT seconds. */
static void idle(long count, char **arguments)
{
    (void)arguments;
    sleep(count);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int argument_count;
        void (*run)(long count, char **arguments);
    } workloads[] = {
        {"touch", 0, touch}, {"read-1", 1, read_1},         {"read-32", 1, read_32},
        {"echo", 2, echo},   {"round-trip", 2, round_trip}, {"share", 1, ask_share},
        {"wake", 0, wake},   {"shootdown", 0, shoot_down},  {"idle", 0, idle},
    };
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
        if (argc == 3 + workloads[i].argument_count && strcmp(argv[1], workloads[i].name) == 0) {
            workloads[i].run(strtol(argv[2], NULL, 10), argv + 3);
            return 0;
        }
    }
    fputs("usage: counted touch|wake|shootdown|idle COUNT\n"
          "       counted read-1|read-32|share COUNT PATH\n"
          "       counted round-trip|echo COUNT ADDRESS PORT\n",
          stderr);
    return 2;
}
