/* A worker and its file proxy talk over a pipe of messages. Each begins with a handle, or NULL, as
 * the worker numbers it. The proxy copies handles both ways, as the worker cannot open it. */
#include <stdlib.h>
#include <string.h>

#include "host/windows/shares/private.h"

static HANDLE worker; /* set in a proxy only */

void folder_message_set_worker(HANDLE process)
{
    worker = process;
}

bool folder_is_proxy(uv_file folder)
{
    return GetFileType(uv_get_osfhandle(folder)) == FILE_TYPE_PIPE;
}

static char *message_allocate(const uv_buf_t *parts, unsigned count, DWORD *size)
{
    *size = sizeof(HANDLE);
    for (unsigned i = 0; i < count; i++)
        *size += parts[i].len;
    return malloc(*size);
}

/* If the handle cannot be copied, the message goes without it. */
static HANDLE handle_copy(HANDLE from, HANDLE handle, HANDLE to)
{
    HANDLE copy;
    return DuplicateHandle(from, handle, to, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS) ? copy : NULL;
}

bool folder_message_send(uv_file connection, const uv_buf_t *parts, unsigned count, uv_file file)
{
    DWORD size;
    char *message = message_allocate(parts, count, &size);
    if (!message)
        return false;
    HANDLE handle = file < 0 ? NULL : uv_get_osfhandle(file);
    if (handle && worker)
        handle = handle_copy(GetCurrentProcess(), handle, worker);
    memcpy(message, &handle, sizeof handle);
    for (size_t i = 0, used = sizeof handle; i < count; used += parts[i++].len)
        if (parts[i].len)
            memcpy(message + used, parts[i].base, parts[i].len);
    bool is_sent = WriteFile(uv_get_osfhandle(connection), message, size, &size, NULL);
    free(message);
    return is_sent;
}

static uv_file handle_adopt(HANDLE handle)
{
    if (handle && worker)
        handle = handle_copy(worker, handle, GetCurrentProcess());
    return handle ? descriptor_adopt(handle) : -1;
}

int folder_message_receive(uv_file connection, const uv_buf_t *parts, unsigned count, uv_file *file)
{
    DWORD size;
    HANDLE handle;
    char *message = message_allocate(parts, count, &size);
    *file = -1;
    if (!message || !ReadFile(uv_get_osfhandle(connection), message, size, &size, NULL) ||
        size < sizeof handle) {
        free(message);
        return -1;
    }
    memcpy(&handle, message, sizeof handle);
    *file = handle_adopt(handle);
    for (size_t i = 0, used = sizeof handle; i < count && used < size; used += parts[i++].len)
        if (parts[i].len)
            memcpy(parts[i].base, message + used,
                   parts[i].len < size - used ? parts[i].len : size - used);
    free(message);
    return (int)(size - sizeof handle);
}
