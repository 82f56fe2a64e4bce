#include "host/descriptor.h"
#include "host/windows/system.h"

uv_file descriptor_of_copy(HANDLE handle)
{
    HANDLE self = GetCurrentProcess(), copy;
    if (!DuplicateHandle(self, handle, self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS))
        return -1;
    uv_file duplicate = uv_open_osfhandle(copy);
    if (duplicate < 0)
        CloseHandle(copy);
    return duplicate;
}

uv_file descriptor_duplicate(uv_file file)
{
    return descriptor_of_copy(uv_get_osfhandle(file));
}
