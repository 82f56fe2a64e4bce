#include "tests/windows/whp_double/tests/rig.h"

#include <jansson.h>
#include <stdio.h>

#include "host/pages.h"

struct rig rig;

static uint64_t port_read(void *machine, uint16_t port, unsigned size)
{
    (void)machine, (void)port, (void)size;
    return 0x5a;
}

static void port_write(void *machine, uint16_t port, unsigned size, uint64_t value)
{
    (void)machine, (void)port, (void)size, (void)value;
    whp_engine.kick(rig.engine, 0);
}

static void mmio_write(void *machine, uint64_t address, unsigned size, uint64_t value)
{
    (void)machine, (void)address, (void)size;
    rig.device_writes++;
    rig.last_written = value;
}

void rig_start(const char *quirks, unsigned fallbacks)
{
    rig_stop(NULL);
    SetEnvironmentVariableA("BERTH_WHP_DOUBLE", quirks);
    rig = (struct rig){.ram = host_pages_allocate(RAM), .window = host_pages_allocate(PAGE)};
    struct engine_config config = {.cpus = 1,
                                   .fallbacks = fallbacks,
                                   .model = &rig.model,
                                   .bus = {NULL, port_read, port_write, .mmio_write = mmio_write}};
    assert_true(x86_model_init_profile(&rig.model, PROFILE_LINUX, 1, whp_engine.limit_features,
                                       NULL, 0, &rig.error));
    x86_cpu_state_reset(&rig.cpu, &rig.model, 0);
    rig.cpu.registers.segment[X86_CS].selector = rig.cpu.registers.segment[X86_CS].base = 0;
    rig.engine = whp_engine.create(&config, &rig.error);
    struct engine_slot slot = {.size = RAM, .host = rig.ram};
    assert_true(!rig.engine || whp_engine.map(rig.engine, &slot, &rig.error));
}

int rig_stop(void **state)
{
    (void)state;
    if (rig.engine)
        whp_engine.destroy(rig.engine);
    if (rig.ram) {
        host_pages_free(rig.ram, RAM);
        host_pages_free(rig.window, PAGE);
    }
    rig = (struct rig){0};
    return 0;
}

enum engine_stop rig_run(const char *code, size_t size)
{
    struct error error;
    memcpy(rig.ram + CODE, code, size);
    rig.cpu.registers.rip = CODE;
    assert_true(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &error));
    assert_true(whp_engine.resume(rig.engine, &error));
    enum engine_stop stop = whp_engine.run(rig.engine, 0, &rig.error);
    whp_engine.pause(rig.engine);
    assert_true(whp_engine.get_cpu(rig.engine, 0, &rig.cpu, &error));
    return stop;
}

static void counter_keep(void *counters, const char *name, uint64_t count)
{
    json_object_set_new(counters, name, json_integer((json_int_t)count));
}

static uint64_t count_take(json_t *counters, const char *name)
{
    const json_t *found = json_object_get(counters, name);
    assert_non_null(found);
    uint64_t count = json_integer_value(found);
    json_decref(counters);
    return count;
}

uint64_t rig_counter(const char *name)
{
    json_t *counters = json_object();
    whp_engine.counters(rig.engine, counter_keep, counters);
    return count_take(counters, name);
}

uint64_t rig_reported(const char *name)
{
    char folder[MAX_PATH], path[MAX_PATH];
    assert_true(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "whp", 0, path));
    SetEnvironmentVariableA("BERTH_WHP_DOUBLE_REPORT", path);
    rig_stop(NULL);
    SetEnvironmentVariableA("BERTH_WHP_DOUBLE_REPORT", NULL);
    json_t *report = json_load_file(path, 0, NULL);
    DeleteFileA(path);
    return count_take(report, name);
}
