/* A worker or file proxy starts with a restricted token, in a job that allows it no children.
 * Nothing ends the job when the daemon does. */
#include "host/spawn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/environment.h"
#include "host/windows/system.h"

/* Each worker gets a name of its own. Its process, threads and pipe let in that name first and then
 * refuse all restricted tokens, so the daemon can reach them and no other worker can. */
static HANDLE token_create(bool keeps_privileges, PSECURITY_DESCRIPTOR *security)
{
    unsigned drawn[4];
    char own[80];
    if (uv_random(NULL, NULL, drawn, sizeof drawn, 0, NULL) != 0)
        return NULL;
    snprintf(own, sizeof own, "S-1-0-%u-%u-%u-%u", drawn[0], drawn[1], drawn[2], drawn[3]);
    *security = security_parse("D:(A;;GA;;;%s)(D;;GA;;;RC)(A;;GA;;;%s)(A;;GA;;;SY)(A;;GA;;;BA)"
                               "(A;;RC;;;OW)",
                               own, token_user(NULL).text);
    HANDLE token = *security ? token_restrict(own, keeps_privileges) : NULL;
    TOKEN_DEFAULT_DACL rules;
    BOOL is_present, is_default;
    if (!token ||
        (GetSecurityDescriptorDacl(*security, &is_present, &rules.DefaultDacl, &is_default) &&
         SetTokenInformation(token, TokenDefaultDacl, &rules, sizeof rules) &&
         SetKernelObjectSecurity(token, DACL_SECURITY_INFORMATION, *security)))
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
    HANDLE token = token_create(process->keeps_privileges, &rules.lpSecurityDescriptor);
    PROCESS_INFORMATION made;
    bool ok = false;
    /* It leaves the daemon's own job, which may end with a terminal, if that job lets it. */
    for (int leaves = 1; token && !ok && leaves >= 0; leaves--)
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

/* Every process begins suspended, and would stay so for ever if the daemon died while making it.
 * So until it is made, its job ends with the daemon. */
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
    JOBOBJECT_BASIC_UI_RESTRICTIONS desktop = {JOB_OBJECT_UILIMIT_ALL};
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

bool host_worker_spawn(uv_loop_t *loop, const char *program, const char *socket_path, bool has_gpu,
                       uv_file output, struct error *error)
{
    (void)loop, (void)has_gpu;
    struct path pipe;
    if (!pipe_name_draw(socket_path, &pipe, error))
        return false;
    char arguments[128];
    snprintf(arguments, sizeof arguments, "--worker %.100s", pipe.text);
    HANDLE worker = confined_spawn(
        &(struct confined){wide_of(program).text, arguments, .output = uv_get_osfhandle(output)},
        error);
    if (worker)
        CloseHandle(worker);
    return worker != NULL;
}
