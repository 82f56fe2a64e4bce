/* probe NAME SECONDS: repeats one request to the kernel and prints how often it managed to. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "partner.h"

static long spawn(void)
{
    pid_t child = fork();
    if (child == 0) {
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    int status;
    require(waitpid(child, &status, 0) == child && status == 0, "/bin/true");
    return 1;
}

static long fault(void)
{
    enum { PAGES = 1024, SIZE = PAGES * 4096 };
    char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    madvise(memory, SIZE, MADV_NOHUGEPAGE);
    for (int offset = 0; offset < SIZE; offset += 4096)
        ((volatile char *)memory)[offset] = 1;
    munmap(memory, SIZE);
    return PAGES;
}

static long call(void)
{
    enum { ROUNDS = 500 };
    int zero = open("/dev/zero", O_RDWR);
    for (int i = 0; i < ROUNDS; i++) {
        char bytes[64];
        require(getppid() >= 0 && read(zero, bytes, sizeof bytes) > 0 &&
                    write(zero, bytes, sizeof bytes) > 0,
                "/dev/zero");
    }
    close(zero);
    return 3 * ROUNDS;
}

static long wake(void)
{
    enum { ROUNDS = 50 };
    for (int i = 0; i < ROUNDS; i++) {
        give_turn(1);
        await_turn(0);
    }
    return 2 * ROUNDS;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        long (*batch)(void);
    } probes[] = {{"spawn", spawn}, {"fault", fault}, {"syscall", call}, {"wake", wake}};

    for (size_t i = 0; argc == 3 && i < sizeof probes / sizeof *probes; i++) {
        if (strcmp(argv[1], probes[i].name) != 0)
            continue;
        if (probes[i].batch == wake)
            start_partner(answer_turns);
        long count = 0;
        for (double end = now() + strtod(argv[2], NULL); now() < end;)
            count += probes[i].batch();
        printf("%ld\n", count);
        return 0;
    }
    fputs("usage: probe spawn|fault|syscall|wake SECONDS\n", stderr);
    return 2;
}
