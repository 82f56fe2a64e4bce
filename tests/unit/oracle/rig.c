#include "tests/unit/oracle/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "vmm/soft/soft.h"

enum { GUARD_SIZE = 1 << 20, PATIENCE_MS = 30000 };

uint8_t *rig_allocate_guarded(size_t size)
{
    uint8_t *all = mmap(NULL, size + 2 * GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(all, MAP_FAILED);
    assert_int_equal(mprotect(all + GUARD_SIZE, size, PROT_READ | PROT_WRITE), 0);
    return all + GUARD_SIZE;
}

void rig_free_guarded(uint8_t *memory, size_t size)
{
    munmap(memory - GUARD_SIZE, size + 2 * GUARD_SIZE);
}

/* As any library may, so that an engine which left the guest's registers there is found out. */
static void clobber_vector_registers(void)
{
    __asm__ volatile("vzeroall; fninit"
                     :
                     :
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

static uint64_t port_read(void *rig, uint16_t port, unsigned size)
{
    (void)rig, (void)port;
    clobber_vector_registers();
    return x86_truncate(UINT64_MAX, size);
}

static void port_write(void *machine, uint16_t port, unsigned size, uint64_t value)
{
    struct rig *rig = machine;
    (void)size, (void)value;
    clobber_vector_registers();
    if (port >= RIG_STOP_PORT && port < RIG_STOP_PORT + RIG_CPUS) {
        rig->stops++;
        soft_engine.kick(rig->engine, port - RIG_STOP_PORT);
    }
}

static uint8_t *behind_bus(struct rig *rig, uint64_t address, unsigned size)
{
    clobber_vector_registers();
    assert_true(size == 1 || size == 2 || size == 4 || size == 8);
    if (rig->kick_countdown && --rig->kick_countdown == 0)
        soft_engine.kick(rig->engine, 0);
    if (address - RIG_ROM <= X86_PAGE_SIZE - size)
        return rig->rom + (address - RIG_ROM);
    if (address - RIG_DEVICE <= X86_PAGE_SIZE - size)
        return rig->device + (address - RIG_DEVICE);
    return NULL;
}

static uint64_t mmio_read(void *machine, uint64_t address, unsigned size)
{
    struct rig *rig = machine;
    const uint8_t *bytes = behind_bus(rig, address, size);
    uint64_t value = x86_truncate(UINT64_MAX, size);
    if (bytes)
        memcpy(&value, bytes, size);
    rig->device_reads += size;
    return value;
}

static void mmio_write(void *machine, uint64_t address, unsigned size, uint64_t value)
{
    struct rig *rig = machine;
    uint8_t *bytes = behind_bus(rig, address, size);
    if (bytes)
        memcpy(bytes, &value, size);
    rig->device_writes += size;
}

static void level_eoi(void *rig, uint8_t vector)
{
    (void)rig, (void)vector;
}

static uint8_t pic_acknowledge(void *rig)
{
    (void)rig;
    return 0;
}

static void watch(void *machine)
{
    struct rig *rig = machine;
    unsigned seen[RIG_CPUS] = {0}, waited[RIG_CPUS] = {0};
    while (!rig->closing) {
        unsigned interval = rig->impatient ? 1 : 20;
        uv_sleep(interval);
        for (unsigned i = 0; i < RIG_CPUS; i++) {
            unsigned run = rig->runs[i];
            waited[i] = run & 1 && run == seen[i] ? waited[i] + interval : 0;
            seen[i] = run;
            if (waited[i] == 1)
                soft_engine.kick(rig->engine, i);
            if (waited[i] > rig->patience_ms) {
                fprintf(stderr, "run %u of vCPU %u does not end\n", run / 2, i);
                abort();
            }
        }
    }
}

struct rig *rig_create(size_t ram_size)
{
    struct error error;
    if (!soft_engine.probe(&error)) {
        print_message("skipped: %s\n", error.message);
        skip();
    }
    struct rig *rig = calloc(1, sizeof *rig);
    assert_true(x86_model_init(&rig->model, RIG_CPUS, NULL, 0, &error));
    struct engine_config config = {.cpus = RIG_CPUS,
                                   .model = &rig->model,
                                   .bus = {rig, port_read, port_write, mmio_read, mmio_write,
                                           level_eoi, .pic_acknowledge = pic_acknowledge}};
    rig->engine = soft_engine.create(&config, &error);
    assert_non_null(rig->engine);
    rig->ram = rig_allocate_guarded(rig->ram_size = ram_size);
    rig->rom = rig_allocate_guarded(X86_PAGE_SIZE);
    struct engine_slot slots[] = {
        {.size = ram_size, .host = rig->ram},
        {.address = RIG_ROM, .size = X86_PAGE_SIZE, .host = rig->rom, .read_only = true}};
    for (size_t i = 0; i < COUNT(slots); i++)
        assert_true(soft_engine.map(rig->engine, &slots[i], &error));
    rig_build_tables(rig);
    rig->patience_ms = PATIENCE_MS;
    assert_int_equal(uv_thread_create(&rig->watchdog, watch, rig), 0);
    return rig;
}

void rig_destroy(struct rig *rig)
{
    rig->closing = true;
    uv_thread_join(&rig->watchdog);
    soft_engine.destroy(rig->engine);
    rig_free_guarded(rig->ram, rig->ram_size);
    rig_free_guarded(rig->rom, X86_PAGE_SIZE);
    free(rig);
}

void rig_write(struct rig *rig, uint64_t physical, const void *bytes, size_t size)
{
    memcpy(rig->ram + physical, bytes, size);
    soft_engine.memory_written(rig->engine, physical, size);
}

/* The clock never starts, so the engine always counts as paused. */
void rig_set(struct rig *rig, unsigned index, const struct x86_cpu_state *state)
{
    struct error error;
    assert_true(soft_engine.set_cpu(rig->engine, index, state, &error));
}

void rig_get(struct rig *rig, unsigned index, struct x86_cpu_state *state)
{
    struct error error;
    assert_true(soft_engine.get_cpu(rig->engine, index, state, &error));
}

void rig_start(struct rig *rig, unsigned index, const struct snapshot *cpu)
{
    struct x86_cpu_state state;
    rig_state(rig, index, cpu, &state);
    rig_set(rig, index, &state);
}

enum engine_stop rig_enter(struct rig *rig, unsigned index)
{
    struct error error;
    static const unsigned heats[RIG_PACES] = {SOFT_HOT_AT_ONCE, 128, 1, SOFT_HOT_AT_ONCE, 64};
    if (index == 0)
        soft_of(rig->engine)->cache.heat_per_run = heats[rig->runs[0] / 2 % RIG_PACES];
    rig->runs[index]++;
    enum engine_stop stop = soft_engine.run(rig->engine, index, &error);
    rig->runs[index]++;
    return stop;
}

struct wanted_counter {
    const char *name;
    uint64_t count;
};

static void visit_counter(void *context, const char *name, uint64_t count)
{
    struct wanted_counter *wanted = context;
    if (strcmp(name, wanted->name) == 0)
        wanted->count = count;
}

uint64_t rig_counter(struct rig *rig, const char *name)
{
    struct wanted_counter wanted = {name, UINT64_MAX};
    soft_engine.counters(rig->engine, visit_counter, &wanted);
    assert_int_not_equal(wanted.count, UINT64_MAX);
    return wanted.count;
}
