#include "host/descriptor.h"
#include "host/windows/system.h"

uv_file descriptor_adopt(HANDLE handle)
{
    uv_file file = uv_open_osfhandle(handle);
    if (file < 0)
        CloseHandle(handle);
    return file;
}

uv_file descriptor_of_copy(HANDLE handle)
{
    HANDLE self = GetCurrentProcess(), copy;
    if (!DuplicateHandle(self, handle, self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS))
        return -1;
    return descriptor_adopt(copy);
}

uv_file descriptor_duplicate(uv_file file)
{
    return descriptor_of_copy(uv_get_osfhandle(file));
}
