#include "host/channel.h"

#include "host/file_io.h"

void host_files_close(struct host_files *files)
{
    while (files->count > 0)
        file_close(files->files[--files->count]);
}
