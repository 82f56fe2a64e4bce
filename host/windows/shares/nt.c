#include <stdlib.h>
#include <wchar.h>

#include "host/windows/shares/private.h"

#define REPARSE_POINT_ENCOUNTERED ((NTSTATUS)0xC000050B)
#define FILE_IS_A_DIRECTORY ((NTSTATUS)0xC00000BA)
#define DELETE_PENDING ((NTSTATUS)0xC0000056)
#define FILE_DELETED ((NTSTATUS)0xC0000123)
#define EA_TOO_LARGE ((NTSTATUS)0xC0000050)

enum { NT_PATH_SIZE_MAX = 0xFFFE };

bool nt_is_unsupported(NTSTATUS status)
{
    ULONG code = status < 0 ? RtlNtStatusToDosError(status) : ERROR_SUCCESS;
    return code == ERROR_INVALID_FUNCTION || code == ERROR_NOT_SUPPORTED ||
           code == ERROR_INVALID_PARAMETER;
}

int nt_outcome(NTSTATUS status)
{
    if (status >= 0)
        return 0;
    /* Win32 has one code for several of these. */
    switch (status) {
    case REPARSE_POINT_ENCOUNTERED: return UV_ELOOP;
    case FILE_IS_A_DIRECTORY: return UV_EISDIR;
    case DELETE_PENDING:
    case FILE_DELETED: return UV_ENOENT;
    case EA_TOO_LARGE: return UV_ENOSPC;
    default: break;
    }
    ULONG code = RtlNtStatusToDosError(status);
    switch (code) {
    case ERROR_DIRECTORY: return UV_ENOTDIR;
    case ERROR_ACCESS_DENIED: return UV_EACCES;
    case ERROR_TOO_MANY_LINKS: return UV_EMLINK;
    case ERROR_INVALID_FUNCTION:
    case ERROR_EAS_NOT_SUPPORTED: return UV_ENOTSUP;
    default: break;
    }
    int failure = uv_translate_sys_error((int)code);
    return failure == UV_UNKNOWN ? UV_EIO : failure;
}

int nt_open(HANDLE from, const WCHAR *name, struct opening how, HANDLE *file)
{
    USHORT size = (USHORT)(wcslen(name) * sizeof *name);
    UNICODE_STRING text = {size, size, (WCHAR *)name};
    OBJECT_ATTRIBUTES object;
    InitializeObjectAttributes(&object, &text, OBJ_CASE_INSENSITIVE | OBJ_DONT_REPARSE, from, NULL);
    ULONG options = how.options | FILE_SYNCHRONOUS_IO_NONALERT |
                    (how.is_filtered ? 0 : FILE_OPEN_REPARSE_POINT);
    NTSTATUS status = NtCreateFile(file, how.access | FILE_READ_ATTRIBUTES | SYNCHRONIZE, &object,
                                   &(IO_STATUS_BLOCK){0}, NULL, how.attributes, SHARE_ALL,
                                   how.disposition ?: FILE_OPEN, options, NULL, 0);
    if (status < 0)
        *file = NULL;
    return nt_outcome(status);
}

void nt_close(HANDLE file)
{
    if (file)
        CloseHandle(file);
}

NTSTATUS nt_query(HANDLE file, int class, void *facts, size_t size)
{
    return NtQueryInformationFile(file, &(IO_STATUS_BLOCK){0}, facts, (ULONG)size,
                                  (FILE_INFORMATION_CLASS) class);
}

NTSTATUS nt_set(HANDLE file, int class, const void *facts, size_t size)
{
    return NtSetInformationFile(file, &(IO_STATUS_BLOCK){0}, (void *)facts, (ULONG)size,
                                (FILE_INFORMATION_CLASS) class);
}

NTSTATUS nt_query_volume(HANDLE file, int class, void *facts, size_t size)
{
    return NtQueryVolumeInformationFile(file, &(IO_STATUS_BLOCK){0}, facts, (ULONG)size,
                                        (FS_INFORMATION_CLASS) class);
}

NTSTATUS nt_control(HANDLE file, ULONG code, const void *in, size_t in_size, void *out,
                    size_t *out_size)
{
    IO_STATUS_BLOCK io = {0};
    NTSTATUS status = NtFsControlFile(file, NULL, NULL, NULL, &io, code, (void *)in, (ULONG)in_size,
                                      out, out_size ? (ULONG)*out_size : 0);
    if (out_size)
        *out_size = io.Information;
    return status;
}

bool nt_has_access(HANDLE file, ACCESS_MASK access)
{
    PUBLIC_OBJECT_BASIC_INFORMATION facts;
    return NtQueryObject(file, ObjectBasicInformation, &facts, sizeof facts, NULL) >= 0 &&
           (facts.GrantedAccess & access) == access;
}

WCHAR *nt_path_of(HANDLE file)
{
    const ULONG room = sizeof(OBJECT_NAME_INFORMATION) + NT_PATH_SIZE_MAX + sizeof(WCHAR);
    OBJECT_NAME_INFORMATION *found = malloc(room);
    WCHAR *path = NULL;
    if (found && NtQueryObject(file, ObjectNameInformation, found, room, NULL) >= 0 &&
        found->Name.Length)
        path = calloc(found->Name.Length / sizeof *path + 1, sizeof *path);
    if (path)
        wmemcpy(path, found->Name.Buffer, found->Name.Length / sizeof *path);
    free(found);
    return path;
}
