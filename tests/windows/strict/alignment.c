/* Unbuffered transfers must be aligned to the sector, which here is as large as any drive's. */
#include "tests/windows/strict/strict.h"

#include <winternl.h>

enum { SECTOR = 4096 };

static bool is_unbuffered(HANDLE file)
{
    ULONG mode = 0;
    NtQueryInformationFile(file, &(IO_STATUS_BLOCK){0}, &mode, sizeof mode, FileModeInformation);
    return mode & FILE_NO_INTERMEDIATE_BUFFERING;
}

static bool transfer_check(HANDLE file, const void *data, DWORD size, const OVERLAPPED *call)
{
    if ((call && ((uintptr_t)data | size | call->Offset) % SECTOR == 0) || !is_unbuffered(file))
        return true;
    DWORD offset = call ? call->Offset : SetFilePointer(file, 0, &(LONG){0}, FILE_CURRENT);
    return ((uintptr_t)data | size | offset) % SECTOR == 0 ||
           refuse(ERROR_INVALID_PARAMETER, "misaligned", linux_path_of_handle(file).text);
}

static BOOL WINAPI strict_ReadFile(HANDLE file, void *data, DWORD size, DWORD *moved,
                                   OVERLAPPED *call)
{
    return transfer_check(file, data, size, call) && ReadFile(file, data, size, moved, call);
}

static BOOL WINAPI strict_WriteFile(HANDLE file, const void *data, DWORD size, DWORD *moved,
                                    OVERLAPPED *call)
{
    return transfer_check(file, data, size, call) && WriteFile(file, data, size, moved, call);
}

static BOOL WINAPI strict_ReadFileEx(HANDLE file, void *data, DWORD size, OVERLAPPED *call,
                                     LPOVERLAPPED_COMPLETION_ROUTINE done)
{
    return transfer_check(file, data, size, call) && ReadFileEx(file, data, size, call, done);
}

static BOOL WINAPI strict_WriteFileEx(HANDLE file, const void *data, DWORD size, OVERLAPPED *call,
                                      LPOVERLAPPED_COMPLETION_ROUTINE done)
{
    return transfer_check(file, data, size, call) && WriteFileEx(file, data, size, call, done);
}

void alignment_install(void)
{
    IMPORT_REPLACE(ReadFile);
    IMPORT_REPLACE(WriteFile);
    IMPORT_REPLACE(ReadFileEx);
    IMPORT_REPLACE(WriteFileEx);
}
