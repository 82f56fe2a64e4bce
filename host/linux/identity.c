/* The daemon opens everything as itself. */
#include "host/identity.h"

void host_identity_assume(void *identity)
{
    (void)identity;
}

void *host_identity_current(void)
{
    return NULL;
}

bool host_identity_check_path(const char *path, struct error *error)
{
    (void)path, (void)error;
    return true;
}

bool host_identity_delegate(uv_file file, bool writable, struct error *error)
{
    (void)file, (void)writable, (void)error;
    return true;
}
