#include "host/descriptor.h"

#include <fcntl.h>

uv_file descriptor_duplicate(uv_file file)
{
    return fcntl(file, F_DUPFD_CLOEXEC, 0);
}
