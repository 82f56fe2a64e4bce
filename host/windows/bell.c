#include "host/bell.h"

struct host_bell *host_bell_create(uv_loop_t *loop, void (*rung)(void *context), void *context)
{
    (void)loop, (void)rung, (void)context;
    return NULL;
}

void host_bell_destroy(struct host_bell *bell)
{
    (void)bell;
}

uv_file host_bell_file(const struct host_bell *bell)
{
    (void)bell;
    return -1;
}
