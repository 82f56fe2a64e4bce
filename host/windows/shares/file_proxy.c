/* The process that works in a shared folder for a worker. It is confined as a worker is, and its
 * thread acts as the user who shared the folder. A process with that user's own token would take a
 * privilege to start, would be open to the user's programs, and would end when the user signs
 * out. */
#include <stdio.h>

#include "host/confine.h"
#include "host/windows/shares/private.h"

#include <io.h>

enum { PIPE_BUFFER_SIZE = 256 << 10 };

/* The first message, from the daemon. The answer is an error of Windows', or 0. */
struct start {
    HANDLE root, worker, user; /* the last may be NULL */
    bool read_only;
};

static struct share served;
static WCHAR *served_path;

static void root_follow(void)
{
    struct share found;
    HANDLE root;
    struct opening how = {FILE_GENERIC_READ, .options = FILE_DIRECTORY_FILE, .is_filtered = true};
    if (!served_path || nt_open(NULL, served_path, how, &root) != 0)
        return;
    if (share_examine(root, &found) != 0) {
        CloseHandle(root);
        return;
    }
    CloseHandle(served.root);
    served = found;
}

const struct share *file_proxy_share(bool reopens)
{
    if (served.root && reopens)
        root_follow();
    return served.root ? &served : NULL;
}

/* The privilege to act as another user goes as soon as it has been used. */
static bool user_become(HANDLE user)
{
    HANDLE own;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_ADJUST_PRIVILEGES, &own))
        return false;
    TOKEN_PRIVILEGES removal = {1, {{.Attributes = SE_PRIVILEGE_REMOVED}}};
    SECURITY_IMPERSONATION_LEVEL level = SecurityAnonymous;
    bool ok = LookupPrivilegeValueW(NULL, L"SeImpersonatePrivilege", &removal.Privileges[0].Luid);
    ok = ok && SetThreadToken(NULL, user);
    ok = ok && AdjustTokenPrivileges(own, FALSE, &removal, 0, NULL, NULL);
    ok = ok && GetTokenInformation(GetCurrentThreadToken(), TokenImpersonationLevel, &level,
                                   sizeof level, &(DWORD){0});
    CloseHandle(own);
    /* Without the privilege, Windows lowers the level rather than fail. */
    if (ok && level < SecurityImpersonation)
        SetLastError(ERROR_BAD_IMPERSONATION_LEVEL);
    return ok && level >= SecurityImpersonation;
}

int host_file_proxy_main(void)
{
    HANDLE connection = GetStdHandle(STD_INPUT_HANDLE);
    struct start start;
    DWORD size, failure = ERROR_SUCCESS;
    if (!ReadFile(connection, &start, sizeof start, &size, NULL) || size != sizeof start)
        return 1;
    if (start.user && !user_become(start.user))
        failure = GetLastError();
    else if (share_examine(start.root, &served) != 0)
        failure = ERROR_UNRECOGNIZED_VOLUME;
    served_path = nt_path_of(start.root);
    folder_message_set_worker(start.worker);
    if (!WriteFile(connection, &failure, sizeof failure, &size, NULL) || failure)
        return 1;
    folder_serve(uv_open_osfhandle(connection), -1, start.read_only);
    return 0;
}

/* The proxy gets the server's end, as a pipe's server can act as its client. */
static bool pipe_create(HANDLE *proxy_end, HANDLE *worker_end)
{
    uint64_t random[2];
    char name[80];
    if (uv_random(NULL, NULL, random, sizeof random, 0, NULL) != 0)
        return false;
    snprintf(name, sizeof name, SERVICE_PIPE "-share-%016llx%016llx", random[0], random[1]);
    HANDLE server =
        CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE,
                         PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE | PIPE_REJECT_REMOTE_CLIENTS, 1,
                         PIPE_BUFFER_SIZE, PIPE_BUFFER_SIZE, 0, NULL);
    if (server == INVALID_HANDLE_VALUE)
        return false;
    *proxy_end = server;
    HANDLE client = CreateFileA(name, GENERIC_READ | GENERIC_WRITE, 0, NULL, OPEN_EXISTING,
                                SECURITY_SQOS_PRESENT | SECURITY_ANONYMOUS, NULL);
    if (client == INVALID_HANDLE_VALUE)
        return false;
    *worker_end = client;
    return SetNamedPipeHandleState(client, &(DWORD){PIPE_READMODE_MESSAGE}, NULL, NULL);
}

static bool handle_give(HANDLE proxy, HANDLE *handle, ACCESS_MASK access)
{
    return !*handle || DuplicateHandle(GetCurrentProcess(), *handle, proxy, handle, access, FALSE,
                                       access ? 0 : DUPLICATE_SAME_ACCESS);
}

static bool proxy_instruct(HANDLE proxy, HANDLE connection, struct start start)
{
    DWORD size, failure;
    if (!handle_give(proxy, &start.root, 0) ||
        !handle_give(proxy, &start.worker, PROCESS_DUP_HANDLE) ||
        !handle_give(proxy, &start.user, TOKEN_IMPERSONATE | TOKEN_QUERY))
        return false;
    if (!WriteFile(connection, &start, sizeof start, &size, NULL))
        return false;
    if (!ReadFile(connection, &failure, sizeof failure, &size, NULL))
        return false;
    SetLastError(failure);
    return failure == ERROR_SUCCESS;
}

/* Returns the worker's end of the connection, or -1. */
static uv_file proxy_start(struct start start, struct error *error)
{
    struct wide program;
    HANDLE proxy_end = NULL, worker_end = NULL, proxy = NULL;
    if (!QueryFullProcessImageNameW(start.worker, 0, program.text,
                                    &(DWORD){ARRAYSIZE(program.text)}))
        system_failed(error, ERR_SPAWN_FAILED, "find a worker's program");
    else if (!pipe_create(&proxy_end, &worker_end))
        system_failed(error, ERR_OUT_OF_RESOURCES, "make a pipe for a shared folder");
    else
        proxy = confined_spawn(&(struct confined){program.text, HOST_FILE_PROXY_ROLE,
                                                  .input = proxy_end,
                                                  .keeps_privileges = start.user != NULL},
                               error);
    nt_close(proxy_end);
    uv_file connection = -1;
    if (proxy && !proxy_instruct(proxy, worker_end, start))
        system_failed(error, ERR_SPAWN_FAILED, "start the process for a shared folder");
    else if (proxy && (connection = uv_open_osfhandle(worker_end)) < 0)
        error_set(error, ERR_OUT_OF_RESOURCES, "too many open files");
    if (connection < 0)
        nt_close(worker_end);
    nt_close(proxy);
    return connection;
}

bool host_folder_proxy(uv_file folder, bool read_only, bool is_service_owned, int worker,
                       struct error *error)
{
    struct start start = {uv_get_osfhandle(folder), .read_only = read_only};
    if (!is_service_owned && !identity_choose_token(folder, !read_only, &start.user, error))
        return false;
    start.worker =
        OpenProcess(PROCESS_DUP_HANDLE | PROCESS_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)worker);
    uv_file connection = -1;
    if (start.worker)
        connection = proxy_start(start, error);
    else
        system_failed(error, ERR_WORKER_UNREACHABLE, "open the worker's process");
    bool ok = connection >= 0 && (_dup2(connection, folder) == 0 ||
                                  error_set(error, ERR_OUT_OF_RESOURCES, "too many open files"));
    file_close(connection);
    nt_close(start.worker);
    nt_close(start.user);
    return ok;
}

bool host_old_workers_take_proxies(void)
{
    return false;
}
