/* Here a worker is confined from outside, as it is started, and can use the folders it is sent. */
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

bool host_folder_proxy(uv_file folder, bool read_only, struct error *error)
{
    (void)folder, (void)read_only, (void)error;
    return true;
}

int host_file_proxy_main(void)
{
    return 1;
}
