/* What no guest reaches of the whp engine, on a vCPU in real mode. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <uv.h>

#include <cmocka.h>

#include "host/pages.h"
#include "vmm/engine.h"
#include "vmm/x86/arch.h"
#include "vmm/x86/model.h"

enum { PAGE = 4096, RAM = 8 * PAGE, CODE = PAGE, DEVICE = 0xc000, WINDOWS = 3000 };

#define STOP "\xe6\xf4"
#define RUN(code) run(code STOP, sizeof(code STOP) - 1)

static struct rig {
    struct x86_model model;
    struct engine *engine;
    struct x86_cpu_state cpu;
    struct error error;
    uint8_t *ram, *window;
    unsigned device_writes;
    uint64_t last_written;
} rig;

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

static int set_up(void **state)
{
    (void)state;
    rig = (struct rig){.ram = host_pages_allocate(RAM), .window = host_pages_allocate(PAGE)};
    struct engine_config config = {.cpus = 1,
                                   .model = &rig.model,
                                   .bus = {NULL, port_read, port_write, .mmio_write = mmio_write}};
    if (!x86_model_init_profile(&rig.model, PROFILE_LINUX, 1, whp_engine.limit_features, NULL, 0,
                                &rig.error))
        return 1;
    x86_cpu_state_reset(&rig.cpu, &rig.model, 0);
    rig.cpu.registers.segment[X86_CS].selector = rig.cpu.registers.segment[X86_CS].base = 0;
    rig.engine = whp_engine.create(&config, &rig.error);
    return !rig.engine ||
           !whp_engine.map(rig.engine, &(struct engine_slot){.size = RAM, .host = rig.ram},
                           &rig.error);
}

static int tear_down(void **state)
{
    (void)state;
    whp_engine.destroy(rig.engine);
    host_pages_free(rig.ram, RAM);
    host_pages_free(rig.window, PAGE);
    return !SetEnvironmentVariableA("BERTH_WHP_DOUBLE", "");
}

static void run(const char *code, size_t size)
{
    memcpy(rig.ram + CODE, code, size);
    rig.cpu.registers.rip = CODE;
    assert_true(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &rig.error));
    assert_true(whp_engine.resume(rig.engine, &rig.error));
    assert_int_equal(whp_engine.run(rig.engine, 0, &rig.error), ENGINE_KICKED);
    whp_engine.pause(rig.engine);
    assert_true(whp_engine.get_cpu(rig.engine, 0, &rig.cpu, &rig.error));
}

static void a_window_takes_writes_until_it_is_unmapped(void **state)
{
    (void)state;
    for (uint64_t i = WINDOWS; i--;) {
        struct engine_slot slot = {DEVICE + i * PAGE, PAGE, rig.window, .window = true};
        assert_true(whp_engine.map(rig.engine, &slot, &rig.error));
    }
    rig.cpu.registers.gpr[X86_RDI] = DEVICE;
    RUN("\x6c\xc6\x05\x07"); /* insb, which the engine runs; mov byte [di], 7 */
    assert_memory_equal(rig.window, "\x5a\x07", 2);
    assert_int_equal(rig.device_writes, 0);
    whp_engine.unmap(rig.engine, DEVICE);
    RUN("\xc6\x05\x08");
    assert_int_equal(rig.window[1], 7);
    assert_int_equal(rig.last_written, 8);
}

static void writes_of_the_guest_and_of_the_engine_are_tracked(void **state)
{
    uint64_t pages;
    (void)state;
    assert_true(whp_engine.track_writes(rig.engine, 0, true, &rig.error));
    rig.cpu.registers.gpr[X86_RDI] = (uint64_t)5 * PAGE;
    RUN("\xa2\x00\x30\x6c"); /* mov [0x3000], al; insb */
    assert_true(whp_engine.collect_writes(rig.engine, 0, &pages, &rig.error));
    assert_int_equal(pages, 1 << 3 | 1 << 5);
    assert_true(whp_engine.collect_writes(rig.engine, 0, &pages, &rig.error));
    assert_int_equal(pages, 0);
}

static void an_interrupt_is_delivered_onto_a_stack_in_a_device(void **state)
{
    enum { VECTOR = 0x40 };
    struct x86_cpu_state read_back;
    (void)state;
    memcpy(rig.ram + (size_t)4 * VECTOR, &(uint32_t){CODE + 1}, 4);
    rig.cpu.registers.rflags |= X86_IF;
    rig.cpu.registers.gpr[X86_RSP] = DEVICE + 6;
    rig.cpu.event = (struct x86_pending_event){.valid = true, .vector = VECTOR};
    assert_true(whp_engine.set_cpu(rig.engine, 0, &rig.cpu, &rig.error));
    assert_true(whp_engine.get_cpu(rig.engine, 0, &read_back, &rig.error));
    assert_true(read_back.event.valid && read_back.event.vector == VECTOR);
    RUN("\x90");
    assert_false(rig.cpu.event.valid);
    assert_int_equal(rig.device_writes, 3);
    assert_int_equal(rig.last_written, CODE);
}

static void the_tsc_takes_another_frequency_or_says_that_it_cannot(void **state)
{
    struct x86_clock clock, later;
    (void)state;
    whp_engine.get_clock(rig.engine, &clock);
    clock = (struct x86_clock){.tsc = 1ull << 50, .tsc_khz = clock.tsc_khz / 16};
    assert_true(whp_engine.set_clock(rig.engine, &clock, &rig.error));
    uint64_t start = __builtin_ia32_rdtsc();
    RUN("\x0f\x31");
    uint64_t host_ticks = __builtin_ia32_rdtsc() - start;
    const uint64_t *gpr = rig.cpu.registers.gpr;
    uint64_t seen = gpr[X86_RDX] << 32 | gpr[X86_RAX];
    whp_engine.get_clock(rig.engine, &later);
    assert_in_range(seen, clock.tsc, later.tsc);
    assert_in_range(later.tsc - clock.tsc, 1, host_ticks / 16);
    assert_int_equal(later.tsc_khz, clock.tsc_khz);

    SetEnvironmentVariableA("BERTH_WHP_DOUBLE", "no-tsc-scaling");
    clock.tsc_khz *= 2;
    assert_false(whp_engine.set_clock(rig.engine, &clock, &rig.error));
    assert_non_null(strstr(rig.error.message, "cannot scale"));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_window_takes_writes_until_it_is_unmapped),
        TEST(writes_of_the_guest_and_of_the_engine_are_tracked),
        TEST(an_interrupt_is_delivered_onto_a_stack_in_a_device),
        TEST(the_tsc_takes_another_frequency_or_says_that_it_cannot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
