/* A descriptor that a hypervisor can signal, and a loop waits for: an eventfd. */
#pragma once

#include <uv.h>

struct host_bell;

/* Several rings may come as one call. NULL on Windows, whose loops cannot wait for an event. */
struct host_bell *host_bell_create(uv_loop_t *loop, void (*rung)(void *context), void *context);

/* On the loop's thread, whose next turn finishes the job. */
void host_bell_destroy(struct host_bell *bell);

uv_file host_bell_file(const struct host_bell *bell);
