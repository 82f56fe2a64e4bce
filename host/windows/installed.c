/* What the installer's tables cannot say. */
#include "host/windows/installed.h"

#include <aclapi.h>
#include <lm.h>
#include <stdio.h>
#include <string.h>

#define SETTINGS_KEY L"SOFTWARE\\Berth"
#define FOLDER_VALUE L"StateFolder"

enum {
    SAVE_TIMEOUT_MS = 600000,
    STOP_TIMEOUT_MS = 60000,
    RESTART_PAUSE_MS = 2000,
    A_DAY_S = 86400
};

static SC_HANDLE service_open_for(DWORD access)
{
    SC_HANDLE manager = OpenSCManagerW(NULL, NULL, SC_MANAGER_CONNECT);
    SC_HANDLE service = manager ? OpenServiceW(manager, SERVICE_NAME, access) : NULL;
    DWORD failure = GetLastError();
    if (manager)
        CloseServiceHandle(manager);
    SetLastError(failure);
    return service;
}

bool service_is_installed(void)
{
    return RegGetValueW(HKEY_LOCAL_MACHINE, L"SYSTEM\\CurrentControlSet\\Services\\" SERVICE_NAME,
                        L"Start", RRF_RT_REG_DWORD, NULL, NULL, NULL) == ERROR_SUCCESS;
}

struct path service_state_folder(void)
{
    struct wide chosen;
    DWORD size = sizeof chosen.text;
    return RegGetValueW(HKEY_LOCAL_MACHINE, SETTINGS_KEY, FOLDER_VALUE, RRF_RT_REG_SZ, NULL,
                        chosen.text, &size) == ERROR_SUCCESS
               ? path_absolute(path_of_wide(chosen.text).text)
               : folder_below(L"ProgramData", "Berth");
}

struct sid_text users_group(void)
{
    _Alignas(SID) char sid[SECURITY_MAX_SID_SIZE];
    WCHAR domain[UNLEN + 1];
    SID_NAME_USE kind;
    bool is_found = LookupAccountNameW(NULL, USERS_GROUP, sid, &(DWORD){sizeof sid}, domain,
                                       &(DWORD){UNLEN}, &kind);
    return sid_text_of(is_found && kind == SidTypeAlias ? sid : NULL);
}

static bool outcome_check(DWORD failure, const char *what, struct error *error)
{
    SetLastError(failure);
    return failure == ERROR_SUCCESS || system_failed(error, ERR_HOST_FAILURE, what);
}

static bool group_create(const char *user, struct error *error)
{
    LOCALGROUP_INFO_1 group = {USERS_GROUP, L"Members may run and control all of Berth's VMs"};
    DWORD failure = NetLocalGroupAdd(NULL, 1, (BYTE *)&group, NULL);
    if (failure != ERROR_ALIAS_EXISTS && failure != NERR_GroupExists &&
        !outcome_check(failure, "make the group Berth Users", error))
        return false;
    /* This fails for a member, and for an account that cannot be one, such as the system's. */
    LOCALGROUP_MEMBERS_INFO_0 member = {user ? sid_parse(user) : NULL};
    if (member.lgrmi0_sid)
        NetLocalGroupAddMembers(NULL, USERS_GROUP, 0, (BYTE *)&member, 1);
    LocalFree(member.lgrmi0_sid);
    return true;
}

/* Any user can make a folder in ProgramData, and so could have prepared this one. */
static bool folder_claim(const char *folder, struct error *error)
{
    PSID owner;
    PSECURITY_DESCRIPTOR security;
    if (!folder_create(folder, error) ||
        !outcome_check(GetNamedSecurityInfoW(wide_of(folder).text, SE_FILE_OBJECT,
                                             OWNER_SECURITY_INFORMATION, &owner, NULL, NULL, NULL,
                                             &security),
                       "tell who owns the state folder", error))
        return false;
    bool is_trusted = owner_is_trusted(owner);
    LocalFree(security);
    if (!is_trusted)
        return error_set(error, ERR_PERMISSION_DENIED, "%s belongs to another user; remove it",
                         folder);
    if (!folder_is_unused(folder) && !file_exists(path_join(folder, "vms").text))
        return error_set(error, ERR_INVALID_FILE, "%s is neither empty nor Berth's", folder);
    return folder_protect(folder, SERVICE_SID, error);
}

static bool folder_record(const char *folder, struct error *error)
{
    struct wide text = wide_of(folder);
    return outcome_check(RegSetKeyValueW(HKEY_LOCAL_MACHINE, SETTINGS_KEY, FOLDER_VALUE, REG_SZ,
                                         text.text, (wcslen(text.text) + 1) * sizeof(WCHAR)),
                         "record the state folder", error);
}

static bool service_set_options(SC_HANDLE service, PSECURITY_DESCRIPTOR security)
{
    SC_ACTION restart = {SC_ACTION_RESTART, RESTART_PAUSE_MS};
    SERVICE_FAILURE_ACTIONSW recovery = {A_DAY_S, .cActions = 1, .lpsaActions = &restart};
    if (!ChangeServiceConfig2W(service, SERVICE_CONFIG_FAILURE_ACTIONS, &recovery))
        return false;
    SERVICE_PRESHUTDOWN_INFO timeouts = {SAVE_TIMEOUT_MS};
    if (!ChangeServiceConfig2W(service, SERVICE_CONFIG_PRESHUTDOWN_INFO, &timeouts))
        return false;
    SERVICE_REQUIRED_PRIVILEGES_INFOW privileges = {
        L"SeChangeNotifyPrivilege\0SeImpersonatePrivilege\0"};
    /* Wine lacks this setting. */
    if (!ChangeServiceConfig2W(service, SERVICE_CONFIG_REQUIRED_PRIVILEGES_INFO, &privileges) &&
        GetLastError() != ERROR_INVALID_LEVEL)
        return false;
    return SetServiceObjectSecurity(service, DACL_SECURITY_INFORMATION, security);
}

/* Its rules differ from the usual ones in that only administrators may send our own control. */
static bool service_configure(struct error *error)
{
    PSECURITY_DESCRIPTOR security =
        security_parse("D:(A;;GA;;;SY)(A;;GA;;;BA)(A;;CCLCSWLORC;;;AU)");
    SC_HANDLE service = service_open_for(SERVICE_CHANGE_CONFIG | SERVICE_START | WRITE_DAC);
    bool ok = service && service_set_options(service, security);
    if (!ok)
        system_failed(error, ERR_HOST_FAILURE, "configure the service");
    if (service)
        CloseServiceHandle(service);
    LocalFree(security);
    return ok;
}

bool service_install(const char *folder, const char *user, struct error *error)
{
    struct path chosen = folder ? path_absolute(folder) : service_state_folder();
    if (!service_configure(error))
        return false;
    if (!group_create(user, error))
        return false;
    if (!folder_claim(chosen.text, error))
        return false;
    return folder_record(chosen.text, error);
}

/* Not every installer waits, and a service that is still stopping cannot be made again. */
static void service_await_stop(void)
{
    SC_HANDLE service = service_open_for(SERVICE_STOP | SERVICE_QUERY_STATUS);
    if (!service)
        return;
    SERVICE_STATUS status;
    ControlService(service, SERVICE_CONTROL_STOP, &status);
    ULONGLONG deadline = GetTickCount64() + STOP_TIMEOUT_MS;
    while (QueryServiceStatus(service, &status) && status.dwCurrentState != SERVICE_STOPPED &&
           GetTickCount64() < deadline)
        Sleep(20);
    CloseServiceHandle(service);
}

/* Workers run on from the program's file, which cannot be replaced meanwhile but can be moved. The
 * installer gets a copy to replace or delete, and the original goes at the next boot. */
bool service_remove(struct error *error)
{
    struct path program;
    char name[64];
    service_await_stop();
    if (!file_check(uv_exepath(program.text, &(size_t){sizeof program.text}), "find", "berthd",
                    error))
        return false;
    snprintf(name, sizeof name, "berthd-%llx.old", uv_hrtime());
    struct path retired_folder =
        path_join(path_parent(path_parent(program.text).text).text, "retired");
    struct path retired = path_join(retired_folder.text, name);
    file_remove(retired_folder.text,
                error); /* those of earlier upgrades, unless they are still in use */
    if (!folder_create(retired_folder.text, error) ||
        !file_rename(program.text, retired.text, error))
        return false;
    if (!CopyFileW(wide_of(retired.text).text, wide_of(program.text).text, TRUE)) {
        system_failed(error, ERR_IO_ERROR, "copy berthd.exe");
        file_rename(retired.text, program.text, &(struct error){0});
        return false;
    }
    MoveFileExW(wide_of(retired.text).text, NULL, MOVEFILE_DELAY_UNTIL_REBOOT);
    MoveFileExW(wide_of(retired_folder.text).text, NULL, MOVEFILE_DELAY_UNTIL_REBOOT);
    return true;
}
