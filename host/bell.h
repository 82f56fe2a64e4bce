/* A descriptor that a hypervisor can signal, and a loop waits for: an eventfd. */
#pragma once

#include <uv.h>

struct host_bell;

/* Several rings may come as one call. NULL on Windows, whose loops cannot wait for an event. */
struct host_bell *host_bell_create(uv_loop_t *loop, void (*rung)(void *context), void *context);

/* Call it on the loop's thread. The bell is freed in the loop's next iteration. */
void host_bell_destroy(struct host_bell *bell);

uv_file host_bell_file(const struct host_bell *bell);
