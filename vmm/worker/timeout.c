#include "vmm/worker/timeout.h"

#include "vmm/worker/message.h"

/* A worker has made progress once it has used this much CPU time. An idle worker's timers use less
 * within any of the timeouts, and even the slowest save uses more. */
enum { PROGRESS_CPU_NS = 20000000 };

const struct worker_timeouts query_timeouts = {.stopped_s = 3, .idle_s = 30, .total_s = 600};
const struct worker_timeouts change_timeouts = {
    .stopped_s = 120, .idle_s = 120, .total_s = 6 * 3600};

/* The seconds are counted instead of read from a clock, so that the host's sleep does not use them
 * up. */
json_t *worker_await_reply(const struct worker_timeouts *timeouts, uv_file connection,
                           const char *call, struct error *error)
{
    int pid = host_channel_peer(connection);
    uint64_t cpu_ns_at_progress = 0;
    unsigned idle_s = 0;
    for (unsigned total_s = 0; total_s < timeouts->total_s; total_s++) {
        json_t *message = worker_message_receive(connection, NULL, 1000, error);
        if (message || error->code != ERR_CHANNEL_SILENT)
            return message;
        /* If the host cannot tell, the worker is taken to be working. */
        struct host_activity activity;
        if (!host_process_activity(pid, &activity))
            continue;
        idle_s++;
        if (activity.cpu_ns - cpu_ns_at_progress >= PROGRESS_CPU_NS) {
            cpu_ns_at_progress = activity.cpu_ns;
            idle_s = 0;
        }
        if (activity.is_stopped && idle_s >= timeouts->stopped_s) {
            error_set(error, ERR_CHANNEL_SILENT,
                      "it is stopped by a signal or a debugger; `kill -CONT %d` continues it", pid);
            return NULL;
        }
        if (idle_s >= timeouts->idle_s) {
            error_set(error, ERR_CHANNEL_SILENT,
                      "process %d has done no work on \"%s\" for %u s; it may be suspended, or "
                      "waiting for a disk that does not answer",
                      pid, call, idle_s);
            return NULL;
        }
    }
    error_set(error, ERR_CHANNEL_SILENT, "process %d is busy, and has not served \"%s\" in %u min",
              pid, call, timeouts->total_s / 60);
    return NULL;
}
