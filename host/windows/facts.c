/* Windows' build, and this process's token and job. */
#include "host/facts.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "host/windows/system.h"

enum { TOKEN_ROOM = 64 << 10 };

/* A value of up to eight bytes, or NULL. */
static json_t *registry_number(const WCHAR *key, const WCHAR *name, const char *format)
{
    unsigned long long value = 0;
    DWORD size = sizeof value;
    if (RegGetValueW(HKEY_LOCAL_MACHINE, key, name, RRF_RT_ANY, NULL, &value, &size) != 0)
        return NULL;
    return json_sprintf(format, value);
}

json_t *host_system_facts(void)
{
    static const WCHAR windows[] = L"SOFTWARE\\Microsoft\\Windows NT\\CurrentVersion";
    static const WCHAR cpu[] = L"HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0";
    uv_utsname_t system = {0};
    uv_os_uname(&system);
    bool is_wine = GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "wine_get_version");
    return json_pack("{so so so* so* sb}", "name", text_from(system.version), "release",
                     text_from(system.release), "build", registry_number(windows, L"UBR", "%llu"),
                     "microcode", registry_number(cpu, L"Update Revision", "%#llx"), "wine",
                     is_wine);
}

/* The numbers that name a machine, a domain or a cloud account are left out. */
static json_t *sid_describe(PSID sid)
{
    struct sid_text name = sid_text_of(sid);
    if (strncmp(name.text, "S-1-5-21-", strlen("S-1-5-21-")) == 0)
        return json_sprintf("S-1-5-21-*%s", strrchr(name.text, '-'));
    if (strncmp(name.text, "S-1-11-", strlen("S-1-11-")) == 0 ||
        strncmp(name.text, "S-1-12-", strlen("S-1-12-")) == 0)
        return json_sprintf("%.7s*", name.text);
    return json_string(name.text);
}

static bool token_ask(TOKEN_INFORMATION_CLASS what, void *room)
{
    DWORD size;
    return GetTokenInformation(GetCurrentProcessToken(), what, room, TOKEN_ROOM, &size);
}

static json_t *groups_describe(TOKEN_INFORMATION_CLASS what, TOKEN_GROUPS *room)
{
    json_t *groups = json_array();
    DWORD count = token_ask(what, room) ? room->GroupCount : 0;
    for (const SID_AND_ATTRIBUTES *group = room->Groups; count > 0; count--, group++)
        json_array_append_new(groups, json_pack("{so sI}", "sid", sid_describe(group->Sid),
                                                "attributes", (json_int_t)group->Attributes));
    return groups;
}

static json_t *privileges_describe(TOKEN_PRIVILEGES *room)
{
    json_t *numbers = json_array();
    DWORD count = token_ask(TokenPrivileges, room) ? room->PrivilegeCount : 0;
    for (const LUID_AND_ATTRIBUTES *privilege = room->Privileges; count > 0; count--, privilege++)
        json_array_append_new(numbers, json_integer(privilege->Luid.LowPart));
    return numbers;
}

static json_t *token_describe(void)
{
    void *room = malloc(TOKEN_ROOM);
    if (!room)
        return NULL;
    json_t *token = json_object();
    if (token_ask(TokenUser, room))
        json_object_set_new(token, "user", sid_describe(((TOKEN_USER *)room)->User.Sid));
    if (token_ask(TokenSessionId, room))
        json_object_set_new(token, "session", json_integer(*(DWORD *)room));
    json_object_set_new(token, "groups", groups_describe(TokenGroups, room));
    json_object_set_new(token, "restricting", groups_describe(TokenRestrictedSids, room));
    json_object_set_new(token, "privileges", privileges_describe(room));
    free(room);
    return token;
}

static json_t *job_describe(void)
{
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits;
    JOBOBJECT_BASIC_UI_RESTRICTIONS desktop;
    BOOL is_in_job = FALSE;
    IsProcessInJob(GetCurrentProcess(), NULL, &is_in_job);
    json_t *job = json_pack("{sb}", "present", is_in_job);
    if (QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &limits, sizeof limits,
                                  NULL))
        json_object_set_new(job, "limits", json_integer(limits.BasicLimitInformation.LimitFlags));
    if (QueryInformationJobObject(NULL, JobObjectBasicUIRestrictions, &desktop, sizeof desktop,
                                  NULL))
        json_object_set_new(job, "desktop_limits", json_integer(desktop.UIRestrictionsClass));
    return job;
}

json_t *host_confinement_facts(void)
{
    return json_pack("{so* so}", "token", token_describe(), "job", job_describe());
}
