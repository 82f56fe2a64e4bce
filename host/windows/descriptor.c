#include "host/descriptor.h"

uv_file descriptor_duplicate(uv_file file)
{
    HANDLE self = GetCurrentProcess(), copy;
    if (!DuplicateHandle(self, uv_get_osfhandle(file), self, &copy, 0, FALSE,
                         DUPLICATE_SAME_ACCESS))
        return -1;
    uv_file duplicate = uv_open_osfhandle(copy);
    if (duplicate < 0)
        CloseHandle(copy);
    return duplicate;
}
