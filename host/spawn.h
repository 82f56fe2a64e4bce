/* Starting a worker, which outlives this process, and learning how it ended. */
#pragma once

#include "host/files.h"

#define WORKER_GPU_FLAG "--gpu" /* follows the path, for a host that confines such workers less */

/* Parts of a worker's confinement that an operator may give up. */
enum { HOST_RELAX_DESKTOP = 1 << 0, HOST_RELAX_TOKEN = 1 << 1 };

/* Those of them that this host has. */
unsigned host_worker_relaxations(void);

struct host_worker_options {
    const char *program, *socket_path;
    bool has_gpu;
    bool stays_in_job; /* on Windows; otherwise it leaves this process's job, if it may */
    unsigned relaxations;
    uv_file output; /* its standard output */
    uv_file dump;   /* its standard input, for host/crash.h; or -1 */
};

struct host_worker;

/* Runs `program --worker` on the channel at `socket_path`, with this process's standard error. Call
 * it on the loop's thread, which also reaps the worker. The other calls suit any other thread. */
struct host_worker *host_worker_spawn(uv_loop_t *loop, const struct host_worker_options *options,
                                      struct error *error);

struct host_exit {
    bool is_signal;
    uint32_t code;
};

/* False if it is still running after that time. */
bool host_worker_wait(struct host_worker *worker, unsigned timeout_ms, struct host_exit *exit);

int host_worker_pid(const struct host_worker *worker);
void host_worker_kill(struct host_worker *worker);

/* The process goes on. Ignores NULL. */
void host_worker_release(struct host_worker *worker);
