#include "host/process.h"

#include <stdlib.h>

/* libuv reads the C library's variables, which on Windows uv_os_setenv() does not change. */
void host_process_size_pool(void)
{
    static char setting[] = "UV_THREADPOOL_SIZE=16";
    putenv(setting);
}
