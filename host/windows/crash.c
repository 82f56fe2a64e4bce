#include "host/crash.h"

#include <io.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include <psapi.h>

/* Exception filters belong to the process and take no argument, so this cannot be passed. */
static struct host_crash crash;
static _Atomic(HANDLE) dump;

// NOLINTBEGIN(bugprone-signal-handler): on Windows, abort() calls its handler like any function

static void modules_list(void)
{
    static HMODULE handles[HOST_CRASH_MODULES];
    DWORD size = 0;
    EnumProcessModules(GetCurrentProcess(), handles, sizeof handles, &size);
    for (size_t i = 0; i < size / sizeof *handles && i < HOST_CRASH_MODULES; i++) {
        const char *base = (const char *)handles[i];
        const IMAGE_NT_HEADERS *headers =
            (const void *)(base + ((const IMAGE_DOS_HEADER *)base)->e_lfanew);
        struct host_crash_module *module = &crash.modules[crash.module_count++];
        module->base = (uint64_t)base;
        module->size = headers->OptionalHeader.SizeOfImage;
        module->time_stamp = headers->FileHeader.TimeDateStamp;
        module->checksum = headers->OptionalHeader.CheckSum;
        GetModuleBaseNameA(GetCurrentProcess(), handles[i], module->name, sizeof module->name - 1);
    }
}

/* Moves to the caller's frame. Only the innermost function can be one that has no table. */
static bool frame_leave(CONTEXT *registers, bool is_innermost)
{
    DWORD64 base, frame;
    void *data;
    RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(registers->Rip, &base, NULL);
    if (function) {
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, registers->Rip, function, registers, &data,
                         &frame, NULL);
    } else if (is_innermost) {
        registers->Rip = *(const DWORD64 *)registers->Rsp;
        registers->Rsp += sizeof registers->Rip;
    }
    return (function || is_innermost) && registers->Rip;
}

static bool dump_write(void)
{
    DWORD size;
    return WriteFile(dump, &crash, sizeof crash, &size, &(OVERLAPPED){0});
}

static void crash_record(DWORD cause, uint64_t address, const CONTEXT *innermost)
{
    static _Atomic DWORD writer;
    static CONTEXT registers;
    DWORD first = 0;
    if (!atomic_compare_exchange_strong(&writer, &first, GetCurrentThreadId())) {
        if (first != GetCurrentThreadId())
            Sleep(5000); /* the first to crash ends the process, once it has written */
        return;
    }
    registers = *innermost;
    modules_list();
    host_crash_begin(&crash, cause, address);
    host_crash_add_frame(&crash, registers.Rip);
    /* Written twice, as walking a damaged stack may crash too. */
    if (!dump || !dump_write())
        return;
    while (frame_leave(&registers, crash.frame_count == 1) &&
           host_crash_add_frame(&crash, registers.Rip))
        continue;
    dump_write();
}

/* It ends the process itself, so that Windows' error reports never get a guest's memory. */
static LONG WINAPI on_unhandled(EXCEPTION_POINTERS *exception)
{
    const EXCEPTION_RECORD *record = exception->ExceptionRecord;
    bool has_address = record->ExceptionCode == EXCEPTION_ACCESS_VIOLATION ||
                       record->ExceptionCode == EXCEPTION_IN_PAGE_ERROR;
    crash_record(record->ExceptionCode, has_address ? record->ExceptionInformation[1] : UINT64_MAX,
                 exception->ContextRecord);
    TerminateProcess(GetCurrentProcess(), record->ExceptionCode);
    return EXCEPTION_EXECUTE_HANDLER;
}

static void on_abort(int number)
{
    enum { FATAL_APP_EXIT = 0x40000015 };
    (void)number;
    CONTEXT registers;
    RtlCaptureContext(&registers);
    crash_record(FATAL_APP_EXIT, UINT64_MAX, &registers);
    TerminateProcess(GetCurrentProcess(), FATAL_APP_EXIT);
}

// NOLINTEND(bugprone-signal-handler)

void host_crash_arm(void)
{
    HANDLE input = GetStdHandle(STD_INPUT_HANDLE);
    if (GetFileType(input) != FILE_TYPE_DISK)
        return;
    dump = input;
    SetUnhandledExceptionFilter(on_unhandled);
    signal(SIGABRT, on_abort);
}

void host_crash_disarm(void)
{
    if (atomic_exchange(&dump, NULL))
        _close(0);
}
