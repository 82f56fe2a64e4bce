#include "host/channel.h"

#include "host/descriptor.h"

void host_files_close(struct host_files *files)
{
    while (files->count > 0)
        descriptor_close(files->files[--files->count]);
}
