#include "host/process.h"

#include <malloc.h>

#include "host/terminal.h"

void host_process_prepare(void)
{
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
    SetDllDirectoryW(L""); /* no library from the working folder */
    host_streams_prepare();
}

void host_process_seal_files(void)
{
    uv_disable_stdio_inheritance();
}

bool host_process_may_leave_mappings(void)
{
    return false;
}

void host_process_prepare_trims(void)
{
}

void host_process_trim_heap(void)
{
    _heapmin();
}
