/* How long the daemon waits for a worker's reply. A worker's loop is busy for the whole of a save
 * or a restore and cannot answer a ping, so the host is asked whether the process is working. */
#pragma once

#include <jansson.h>

#include "host/channel.h"

/* Limits in seconds. A worker is idle while it uses next to no processor time. */
struct worker_timeouts {
    unsigned stopped_s; /* idle, and stopped by a signal or a debugger */
    unsigned idle_s, total_s;
};

/* For a call that does no harm if the worker serves it after the daemon has given up. It may have
 * to wait behind a long call. */
extern const struct worker_timeouts query_timeouts;

/* For a call that changes the machine, and may have to move all of its memory. */
extern const struct worker_timeouts change_timeouts;

/* Returns the reply's message. The error says what the worker was doing instead of answering. */
json_t *worker_await_reply(const struct worker_timeouts *timeouts, uv_file connection,
                           const char *call, struct error *error);
