/* tally COMMAND...: runs a command while the kernel counts four tracepoints in all its descendants.
 * tally, in one of those: prints the totals so far. */
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_DESCRIPTOR = 20 };

static const struct {
    const char *name, *intel_filter, *amd_filter;
} events[] = {
    /* The host's own interrupts depend on the time that passes, not on the VMM. */
    {"kvm/kvm_exit", "exit_reason != 1", "exit_reason != 96"},
    {"kvm/kvm_userspace_exit", NULL, NULL},
    /* Faults that map memory, without those that only find a device. */
    {"kvmmmu/kvm_mmu_spte_requested", NULL, NULL},
    /* A thread that goes to sleep has to be woken. */
    {"sched/sched_switch", "prev_state & 3", "prev_state & 3"},
};

enum { EVENTS = sizeof events / sizeof *events };

static void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static void counter_open(int index)
{
    char path[128], id[32];
    snprintf(path, sizeof path, "/sys/kernel/tracing/events/%s/id", events[index].name);
    FILE *file = fopen(path, "r");
    require(file && fgets(id, sizeof id, file), path);
    fclose(file);
    struct perf_event_attr attributes = {.type = PERF_TYPE_TRACEPOINT,
                                         .size = sizeof attributes,
                                         .config = strtoull(id, NULL, 10),
                                         .inherit = 1};
    int counter = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    const char *filter =
        __builtin_cpu_is("intel") ? events[index].intel_filter : events[index].amd_filter;
    require(counter >= 0 && (!filter || ioctl(counter, PERF_EVENT_IOC_SET_FILTER, filter) == 0),
            events[index].name);
    require(dup2(counter, FIRST_DESCRIPTOR + index) >= 0, "dup2");
    close(counter);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        for (int index = 0; index < EVENTS; index++)
            counter_open(index);
        execvp(argv[1], argv + 1);
        require(false, argv[1]);
    }
    for (int index = 0; index < EVENTS; index++) {
        unsigned long long total;
        require(read(FIRST_DESCRIPTOR + index, &total, sizeof total) == sizeof total, "a counter");
        printf("%llu%c", total, index + 1 < EVENTS ? ' ' : '\n');
    }
    return 0;
}
