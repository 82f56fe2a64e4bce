/* Making a channel's connections. Its path is a file that holds the name of a pipe, which is random
 * each time so that nobody can take it first. */
#include <aclapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/channel.h"
#include "host/windows/system.h"

#define PIPE_PREFIX SERVICE_PIPE "-"

enum { BUFFER_SIZE = 128 << 10, NAME_LIMIT = 100, BUSY_TIMEOUT_MS = 20000 };

struct host_listener {
    struct wide name;
    SECURITY_ATTRIBUTES security;
    HANDLE waiting; /* always one, or the name would be free to take */
    HANDLE interrupted;
};

bool pipe_name_generate(const char *path, struct path *name, struct error *error)
{
    uint64_t random[2];
    if (!file_check(uv_random(NULL, NULL, random, sizeof random, 0, NULL), "name", path, error))
        return false;
    int size =
        snprintf(name->text, sizeof name->text, PIPE_PREFIX "%016llx%016llx", random[0], random[1]);
    uv_file file = file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    bool ok = file >= 0 && file_check(file_write(file, name->text, size), "write", path, error);
    file_close(file);
    return ok;
}

static bool is_pipe_name(const char *text)
{
    return strncmp(text, PIPE_PREFIX, strlen(PIPE_PREFIX)) == 0;
}

static bool pipe_name_find(const char *path, struct path *name, struct error *error)
{
    size_t size;
    char *text = file_load(path, NAME_LIMIT, &size, error);
    if (!text && error->code != ERR_FILE_NOT_FOUND && error->code != ERR_TOO_LARGE)
        return false;
    *name = path_of(text ? text : "");
    free(text);
    return is_pipe_name(name->text) ||
           error_set(error, ERR_NO_LISTENER, "cannot connect to %s: nothing listens there", path);
}

static HANDLE instance_create(struct host_listener *listener, DWORD flags)
{
    return CreateNamedPipeW(listener->name.text, PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | flags,
                            PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES, BUFFER_SIZE,
                            BUFFER_SIZE, 0, &listener->security);
}

struct host_listener *pipe_listen(const char *name, PSECURITY_DESCRIPTOR security,
                                  struct error *error)
{
    struct host_listener *listener = security ? malloc(sizeof *listener) : NULL;
    if (!listener) {
        LocalFree(security);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    *listener = (struct host_listener){wide_of(name),
                                       {sizeof listener->security, security, FALSE},
                                       .interrupted = CreateEventW(NULL, TRUE, FALSE, NULL)};
    listener->waiting = instance_create(listener, FILE_FLAG_FIRST_PIPE_INSTANCE);
    if (listener->waiting != INVALID_HANDLE_VALUE && listener->interrupted)
        return listener;
    system_failed(error, ERR_CHANNEL_FAILED, "make a named pipe");
    error_prefix(error, "%s", name);
    host_channel_unlisten(listener);
    return NULL;
}

/* A security descriptor and all that it points to, so that one LocalFree() frees them. */
struct process_security {
    SECURITY_DESCRIPTOR security;
    TOKEN_USER owner;
    char owner_room[SECURITY_MAX_SID_SIZE];
    TOKEN_DEFAULT_DACL rules;
    char rules_room[4096];
};

static bool process_security_fill(struct process_security *made)
{
    HANDLE token = GetCurrentProcessToken();
    DWORD size;
    if (!GetTokenInformation(token, TokenUser, &made->owner, sizeof made->owner_room, &size))
        return false;
    if (!GetTokenInformation(token, TokenDefaultDacl, &made->rules, sizeof made->rules_room, &size))
        return false;
    if (!made->rules.DefaultDacl)
        return false;
    if (!InitializeSecurityDescriptor(made, SECURITY_DESCRIPTOR_REVISION))
        return false;
    if (!SetSecurityDescriptorOwner(made, made->owner.User.Sid, FALSE))
        return false;
    return SetSecurityDescriptorDacl(made, TRUE, made->rules.DefaultDacl, FALSE);
}

/* The pipe gets this process's default access rules, which in a worker keep other workers out. */
static PSECURITY_DESCRIPTOR security_of_process(void)
{
    struct process_security *made = LocalAlloc(LPTR, sizeof *made);
    if (made && process_security_fill(made))
        return made;
    LocalFree(made);
    return NULL;
}

struct host_listener *host_channel_listen(const char *path, struct error *error)
{
    struct path name = path_of(path); /* a worker, which opens no paths, is given the name itself */
    if (!is_pipe_name(path) && !pipe_name_generate(path, &name, error))
        return NULL;
    return pipe_listen(name.text, security_of_process(), error);
}

void host_channel_unlisten(struct host_listener *listener)
{
    if (listener->waiting != INVALID_HANDLE_VALUE)
        CloseHandle(listener->waiting);
    if (listener->interrupted)
        CloseHandle(listener->interrupted);
    LocalFree(listener->security.lpSecurityDescriptor);
    free(listener);
}

static bool is_interrupted(struct host_listener *listener, DWORD timeout_ms)
{
    return WaitForSingleObject(listener->interrupted, timeout_ms) == WAIT_OBJECT_0;
}

static void client_await(struct host_listener *listener)
{
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, 0) && ConnectNamedPipe(listener->waiting, &call);
    DWORD failure = GetLastError();
    if (!done && failure == ERROR_IO_PENDING)
        WaitForMultipleObjects(2, (HANDLE[]){call.hEvent, listener->interrupted}, FALSE, INFINITE);
    SetLastError(failure);
    overlapped_finish(listener->waiting, &call, done, 0); /* a failure shows in the first read */
}

uv_file host_channel_accept(struct host_listener *listener)
{
    while (!is_interrupted(listener, 0)) {
        client_await(listener);
        HANDLE connected = listener->waiting, next;
        if (is_interrupted(listener, 0))
            break;
        while ((next = instance_create(listener, 0)) == INVALID_HANDLE_VALUE)
            if (is_interrupted(listener, 10)) /* out of resources, for now */
                return -1;
        listener->waiting = next;
        uv_file connection = descriptor_adopt(connected);
        if (connection >= 0)
            return connection;
    }
    return -1;
}

void host_channel_interrupt(struct host_listener *listener)
{
    SetEvent(listener->interrupted);
}

static bool pipe_is_trusted(HANDLE pipe)
{
    PSID owner;
    PSECURITY_DESCRIPTOR security;
    if (GetSecurityInfo(pipe, SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION, &owner, NULL, NULL,
                        NULL, &security) != ERROR_SUCCESS)
        return false;
    bool is_trusted = owner_is_trusted(owner);
    LocalFree(security);
    return is_trusted;
}

uv_file pipe_connect(const char *name, DWORD level, struct error *error)
{
    struct wide wide = wide_of(name);
    HANDLE pipe;
    do
        pipe = CreateFileW(wide.text, PIPE_CLIENT_ACCESS, 0, NULL, OPEN_EXISTING,
                           FILE_FLAG_OVERLAPPED | SECURITY_SQOS_PRESENT | level, NULL);
    while (pipe == INVALID_HANDLE_VALUE && GetLastError() == ERROR_PIPE_BUSY &&
           WaitNamedPipeW(wide.text, BUSY_TIMEOUT_MS));
    if (pipe == INVALID_HANDLE_VALUE) {
        DWORD cause = GetLastError();
        system_failed(error,
                      cause == ERROR_ACCESS_DENIED    ? ERR_FORBIDDEN
                      : cause == ERROR_FILE_NOT_FOUND ? ERR_NO_LISTENER
                                                      : ERR_CHANNEL_FAILED,
                      "connect to a named pipe");
        return -1;
    }
    uv_file connection = -1;
    if (!pipe_is_trusted(pipe))
        error_set(error, ERR_FOREIGN_PIPE, "the named pipe %s belongs to another user", name);
    else if ((connection = uv_open_osfhandle(pipe)) < 0)
        error_set(error, ERR_CHANNEL_FAILED, "too many open files");
    if (connection < 0)
        CloseHandle(pipe);
    return connection;
}

uv_file host_channel_connect(const char *path, struct error *error)
{
    struct path name;
    return pipe_name_find(path, &name, error) ? pipe_connect(name.text, SECURITY_ANONYMOUS, error)
                                              : -1;
}

int host_channel_peer(uv_file connection)
{
    ULONG id;
    return GetNamedPipeServerProcessId(uv_get_osfhandle(connection), &id) ? (int)id : 0;
}
