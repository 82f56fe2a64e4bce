/* A minidump is put together here, as MiniDumpWriteDump() would add the threads' registers. Its one
 * thread has a stack of nothing but the return addresses. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <uv.h>

#include <dbghelp.h>

#include "host/crash.h"

enum { THREAD_ID = 1, STACK_AT = 0x10000, STREAMS = 5 };

struct dump_name {
    ULONG32 size;
    WCHAR text[sizeof((struct host_crash_module *)0)->name];
};

struct minidump {
    MINIDUMP_HEADER header;
    MINIDUMP_DIRECTORY streams[STREAMS];
    MINIDUMP_SYSTEM_INFO system;
    struct dump_name service_pack;
    MINIDUMP_EXCEPTION_STREAM exception;
    CONTEXT registers;
    uint64_t stack[HOST_CRASH_FRAMES];
    ULONG32 thread_count;
    MINIDUMP_THREAD thread;
    ULONG32 range_count;
    MINIDUMP_MEMORY_DESCRIPTOR range;
    ULONG32 module_count;
    MINIDUMP_MODULE modules[HOST_CRASH_MODULES];
    struct dump_name names[]; /* one for each module */
};

#define AT(member) ((RVA)offsetof(struct minidump, member))
#define PLACE(member)                                                                              \
    ((MINIDUMP_LOCATION_DESCRIPTOR){sizeof((struct minidump *)0)->member, AT(member)})

_Static_assert(AT(thread) == AT(thread_count) + 4 && AT(range) == AT(range_count) + 4 &&
                   AT(modules) == AT(module_count) + 4,
               "a list's items follow its count");

static MINIDUMP_DIRECTORY list_stream(ULONG32 type, RVA count, size_t items_size)
{
    return (MINIDUMP_DIRECTORY){type, {sizeof(ULONG32) + items_size, count}};
}

static void system_add(struct minidump *dump)
{
    uv_utsname_t system = {0};
    uv_os_uname(&system);
    char *at = system.release;
    dump->system.ProcessorArchitecture = PROCESSOR_ARCHITECTURE_AMD64;
    dump->system.NumberOfProcessors = 1;
    dump->system.PlatformId = VER_PLATFORM_WIN32_NT;
    dump->system.MajorVersion = strtoul(at, &at, 10);
    dump->system.MinorVersion = strtoul(at + (*at == '.'), &at, 10);
    dump->system.BuildNumber = strtoul(at + (*at == '.'), &at, 10);
    dump->system.CSDVersionRva = AT(service_pack);
    dump->streams[0] = (MINIDUMP_DIRECTORY){SystemInfoStream, PLACE(system)};
}

static void exception_add(struct minidump *dump, const struct host_crash *crash)
{
    MINIDUMP_EXCEPTION *record = &dump->exception.ExceptionRecord;
    record->ExceptionCode = crash->cause;
    record->ExceptionAddress = crash->frames[0];
    if (crash->address != UINT64_MAX) {
        record->NumberParameters = 2;
        record->ExceptionInformation[1] = crash->address;
    }
    dump->exception.ThreadId = THREAD_ID;
    dump->exception.ThreadContext = PLACE(registers);
    dump->streams[1] = (MINIDUMP_DIRECTORY){ExceptionStream, PLACE(exception)};
}

static void thread_add(struct minidump *dump, const struct host_crash *crash)
{
    dump->registers.ContextFlags = CONTEXT_CONTROL;
    dump->registers.Rip = crash->frames[0];
    dump->registers.Rsp = STACK_AT;
    for (uint32_t i = 1; i < crash->frame_count; i++)
        dump->stack[i - 1] = crash->frames[i];
    dump->thread_count = dump->range_count = 1;
    dump->range = (MINIDUMP_MEMORY_DESCRIPTOR){STACK_AT, PLACE(stack)};
    dump->thread = (MINIDUMP_THREAD){
        .ThreadId = THREAD_ID, .Stack = dump->range, .ThreadContext = PLACE(registers)};
    dump->streams[2] = list_stream(ThreadListStream, AT(thread_count), sizeof dump->thread);
    dump->streams[3] = list_stream(MemoryListStream, AT(range_count), sizeof dump->range);
}

static void modules_add(struct minidump *dump, const struct host_crash *crash)
{
    dump->module_count = crash->module_count;
    for (uint32_t i = 0; i < crash->module_count; i++) {
        const struct host_crash_module *module = &crash->modules[i];
        size_t length = strnlen(module->name, sizeof module->name - 1);
        for (size_t at = 0; at < length; at++)
            dump->names[i].text[at] = (unsigned char)module->name[at];
        dump->names[i].size = length * sizeof(WCHAR);
        dump->modules[i] = (MINIDUMP_MODULE){.BaseOfImage = module->base,
                                             .SizeOfImage = module->size,
                                             .CheckSum = module->checksum,
                                             .TimeDateStamp = module->time_stamp,
                                             .ModuleNameRva = AT(names) + i * sizeof *dump->names};
    }
    dump->streams[4] = list_stream(ModuleListStream, AT(module_count),
                                   crash->module_count * sizeof *dump->modules);
}

void *host_crash_minidump(const struct host_crash *crash, size_t *size)
{
    *size = sizeof(struct minidump) + crash->module_count * sizeof(struct dump_name);
    struct minidump *dump = calloc(1, *size);
    if (!dump)
        return NULL;
    dump->header.Signature = 0x504d444d; /* "MDMP" */
    dump->header.Version = MINIDUMP_VERSION;
    dump->header.NumberOfStreams = STREAMS;
    dump->header.StreamDirectoryRva = AT(streams);
    dump->header.TimeDateStamp = (ULONG32)time(NULL);
    system_add(dump);
    exception_add(dump, crash);
    thread_add(dump, crash);
    modules_add(dump, crash);
    return dump;
}
