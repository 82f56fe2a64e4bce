#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "tests/windows/strict/strict.h"

static void slot_fill(ULONGLONG *slot, void *function)
{
    DWORD protection;
    VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &protection);
    *slot = (uintptr_t)function;
    VirtualProtect(slot, sizeof *slot, protection, &protection);
}

void import_replace(const char *name, void *replacement)
{
    char *program = (char *)GetModuleHandleW(NULL);
    const IMAGE_NT_HEADERS *headers = (void *)(program + ((IMAGE_DOS_HEADER *)program)->e_lfanew);
    DWORD table =
        headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    for (IMAGE_IMPORT_DESCRIPTOR *library = (void *)(program + table); library->Name; library++) {
        const ULONGLONG *names = (void *)(program + library->OriginalFirstThunk);
        ULONGLONG *slots = (void *)(program + library->FirstThunk);
        for (size_t i = 0; names[i]; i++) {
            const char *imported = program + names[i] + offsetof(IMAGE_IMPORT_BY_NAME, Name);
            if (!IMAGE_SNAP_BY_ORDINAL(names[i]) && strcmp(imported, name) == 0)
                slot_fill(&slots[i], replacement);
        }
    }
}

BOOL refuse(DWORD failure, const char *rule, const char *path)
{
    WCHAR name[MAX_PATH + 16];
    GetModuleFileNameW(NULL, name, MAX_PATH);
    wcscpy(wcsrchr(name, L'\\'), L"\\strict.log");
    FILE *log = _wfopen(name, L"a");
    if (log) {
        fprintf(log, "%s: %s\n", rule, path);
        fclose(log);
    }
    SetLastError(failure);
    return FALSE;
}

/* The loader has filled the program's table by now, and none of its code has run. */
BOOL WINAPI DllMain(HINSTANCE library, DWORD reason, void *reserved)
{
    (void)library, (void)reserved;
    if (reason == DLL_PROCESS_ATTACH) {
        alignment_install();
        sharing_install();
        timers_install();
    }
    return TRUE;
}
