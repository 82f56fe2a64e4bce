/* What Windows would know of the client's process: its token, and the pages that it gives up. */
#include "tests/windows/whp_double/double.h"

/* Wine drops a token's restricting list. There a worker's token is known by its default rules,
 * which shut out other restricted tokens. */
bool process_is_restricted(void)
{
    union {
        TOKEN_DEFAULT_DACL rules;
        uint8_t room[4096];
    } answer;
    HANDLE token;
    DWORD size;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return true;
    bool restricted = IsTokenRestricted(token);
    ACL *rules = GetTokenInformation(token, TokenDefaultDacl, &answer, sizeof answer, &size)
                     ? answer.rules.DefaultDacl
                     : NULL;
    ACCESS_DENIED_ACE *rule;
    for (DWORD i = 0; rules && GetAce(rules, i, (void **)&rule); i++)
        restricted |= rule->Header.AceType == ACCESS_DENIED_ACE_TYPE &&
                      IsWellKnownSid(&rule->SidStart, WinRestrictedCodeSid);
    CloseHandle(token);
    return restricted;
}

static void *WINAPI watched_alloc(void *address, SIZE_T size, DWORD type, DWORD protection)
{
    void *result = VirtualAlloc(address, size, type, protection);
    if (result && type & MEM_RESET)
        memory_note_discard(address, size);
    return result;
}

static BOOL WINAPI watched_free(void *address, SIZE_T size, DWORD type)
{
    if (type & MEM_DECOMMIT)
        memory_note_discard(address, size);
    return VirtualFree(address, size, type);
}

static void import_replace(const char *name, void *replacement)
{
    uint8_t *program = (uint8_t *)GetModuleHandleW(NULL);
    const IMAGE_NT_HEADERS *headers = (void *)(program + ((IMAGE_DOS_HEADER *)program)->e_lfanew);
    IMAGE_DATA_DIRECTORY table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    void **imports = (void **)(program + table.VirtualAddress);
    void *original = (void *)GetProcAddress(GetModuleHandleW(L"kernel32.dll"), name);
    DWORD protection;
    VirtualProtect(imports, table.Size, PAGE_READWRITE, &protection);
    for (size_t i = 0; i < table.Size / sizeof *imports; i++)
        if (imports[i] == original)
            imports[i] = replacement;
    VirtualProtect(imports, table.Size, protection, &protection);
}

void process_watch_discards(void)
{
    import_replace("VirtualAlloc", (void *)watched_alloc);
    import_replace("VirtualFree", (void *)watched_free);
}
