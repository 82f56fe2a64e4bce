#include "host/identity.h"

#include <aclapi.h>
#include <stdlib.h>
#include <string.h>
#include <winternl.h>

#include "host/native_path.h"
#include "host/windows/system.h"

enum { GROUPS_ROOM = 64 << 10 };

/* Like the tokens that they stand for, these belong to the process and to each thread. */
static struct {
    struct path folder; /* ends with "/" */
    HANDLE nobody;      /* NULL unless this process is the service */
} guard;
static _Thread_local HANDLE caller;
static _Thread_local bool is_acting;

/* The restricting list is all that the token has, so it keeps what a program needs to start and to
 * reach a GPU or the hypervisor, and RESTRICTED, which the daemon's own objects refuse. */
HANDLE token_restrict(const char *own_sid, bool keeps_privileges)
{
    HANDLE token, restricted = NULL;
    TOKEN_GROUPS *groups = malloc(GROUPS_ROOM);
    if (!groups || !OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &token)) {
        free(groups);
        return NULL;
    }
    struct sid_text user = token_user(NULL);
    const char *names[] = {"BA", "RC", user.text, own_sid ? own_sid : "RC"};
    PSID sids[ARRAYSIZE(names)] = {0};
    DWORD size, count = 0;
    bool ok = GetTokenInformation(token, TokenGroups, groups, GROUPS_ROOM / 2, &size);
    SID_AND_ATTRIBUTES *list = (void *)((char *)groups + GROUPS_ROOM / 2);
    for (size_t i = 0; ok && i < ARRAYSIZE(names); i++) {
        ok = (sids[i] = sid_parse(names[i])) != NULL;
        if (i > 0)
            list[count++] = (SID_AND_ATTRIBUTES){sids[i], 0};
    }
    for (DWORD i = 0; ok && i < groups->GroupCount; i++)
        if (!(groups->Groups[i].Attributes & SE_GROUP_INTEGRITY))
            list[count++] = (SID_AND_ATTRIBUTES){groups->Groups[i].Sid, 0};
    if (ok && !CreateRestrictedToken(token, keeps_privileges ? 0 : DISABLE_MAX_PRIVILEGE, 1,
                                     &(SID_AND_ATTRIBUTES){sids[0], 0}, 0, NULL, count, list,
                                     &restricted))
        restricted = NULL;
    for (size_t i = 0; i < ARRAYSIZE(names); i++)
        LocalFree(sids[i]);
    free(groups);
    CloseHandle(token);
    return restricted;
}

bool identity_guard(const char *folder, struct error *error)
{
    HANDLE restricted = token_restrict(NULL, false);
    guard.folder = path_join(host_path_respell(folder).text, "");
    bool ok = (restricted && DuplicateToken(restricted, SecurityImpersonation, &guard.nobody)) ||
              system_failed(error, ERR_HOST_FAILURE, "make a restricted token");
    if (restricted)
        CloseHandle(restricted);
    return ok;
}

/* Any other spelling of a path in the state folder counts as foreign. It is then opened as the
 * caller, to whom the folder's access rules apply. */
static bool identity_is_foreign(const char *path)
{
    return guard.nobody &&
           strncmp(path_join(path, "").text, guard.folder.text, strlen(guard.folder.text)) != 0;
}

bool host_identity_check_path(const char *path, struct error *error)
{
    return !guard.nobody || identity_is_foreign(host_path_respell(path).text) ||
           error_set(error, ERR_PERMISSION_DENIED, "%s is the service's own, and cannot be named",
                     path);
}

void host_identity_assume(void *identity)
{
    caller = identity;
}

void *host_identity_current(void)
{
    return caller;
}

bool identity_enter_caller(void)
{
    return guard.nobody && (is_acting = SetThreadToken(NULL, caller ? caller : guard.nobody));
}

bool identity_enter(const char *path)
{
    return !identity_is_foreign(path) || identity_enter_caller();
}

void host_path_leave(void)
{
    if (is_acting && !RevertToSelf())
        abort(); /* all that this thread did next would be in another's name */
    is_acting = false;
}

/* The same file or folder, whatever has become of its path; NULL if the thread may not have it. */
static HANDLE handle_reopen(uv_file file, ACCESS_MASK access)
{
    UNICODE_STRING itself = {0, 0, L""};
    OBJECT_ATTRIBUTES object;
    InitializeObjectAttributes(&object, &itself, 0, uv_get_osfhandle(file), NULL);
    HANDLE again;
    NTSTATUS status = NtOpenFile(&again, access | SYNCHRONIZE, &object, &(IO_STATUS_BLOCK){0},
                                 SHARE_ALL, FILE_SYNCHRONOUS_IO_NONALERT);
    SetLastError(RtlNtStatusToDosError(status));
    return status < 0 ? NULL : again;
}

static bool may_open(uv_file file, ACCESS_MASK access)
{
    HANDLE again = handle_reopen(file, access);
    return again ? CloseHandle(again) : GetLastError() == ERROR_SHARING_VIOLATION;
}

static DWORD service_allow(uv_file file, ACCESS_MASK access)
{
    PSECURITY_DESCRIPTOR security = NULL;
    PACL old, new = NULL;
    EXPLICIT_ACCESS_W rule = {access, GRANT_ACCESS, NO_INHERITANCE, {0}};
    PSID service = sid_parse(SERVICE_SID);
    HANDLE again = service ? handle_reopen(file, FILE_GENERIC_READ | WRITE_DAC) : NULL;
    DWORD failure = again ? 0 : GetLastError();
    BuildTrusteeWithSidW(&rule.Trustee, service);
    failure = failure
                  ?: GetSecurityInfo(again, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL,
                                     &old, NULL, &security);
    failure = failure ?: SetEntriesInAclW(1, &rule, old, &new);
    failure = failure
                  ?: SetSecurityInfo(again, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL,
                                     new, NULL);
    if (again)
        CloseHandle(again);
    LocalFree(new);
    LocalFree(security);
    LocalFree(service);
    return failure;
}

bool host_identity_delegate(uv_file file, bool writable, struct error *error)
{
    ACCESS_MASK access = FILE_GENERIC_READ | (writable ? FILE_GENERIC_WRITE : 0);
    if (!guard.nobody)
        return true;
    bool is_needed = !may_open(file, access);
    bool ok = (identity_enter_caller() && may_open(file, access)) ||
              error_set(error, ERR_PERMISSION_DENIED, "you may not %s it",
                        writable ? "write to" : "read");
    if (ok && is_needed) {
        SetLastError(service_allow(file, access | (writable ? DELETE : 0)));
        ok = GetLastError() == ERROR_SUCCESS ||
             system_failed(error, ERR_PERMISSION_DENIED, "let NT SERVICE\\Berth use it");
    }
    host_path_leave();
    return ok;
}

void identity_explain_refusal(struct error *error)
{
    if (guard.nobody && !caller)
        error_append(error, "; a shared folder is served in the name of a user of this host, so "
                            "start the VM with `berth start` there");
}

static bool may_open_as(HANDLE token, uv_file file, ACCESS_MASK access)
{
    is_acting = SetThreadToken(NULL, token);
    bool may = is_acting && may_open(file, access);
    host_path_leave();
    return may;
}

HANDLE token_weaken(HANDLE token, bool keeps_admin)
{
    SID_AND_ATTRIBUTES admins = {sid_parse("BA"), 0};
    HANDLE weakened;
    bool ok = admins.Sid && CreateRestrictedToken(token, DISABLE_MAX_PRIVILEGE, !keeps_admin,
                                                  &admins, 0, NULL, 0, NULL, &weakened);
    LocalFree(admins.Sid);
    return ok ? weakened : NULL;
}

bool identity_choose_token(uv_file folder, bool writable, HANDLE *token, struct error *error)
{
    ACCESS_MASK access = FILE_GENERIC_READ | (writable ? FILE_ADD_FILE : 0);
    *token = NULL;
    if (!guard.nobody || (!caller && may_open_as(guard.nobody, folder, access)))
        return true;
    /* An elevated caller stays an administrator only for a folder that needs one. */
    for (int keeps_admin = 0; caller && keeps_admin <= 1; keeps_admin++) {
        HANDLE weakened = token_weaken(caller, keeps_admin);
        if (!weakened)
            return system_failed(error, ERR_HOST_FAILURE, "copy the caller's token");
        if (may_open_as(weakened, folder, access)) {
            *token = weakened;
            return true;
        }
        CloseHandle(weakened);
    }
    error_set(error, ERR_PERMISSION_DENIED, "%s may not %s it", caller ? "you" : "the service",
              writable ? "write to" : "read");
    identity_explain_refusal(error);
    return false;
}
