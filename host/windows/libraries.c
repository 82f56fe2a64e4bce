#include "host/libraries.h"

bool host_libraries_load(struct error *error)
{
    (void)error;
    return true;
}
