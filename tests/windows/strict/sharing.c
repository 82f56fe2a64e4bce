/* The rules for open and mapped files that Wine lacks. strict_test.c also holds those that it has.
 */
#include "tests/windows/strict/strict.h"

#include <winternl.h>

#define STATUS_DENIED ((NTSTATUS)0xC0000022)

enum { CLASS_DISPOSITION_EX = 64, CLASS_RENAME_EX = 65, CLASS_NOT_KNOWN = (NTSTATUS)0xC0000003 };

static bool move_check(const char *path)
{
    return !handles_include(path, true) ||
           refuse(ERROR_ACCESS_DENIED, "moved with an open file in it", path);
}

static bool name_check(const WCHAR *name)
{
    struct linux_path path = linux_path_of_name(name);
    return !linux_has_mark(path.text) || !handles_include(path.text, false) ||
           refuse(ERROR_ACCESS_DENIED, "used while its deletion is pending", path.text);
}

static BOOL WINAPI strict_MoveFileExW(const WCHAR *from, const WCHAR *to, DWORD flags)
{
    DWORD attributes = GetFileAttributesW(from);
    bool is_folder = attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
    if (!name_check(from) || (is_folder && !move_check(linux_path_of_name(from).text)))
        return FALSE;
    return MoveFileExW(from, to, flags);
}

static BOOL WINAPI strict_CreateHardLinkW(const WCHAR *name, const WCHAR *existing,
                                          SECURITY_ATTRIBUTES *security)
{
    if (!name_check(existing) || !CreateHardLinkW(name, existing, security))
        return FALSE;
    struct linux_path path = linux_path_of_name(name);
    if (linux_has_mark(path.text)) /* from an earlier link of that name */
        linux_mark_set(path.text, false);
    return TRUE;
}

static HANDLE WINAPI strict_CreateFileW(const WCHAR *name, DWORD access, DWORD sharing,
                                        SECURITY_ATTRIBUTES *security, DWORD disposition,
                                        DWORD flags, HANDLE model)
{
    return name_check(name)
               ? CreateFileW(name, access, sharing, security, disposition, flags, model)
               : INVALID_HANDLE_VALUE;
}

static bool is_folder_handle(HANDLE file)
{
    BY_HANDLE_FILE_INFORMATION facts;
    return GetFileInformationByHandle(file, &facts) &&
           facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
}

/* Without POSIX's removal, as on a volume that lacks it, a name stays until its last handle goes.
 */
static NTSTATUS NTAPI strict_NtSetInformationFile(HANDLE file, IO_STATUS_BLOCK *io, void *facts,
                                                  ULONG size, FILE_INFORMATION_CLASS class)
{
    if ((int)class == CLASS_DISPOSITION_EX || (int)class == CLASS_RENAME_EX)
        return CLASS_NOT_KNOWN;
    if (class == FileRenameInformation && is_folder_handle(file) &&
        !move_check(linux_path_of_handle(file).text))
        return STATUS_DENIED;
    NTSTATUS status = NtSetInformationFile(file, io, facts, size, class);
    if (status >= 0 && class == FileDispositionInformation)
        linux_mark_set(linux_path_of_handle(file).text, *(BOOLEAN *)facts);
    return status;
}

/* libuv finds ntdll's functions by name. */
static FARPROC WINAPI strict_GetProcAddress(HMODULE library, const char *name)
{
    FARPROC found = GetProcAddress(library, name);
    return (void *)found ==
                   (void *)GetProcAddress(GetModuleHandleA("ntdll"), "NtSetInformationFile")
               ? (FARPROC)(void *)strict_NtSetInformationFile
               : found;
}

void sharing_install(void)
{
    IMPORT_REPLACE(MoveFileExW);
    IMPORT_REPLACE(CreateHardLinkW);
    IMPORT_REPLACE(CreateFileW);
    IMPORT_REPLACE(NtSetInformationFile);
    IMPORT_REPLACE(GetProcAddress);
}
