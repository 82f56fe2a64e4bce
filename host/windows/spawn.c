/* A worker or file proxy starts with a restricted token, in a job that allows it no children.
 * Nothing ends the job when the daemon does. */
#include "host/spawn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/environment.h"
#include "host/windows/system.h"

static HANDLE own_token_weaken(void)
{
    HANDLE token;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &token))
        return NULL;
    HANDLE weakened = token_weaken(token, false);
    CloseHandle(token);
    return weakened;
}

/* Applies the rules to the token itself, and to all that its process will make. */
static bool token_protect(HANDLE token, PSECURITY_DESCRIPTOR security)
{
    TOKEN_DEFAULT_DACL rules;
    BOOL is_present, is_default;
    if (!GetSecurityDescriptorDacl(security, &is_present, &rules.DefaultDacl, &is_default))
        return false;
    if (!SetTokenInformation(token, TokenDefaultDacl, &rules, sizeof rules))
        return false;
    return SetKernelObjectSecurity(token, DACL_SECURITY_INFORMATION, security);
}

/* Each worker gets a SID of its own. Its process, threads and pipe let in that SID first and then
 * refuse all restricted tokens, so the daemon can reach them and no other worker can. */
static HANDLE token_create(const struct confined *process, PSECURITY_DESCRIPTOR *security)
{
    unsigned random[4];
    char own[80];
    if (uv_random(NULL, NULL, random, sizeof random, 0, NULL) != 0)
        return NULL;
    snprintf(own, sizeof own, "S-1-0-%u-%u-%u-%u", random[0], random[1], random[2], random[3]);
    *security =
        security_parse("D:(A;;GA;;;%s)%s(A;;GA;;;%s)(A;;GA;;;SY)(A;;GA;;;BA)(A;;RC;;;OW)", own,
                       process->has_plain_token ? "" : "(D;;GA;;;RC)", token_user(NULL).text);
    if (!*security)
        return NULL;
    HANDLE token = process->has_plain_token ? own_token_weaken()
                                            : token_restrict(own, process->keeps_privileges);
    if (!token || token_protect(token, *security))
        return token;
    CloseHandle(token);
    return NULL;
}

static bool job_limit(HANDLE job, DWORD further)
{
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {
        .BasicLimitInformation = {.LimitFlags = JOB_OBJECT_LIMIT_ACTIVE_PROCESS |
                                                JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION |
                                                further,
                                  .ActiveProcessLimit = 1}};
    return SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
}

/* A worker's variables as CreateProcess takes them: strings in UTF-16, and then an empty one. */
static WCHAR *environment_block_create(void)
{
    char **list = environment_select(ENVIRONMENT_WORKER);
    if (!list)
        return NULL;
    size_t room = 2, used = 0; /* UTF-16 needs no more units than UTF-8 has bytes */
    for (char **at = list; *at; at++)
        room += strlen(*at) + 1;
    WCHAR *block = calloc(room, sizeof *block);
    for (char **at = list; block && *at; at++)
        used += (size_t)MultiByteToWideChar(CP_UTF8, 0, *at, -1, block + used, (int)(room - used));
    free(list);
    return block;
}

static HANDLE process_create(const struct confined *process, STARTUPINFOEXW *startup,
                             struct error *error)
{
    WCHAR *environment = environment_block_create();
    if (!environment) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    char line[PATH_LIMIT];
    snprintf(line, sizeof line, "berthd.exe %s", process->arguments);
    struct wide command = wide_of(line), folder;
    GetSystemDirectoryW(folder.text, ARRAYSIZE(folder.text));
    SECURITY_ATTRIBUTES rules = {.nLength = sizeof rules};
    HANDLE token = token_create(process, &rules.lpSecurityDescriptor);
    PROCESS_INFORMATION made;
    bool ok = false;
    /* It leaves the daemon's own job, which may end with a terminal, if that job lets it. */
    for (int leaves = !process->stays_in_job; token && !ok && leaves >= 0; leaves--)
        ok = CreateProcessAsUserW(token, process->program, command.text, &rules, &rules, TRUE,
                                  EXTENDED_STARTUPINFO_PRESENT | DETACHED_PROCESS |
                                      CREATE_UNICODE_ENVIRONMENT |
                                      (leaves ? CREATE_BREAKAWAY_FROM_JOB : 0),
                                  environment, folder.text, &startup->StartupInfo, &made);
    if (ok)
        CloseHandle(made.hThread);
    else
        system_failed(error, ERR_SPAWN_FAILED, "start a process with a restricted token");
    if (token)
        CloseHandle(token);
    LocalFree(rules.lpSecurityDescriptor);
    free(environment);
    return ok ? made.hProcess : NULL;
}

/* Every process begins suspended, and would stay so for ever if the daemon died while creating it.
 * So until the process is complete, its job is set to kill it when the daemon ends. */
static HANDLE process_create_in_job(const struct confined *process, STARTUPINFOEXW *startup,
                                    struct error *error)
{
    HANDLE job = CreateJobObjectW(NULL, NULL), made = NULL;
    if (job && job_limit(job, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE) &&
        UpdateProcThreadAttribute(startup->lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_JOB_LIST, &job,
                                  sizeof job, NULL, NULL))
        made = process_create(process, startup, error);
    else
        system_failed(error, ERR_SPAWN_FAILED, "make a job for a process");
    if (made && !job_limit(job, 0)) {
        system_failed(error, ERR_SPAWN_FAILED, "set a process free");
        CloseHandle(made);
        made = NULL;
    }
    JOBOBJECT_BASIC_UI_RESTRICTIONS desktop = {JOB_OBJECT_UILIMIT_ALL & ~process->spared_limits};
    if (made) /* A nested job may be refused these limits. */
        SetInformationJobObject(job, JobObjectBasicUIRestrictions, &desktop, sizeof desktop);
    if (job)
        CloseHandle(job);
    return made;
}

struct streams {
    HANDLE copies[3];
    size_t count;
};

/* Returns a copy that can be inherited, or NULL. */
static HANDLE stream_add(struct streams *streams, HANDLE stream)
{
    HANDLE *copy = &streams->copies[streams->count];
    if (!stream || GetFileType(stream) == FILE_TYPE_UNKNOWN ||
        !DuplicateHandle(GetCurrentProcess(), stream, GetCurrentProcess(), copy, 0, TRUE,
                         DUPLICATE_SAME_ACCESS))
        return NULL;
    streams->count++;
    return *copy;
}

HANDLE confined_spawn(const struct confined *process, struct error *error)
{
    struct streams streams = {0};
    _Alignas(16) char attributes[256];
    STARTUPINFOEXW startup = {{.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES},
                              (void *)attributes};
    startup.StartupInfo.hStdInput = stream_add(&streams, process->input);
    startup.StartupInfo.hStdOutput = stream_add(&streams, process->output);
    bool ok = streams.count && InitializeProcThreadAttributeList(startup.lpAttributeList, 2, 0,
                                                                 &(SIZE_T){sizeof attributes});
    startup.StartupInfo.hStdError = ok ? stream_add(&streams, uv_get_osfhandle(2)) : NULL;
    HANDLE made = NULL;
    if (ok &&
        UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                  streams.copies, streams.count * sizeof(HANDLE), NULL, NULL)) {
        made = process_create_in_job(process, &startup, error);
        DeleteProcThreadAttributeList(startup.lpAttributeList);
    } else {
        system_failed(error, ERR_SPAWN_FAILED, "pass a process its streams");
    }
    while (streams.count)
        CloseHandle(streams.copies[--streams.count]);
    return made;
}

unsigned host_worker_relaxations(void)
{
    return HOST_RELAX_DESKTOP | HOST_RELAX_TOKEN;
}

/* A GPU's driver may look at the desktop's window, and register a window class of its own. */
static DWORD limits_to_spare(const struct host_worker_options *options)
{
    if (options->relaxations & HOST_RELAX_DESKTOP)
        return JOB_OBJECT_UILIMIT_ALL;
    return options->has_gpu ? JOB_OBJECT_UILIMIT_HANDLES | JOB_OBJECT_UILIMIT_GLOBALATOMS : 0;
}

/* A struct host_worker is the process's handle. */
struct host_worker *host_worker_spawn(uv_loop_t *loop, const struct host_worker_options *options,
                                      struct error *error)
{
    (void)loop;
    struct path pipe;
    if (!pipe_name_generate(options->socket_path, &pipe, error))
        return NULL;
    char arguments[128];
    snprintf(arguments, sizeof arguments, "--worker %.100s%s", pipe.text,
             options->has_gpu ? " " WORKER_GPU_FLAG : "");
    struct wide program = wide_of(options->program);
    struct confined process = {
        .program = program.text,
        .arguments = arguments,
        .input = options->dump < 0 ? NULL : uv_get_osfhandle(options->dump),
        .output = uv_get_osfhandle(options->output),
        .stays_in_job = options->stays_in_job,
        .has_plain_token = options->relaxations & HOST_RELAX_TOKEN,
        .spared_limits = limits_to_spare(options),
    };
    return confined_spawn(&process, error);
}

bool host_worker_wait(struct host_worker *worker, unsigned timeout_ms, struct host_exit *exit)
{
    DWORD code;
    if (WaitForSingleObject(worker, timeout_ms) != WAIT_OBJECT_0 ||
        !GetExitCodeProcess(worker, &code))
        return false;
    *exit = (struct host_exit){.code = code};
    return true;
}

int host_worker_pid(const struct host_worker *worker)
{
    return (int)GetProcessId((HANDLE)worker);
}

void host_worker_kill(struct host_worker *worker)
{
    TerminateProcess(worker, 1);
}

void host_worker_release(struct host_worker *worker)
{
    if (worker)
        CloseHandle(worker);
}
