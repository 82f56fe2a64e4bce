/* Takes from a worker all that it does not need to run its machine; see
 * docs/internals/confinement.md.
 *
 * BERTH_CONFINEMENT=off in its environment skips this, and =verbose reports the refused system
 * calls of a worker with a GPU, as is always done for the others. */
#pragma once

#include <uv.h>

#include "common/error.h"

/* The measures that took hold. A host may lack some. */
enum { HOST_CONFINED_FILES = 1 << 0, HOST_CONFINED_CALLS = 1 << 1 };

/* While the process has one thread: gives up its privileges, and every path but those of the
 * resolver, the hypervisor and, if `gpu_cache` is not NULL, GPU drivers. Those may then write to
 * that folder, which is made. */
bool host_confine_files(const char *gpu_cache, unsigned *measures, struct error *error);

/* As uv_loop_init(), for a loop that is made before the next step. Some versions of libuv would
 * give it an io_uring of its own, through which any system call filter can be bypassed. */
int host_confined_loop_init(uv_loop_t *loop);

struct host_needs {
    bool gpu, network;
    unsigned rings; /* how often host_ring_create() is to succeed */
};

/* For all threads, before a guest's data is looked at. */
bool host_confine_calls(const struct host_needs *needs, unsigned *measures, struct error *error);

/* A confined process can open nothing in a folder that it is sent. This replaces an open folder by
 * a file proxy for host_folder_call(): a connection to a process that can reach that folder alone,
 * and ends when the last copy is closed. It runs the same program as the process `worker`. It
 * acts for the caller, unless the folder is the service's own. */
bool host_folder_proxy(uv_file folder, bool read_only, bool is_service_owned, int worker,
                       struct error *error);

/* Whether workers of the last release take a file proxy on this host, or only a plain folder. */
bool host_old_workers_take_proxies(void);

/* The one argument of a file proxy. Released programs know it by this spelling. */
#define HOST_FILE_PROXY_ROLE "--lend-folder"
int host_file_proxy_main(void);
