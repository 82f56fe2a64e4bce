/* Using a channel's connections, which are overlapped pipes or sockets. Files are announced ahead
 * of the data: a mark, their count, their handles. The handles are always in the server's process,
 * as only the client may open the other side. It copies the files that it sends into the server,
 * and those that it receives out of it. */
#include "host/channel.h"

#include <io.h>
#include <string.h>

#include "host/windows/system.h"

#define FILES_MARK UINT32_MAX

enum { MAX_TRANSFER = 1 << 20 };

struct announcement {
    uint32_t mark, count;
    HANDLE handles[HOST_MAX_FILES];
};

static int64_t transfer(uv_file connection, bool write, void *data, size_t size,
                        unsigned timeout_ms)
{
    HANDLE handle = uv_get_osfhandle(connection);
    DWORD piece = size < MAX_TRANSFER ? (DWORD)size : MAX_TRANSFER;
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, 0) && (write ? WriteFile(handle, data, piece, NULL, &call)
                                                    : ReadFile(handle, data, piece, NULL, &call));
    return overlapped_finish(handle, &call, done, timeout_ms ? timeout_ms : INFINITE) ?: UV_EOF;
}

static bool transfer_all(uv_file connection, bool write, void *data, size_t size,
                         unsigned timeout_ms, struct error *error)
{
    for (size_t done = 0; done < size;) {
        int64_t count = transfer(connection, write, (char *)data + done, size - done, timeout_ms);
        if (count == UV_ETIMEDOUT && timeout_ms)
            return error_set(error, ERR_CHANNEL_SILENT, "no answer within %u ms", timeout_ms);
        if (count < 0)
            return error_set(error, ERR_CHANNEL_FAILED, "%s%s", write ? "cannot send: " : "",
                             count == UV_EOF ? "the other end hung up" : uv_strerror((int)count));
        done += count;
    }
    return true;
}

static bool is_server(uv_file connection)
{
    DWORD end = 0;
    return GetNamedPipeInfo(uv_get_osfhandle(connection), &end, NULL, NULL, NULL) &&
           end & PIPE_SERVER_END;
}

/* Returns the server's process, for CloseHandle(), or NULL. */
static HANDLE server_open(uv_file connection)
{
    ULONG id;
    if (is_server(connection))
        return GetCurrentProcess();
    return GetNamedPipeServerProcessId(uv_get_osfhandle(connection), &id)
               ? OpenProcess(PROCESS_DUP_HANDLE, FALSE, id)
               : NULL;
}

static bool files_send(uv_file connection, const struct host_files *files, struct error *error)
{
    struct announcement sent = {.mark = FILES_MARK};
    HANDLE server = server_open(connection);
    while (server && sent.count < files->count &&
           DuplicateHandle(GetCurrentProcess(), uv_get_osfhandle(files->files[sent.count]), server,
                           &sent.handles[sent.count], 0, FALSE, DUPLICATE_SAME_ACCESS))
        sent.count++;
    bool ok = sent.count == files->count
                  ? transfer_all(connection, true, &sent,
                                 (char *)&sent.handles[sent.count] - (char *)&sent, 0, error)
                  : system_failed(error, ERR_CHANNEL_FAILED, "pass a file on");
    while (!ok && sent.count)
        DuplicateHandle(server, sent.handles[--sent.count], NULL, NULL, 0, FALSE,
                        DUPLICATE_CLOSE_SOURCE);
    if (server)
        CloseHandle(server);
    return ok;
}

bool host_channel_send(uv_file connection, const void *data, size_t size,
                       const struct host_files *files, struct error *error)
{
    return (!files || !files->count || files_send(connection, files, error)) &&
           transfer_all(connection, true, (void *)data, size, 0, error);
}

static bool files_receive(uv_file connection, struct host_files *files, unsigned timeout_ms,
                          struct error *error)
{
    struct announcement got = {0};
    if (!transfer_all(connection, false, &got.count, sizeof got.count, timeout_ms, error))
        return false;
    if (got.count > HOST_MAX_FILES - files->count)
        return error_set(error, ERR_CHANNEL_FAILED, "too many files came with a message");
    if (!transfer_all(connection, false, got.handles, got.count * sizeof(HANDLE), timeout_ms,
                      error))
        return false;
    HANDLE server = server_open(connection);
    bool ok = server || system_failed(error, ERR_CHANNEL_FAILED, "take a file over");
    for (unsigned i = 0; server && i < got.count; i++) {
        HANDLE own;
        uv_file file = DuplicateHandle(server, got.handles[i], GetCurrentProcess(), &own, 0, FALSE,
                                       DUPLICATE_SAME_ACCESS | DUPLICATE_CLOSE_SOURCE)
                           ? descriptor_adopt(own)
                           : -1;
        if (file >= 0)
            files->files[files->count++] = file;
        else
            ok = error_set(error, ERR_CHANNEL_FAILED, "too many open files");
    }
    if (server)
        CloseHandle(server);
    return ok;
}

bool host_channel_receive(uv_file connection, void *data, size_t size, struct host_files *files,
                          unsigned timeout_ms, struct error *error)
{
    const uint32_t mark = FILES_MARK;
    size_t done = files && size >= sizeof mark ? sizeof mark : 0;
    if (!transfer_all(connection, false, data, done, timeout_ms, error))
        return false;
    if (done && memcmp(data, &mark, sizeof mark) == 0) {
        if (!files_receive(connection, files, timeout_ms, error))
            return false;
        done = 0;
    }
    return transfer_all(connection, false, (char *)data + done, size - done, timeout_ms, error);
}

int64_t host_channel_read(uv_file connection, void *data, size_t size)
{
    int64_t count = transfer(connection, false, data, size, 0);
    return count == UV_EOF ? 0 : count < 0 ? -1 : count;
}

void host_channel_finish_sending(uv_file connection)
{
    HANDLE handle = uv_get_osfhandle(connection);
    if (!GetNamedPipeInfo(handle, NULL, NULL, NULL, NULL)) {
        shutdown((SOCKET)handle, SD_SEND);
        return;
    }
    /* A pipe cannot be half closed, so it is closed in full. The caller still has to close the
     * descriptor, which therefore gets another pipe that has already ended. */
    FlushFileBuffers(handle);
    uv_file ended[2];
    if (uv_pipe(ended, UV_NONBLOCK_PIPE, 0) != 0)
        return;
    file_close(ended[1]);
    _dup2(ended[0], connection);
    file_close(ended[0]);
}

uv_file host_channel_from_socket(uv_os_sock_t socket)
{
    return uv_open_osfhandle((HANDLE)socket);
}

static uint64_t nanoseconds_of(FILETIME time)
{
    return ((uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) * 100;
}

bool host_process_activity(int pid, struct host_activity *activity)
{
    HANDLE process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)pid);
    if (!process)
        return false;
    FILETIME created, ended, kernel, user;
    bool is_known = GetProcessTimes(process, &created, &ended, &kernel, &user);
    CloseHandle(process);
    if (is_known)
        *activity = (struct host_activity){.cpu_ns = nanoseconds_of(kernel) + nanoseconds_of(user)};
    return is_known;
}

void host_channel_ignore_hang_ups(void)
{
}
