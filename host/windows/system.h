/* What the files of this folder share: Windows' text, errors, accounts and overlapped calls. */
#pragma once

#include "host/files.h"

#define SERVICE_PIPE "\\\\.\\pipe\\berth"

/* NT SERVICE\Berth. Windows derives it from the name, so it is the same on every machine. */
#define SERVICE_SID "S-1-5-80-3406181939-265939743-1672729043-1222117948-3286459357"

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* Not GENERIC_WRITE, which includes the right to serve the pipe too. */
#define PIPE_CLIENT_ACCESS (FILE_GENERIC_READ | (FILE_GENERIC_WRITE & ~FILE_CREATE_PIPE_INSTANCE))

/* Passed by value, as struct path is. Text that does not fit, or is not UTF-8, becomes empty. */
struct wide {
    WCHAR text[PATH_LIMIT + 8];
};

struct wide wide_of(const char *text);
struct path path_of_wide(const WCHAR *text); /* with "/" for "\" */

/* "cannot WHAT: cause", from GetLastError(). Returns false. */
bool system_failed(struct error *error, enum error_code code, const char *what);

/* 0, or GetLastError() as libuv's number. */
int system_outcome(BOOL done);

struct sid_text {
    char text[192];
};

struct sid_text sid_text_of(PSID sid);
PSID sid_parse(const char *text);         /* to be freed with LocalFree(); NULL on failure */
struct sid_text token_user(HANDLE token); /* NULL for this process */

/* This process's user, the service, the administrators or the system. */
bool owner_is_trusted(PSID owner);

/* From Windows' own notation, to be freed with LocalFree(); NULL on failure. */
PSECURITY_DESCRIPTOR security_parse(const char *format, ...)
    __attribute__((format(gnu_printf, 1, 2)));

/* For a call that is waited for at once. The low bit of its event keeps it from a loop's port. */
bool overlapped_init(OVERLAPPED *call, uint64_t offset);

/* Whether a pending call has ended within the time. It is left pending otherwise. */
bool overlapped_await(OVERLAPPED *call, DWORD timeout_ms);

/* Waits for a call that returned `done`, and frees its event. The count, or libuv's error: UV_EOF
 * at the end, UV_ETIMEDOUT with nothing moved. */
int64_t overlapped_finish(HANDLE file, OVERLAPPED *call, BOOL done, DWORD timeout_ms);

/* A descriptor that owns the handle, or -1 after closing the handle. */
uv_file descriptor_adopt(HANDLE handle);

/* A descriptor that owns a copy of the handle, or -1. Children do not inherit it. */
uv_file descriptor_of_copy(HANDLE handle);

/* Counts this process among the file's writers or readers, whoever else is. */
bool lock_join(uv_file file, bool as_writer);

/* `name` in the folder that an environment variable names; empty if that is not set. */
struct path folder_below(const WCHAR *variable, const char *name);

/* Whether it holds nothing but the daemon's log. */
bool folder_is_unused(const char *folder);

/* Lets in `owner`, the system and administrators, but no worker. */
bool folder_protect(const char *folder, const char *owner, struct error *error);

/* A server of the named pipe, which takes `security`. The name must be new. */
struct host_listener *pipe_listen(const char *name, PSECURITY_DESCRIPTOR security,
                                  struct error *error);

/* `level` says how far the server may act as this process. Refuses a stranger's pipe. A refusal by
 * the server gives ERR_FORBIDDEN. */
uv_file pipe_connect(const char *name, DWORD level, struct error *error);

/* Makes up a random name for a pipe, and writes it to the file at `path`. */
bool pipe_name_generate(const char *path, struct path *name, struct error *error);

/* This process's token, marked so that the state folder and the daemon refuse it. `own_sid` may add
 * a mark that is this token's alone. NULL on failure. */
HANDLE token_restrict(const char *own_sid, bool keeps_privileges);

/* A copy of `token` without its privileges and, unless `keeps_admin`, without the administrators'
 * group. It gets no restricting list. NULL on failure. */
HANDLE token_weaken(HANDLE token, bool keeps_admin);

struct confined {
    const WCHAR *program;
    const char *arguments;
    HANDLE input, output; /* either may be NULL; the standard error is this process's */
    bool keeps_privileges;
    bool stays_in_job;
    bool has_plain_token; /* one without a restricting list */
    DWORD spared_limits;  /* of the job's JOB_OBJECT_UILIMIT_ bits */
};

/* Starts a process with such a token, and returns its handle or NULL. */
HANDLE confined_spawn(const struct confined *process, struct error *error);

/* Acts as the thread's caller, if the service has one, until host_path_leave(). */
bool identity_enter_caller(void);

/* As that, for any path outside the state folder; without a caller, as a worker would. */
bool identity_enter(const char *path);

/* From now on paths outside `folder` are opened for callers only. */
bool identity_guard(const char *folder, struct error *error);

/* Chooses the token for a folder's file proxy: the caller's, with no more power than the folder
 * needs, or NULL for a worker's own. Fails if that token cannot use the folder. */
bool identity_choose_token(uv_file folder, bool writable, HANDLE *token, struct error *error);

/* If the service was refused a folder for want of a caller, adds what to do about it. */
void identity_explain_refusal(struct error *error);
