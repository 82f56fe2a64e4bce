#include "host/state_folder.h"

#include <aclapi.h>
#include <stdlib.h>
#include <string.h>

#include "host/native_path.h"
#include "host/windows/installed.h"

enum { ROOM_FOR_OWN_NAMES = 256 };

struct path folder_below(const WCHAR *variable, const char *name)
{
    const WCHAR *base = _wgetenv(variable);
    return base && *base ? path_absolute(path_join(path_of_wide(base).text, name).text)
                         : path_of("");
}

bool host_state_folder(struct path *folder, struct error *error)
{
    *folder = manager_is_in_charge() ? path_of("") : folder_below(L"BERTH_STATE", ".");
    if (!*folder->text)
        *folder = service_is_installed() ? service_state_folder()
                                         : folder_below(L"LOCALAPPDATA", "Berth");
    return (*folder->text && strlen(folder->text) <= PATH_LIMIT - ROOM_FOR_OWN_NAMES) ||
           error_set(error, ERR_NO_STATE_FOLDER,
                     "there is no state folder, or its path is too long; set BERTH_STATE");
}

bool folder_protect(const char *folder, const char *owner, struct error *error)
{
    PSECURITY_DESCRIPTOR security =
        security_parse("D:P(D;OICI;FA;;;RC)(A;OICI;FA;;;%s)(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
                       "(A;OICI;RC;;;OW)",
                       owner);
    PACL rules;
    BOOL is_present, is_default;
    if (security && GetSecurityDescriptorDacl(security, &is_present, &rules, &is_default))
        SetLastError(
            SetNamedSecurityInfoW(wide_of(host_path_enter(folder).text).text, SE_FILE_OBJECT,
                                  DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION,
                                  NULL, NULL, rules, NULL));
    bool ok = GetLastError() == ERROR_SUCCESS;
    if (!ok) {
        system_failed(error, ERR_PERMISSION_DENIED, "set who may enter it");
        error_prefix(error, "%s", folder);
    }
    host_path_leave();
    LocalFree(security);
    return ok;
}

/* Applies the rules to this process, this thread, and all that the process makes from now on. */
static bool process_set_security(PSECURITY_DESCRIPTOR security)
{
    TOKEN_DEFAULT_DACL rules;
    BOOL is_present, is_default;
    if (!GetSecurityDescriptorDacl(security, &is_present, &rules.DefaultDacl, &is_default))
        return false;
    HANDLE token;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_ADJUST_DEFAULT, &token))
        return false;
    bool is_set = SetTokenInformation(token, TokenDefaultDacl, &rules, sizeof rules);
    CloseHandle(token);
    if (!is_set)
        return false;
    if (!SetKernelObjectSecurity(GetCurrentThread(), DACL_SECURITY_INFORMATION, security))
        return false;
    return SetKernelObjectSecurity(GetCurrentProcess(), DACL_SECURITY_INFORMATION, security);
}

/* A worker has the daemon's account, so without this it could open the daemon and its threads. */
static bool process_protect(struct error *error)
{
    PSECURITY_DESCRIPTOR security = security_parse(
        "D:(D;;GA;;;RC)(A;;GA;;;%s)(A;;GA;;;SY)(A;;GA;;;BA)(A;;RC;;;OW)", token_user(NULL).text);
    bool ok = security && process_set_security(security);
    if (!ok)
        system_failed(error, ERR_HOST_FAILURE, "keep workers out of the daemon");
    LocalFree(security);
    return ok;
}

static bool is_own_log(void *context, const char *folder, const char *name, struct error *error)
{
    (void)context, (void)folder, (void)error;
    return strcmp(name, "berthd.log") == 0;
}

bool folder_is_unused(const char *folder)
{
    return folder_visit(folder, is_own_log, NULL, &(struct error){0});
}

bool host_state_folder_create(const char *folder, struct error *error)
{
    if (!manager_is_in_charge() && service_is_installed() &&
        strcmp(folder, service_state_folder().text) == 0)
        return error_set(error, ERR_USAGE,
                         "%s is the installed service's; set BERTH_STATE for a daemon of your own",
                         folder);
    if (!process_protect(error) || !folder_create(folder, error))
        return false;
    /* New rules would reach every file below, so a folder in use keeps those that it has. */
    if (manager_is_in_charge() || !folder_is_unused(folder))
        return true;
    return folder_protect(folder, token_user(NULL).text, error);
}
