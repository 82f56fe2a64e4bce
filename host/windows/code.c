#include "host/code.h"

#include <string.h>
#include <windows.h>

bool host_code_create(struct host_code *code, size_t size, struct error *error)
{
    *code = (struct host_code){.size = size};
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_EXECUTE_READWRITE,
                                        size >> 32, (DWORD)size, NULL);
    if (section) {
        code->writable = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, size);
        code->executable = MapViewOfFile(section, FILE_MAP_READ | FILE_MAP_EXECUTE, 0, 0, size);
    }
    DWORD cause = GetLastError();
    if (section)
        CloseHandle(section);
    if (code->writable && code->executable)
        return true;
    host_code_destroy(code);
    return error_set(error, ERR_HOST_REFUSED,
                     "cannot map %zu bytes for generated code: Windows error %lu", size, cause);
}

void host_code_destroy(struct host_code *code)
{
    if (code->writable)
        UnmapViewOfFile(code->writable);
    if (code->executable)
        UnmapViewOfFile(code->executable);
    *code = (struct host_code){0};
}

/* See host_pages_populate(). */
void host_code_populate(struct host_code *code, size_t offset, size_t size)
{
    (void)code, (void)offset, (void)size;
}

/* See host_pages_prefer_huge(). */
void host_code_prefer_huge(struct host_code *code, size_t offset)
{
    (void)code, (void)offset;
}

/* Exception handlers belong to the process and take no argument, so this cannot be passed. */
static _Thread_local host_fault_handler *thread_handler;
static _Thread_local void *thread_context;

/* Windows gives #MF and #XM the same codes. Only an x87 instruction or FWAIT raises #MF. */
static unsigned floating_point_vector(const uint8_t *instruction)
{
    while (*instruction && (strchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf2\xf3", *instruction) ||
                            (*instruction & 0xf0) == 0x40))
        instruction++;
    return *instruction == 0x9b || (*instruction & 0xf8) == 0xd8 ? 16 : 19;
}

static bool find_vector(const EXCEPTION_RECORD *record, unsigned *vector)
{
    switch (record->ExceptionCode) {
    case STATUS_INTEGER_DIVIDE_BY_ZERO:
    case STATUS_INTEGER_OVERFLOW: *vector = 0; return true;
    case STATUS_ILLEGAL_INSTRUCTION: *vector = 6; return true;
    case STATUS_PRIVILEGED_INSTRUCTION: *vector = 13; return true;
    case STATUS_ACCESS_VIOLATION: /* a #GP is reported as an access to the last address */
        *vector = record->ExceptionInformation[1] == UINT64_MAX ? 13 : 14;
        return true;
    case STATUS_FLOAT_DENORMAL_OPERAND ... STATUS_FLOAT_UNDERFLOW:
    case STATUS_FLOAT_MULTIPLE_FAULTS:
    case STATUS_FLOAT_MULTIPLE_TRAPS:
        *vector = floating_point_vector(record->ExceptionAddress);
        return true;
    default: return false;
    }
}

static LONG CALLBACK on_exception(EXCEPTION_POINTERS *exception)
{
    CONTEXT *registers = exception->ContextRecord;
    struct host_fault fault = {
        .rip = registers->Rip,
        .rflags = registers->EFlags,
    };
    if (!thread_handler || !find_vector(exception->ExceptionRecord, &fault.vector) ||
        !thread_handler(thread_context, &fault))
        return EXCEPTION_CONTINUE_SEARCH;
    registers->Rip = fault.rip;
    return EXCEPTION_CONTINUE_EXECUTION;
}

void host_fault_catch(host_fault_handler *handler, void *context)
{
    static _Thread_local void *registration;
    thread_handler = handler;
    thread_context = context;
    if (registration)
        RemoveVectoredExceptionHandler(registration);
    registration = handler ? AddVectoredExceptionHandler(TRUE, on_exception) : NULL;
}
