/* Here a worker is confined from outside, as it is started. */
#include "host/confine.h"

bool host_confine_files(const char *gpu_cache, unsigned *measures, struct error *error)
{
    (void)gpu_cache, (void)measures, (void)error;
    return true;
}

int host_confined_loop_init(uv_loop_t *loop)
{
    return uv_loop_init(loop);
}

bool host_confine_calls(const struct host_needs *needs, unsigned *measures, struct error *error)
{
    (void)needs, (void)measures, (void)error;
    return true;
}
