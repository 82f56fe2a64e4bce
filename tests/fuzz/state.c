/* A whole machine's saved state, damaged behind its checksums, restored and then run for a moment.
 * An input is a list of changes to one good state; the devices' fuzzer goes deeper into theirs. */
#include <sys/mman.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "tests/fuzz/support/input.h"
#include "tests/tools/save_machine.h"
#include "vmm/machine_private.h"
#include "vmm/saved.h"
#include "vmm/state_file.h"

enum { FILE_HEADER_SIZE = 40 };

static uv_loop_t loop;
static struct machine_config config;
static uint8_t *records;
static size_t records_size;

static void on_output(void *context, const uint8_t *bytes, size_t size)
{
    (void)context, (void)bytes, (void)size;
}

static void on_news(void *context)
{
    (void)context;
}

static struct machine *machine_try(unsigned run_us, struct error *error)
{
    static const struct machine_observer observer = {{NULL, on_output, on_news}, on_news};
    struct machine *machine = machine_create(&loop, &config, &observer, error);

    if (machine)
        machine_conclude_check(machine);
    if (machine && machine_resume(machine, error))
        usleep(run_us);
    return machine;
}

static void machine_end(struct machine *machine)
{
    if (machine)
        machine_destroy(machine);
    uv_run(&loop, UV_RUN_NOWAIT);
}

/* BERTH_FUZZ_GUEST names a bare-metal guest that keeps running. */
static void good_state_make(void)
{
    uv_file state = memfd_create("state", 0), memory = memfd_create("memory", 0);
    struct error error;

    uv_loop_init(&loop);
    machine_config_init(&config);
    strcpy(config.engine, "soft");
    config.cpus = 2;
    config.memory = 16 << 20;
    config.stop_on_reboot = true;
    config.kernel = open(getenv("BERTH_FUZZ_GUEST") ?: "out/guests/echo.elf", O_RDONLY);
    struct machine *machine = machine_try(200000, &error);
    require(machine && save_machine(machine, state, memory, &error), error.message);
    machine_end(machine);
    records_size = (size_t)lseek(state, 0, SEEK_END) - FILE_HEADER_SIZE;
    records = malloc(records_size);
    require(descriptor_read(state, records, records_size, FILE_HEADER_SIZE, "it", &error),
            error.message);
    config.saved = (struct machine_saved){.state = state, .layer_count = 1, .layers = {memory}};
    machine = machine_try(0, &error);
    require(machine, error.message);
    machine_end(machine);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct saved_description description;
    struct error error;

    if (!records)
        good_state_make();
    size_t damaged_size = records_size;
    uint8_t *damaged = state_damage(memcpy(malloc(records_size), records, records_size),
                                    &damaged_size, (struct input){bytes, size});
    require(ftruncate(config.saved.state, 0) == 0 &&
                state_file_save(config.saved.state, damaged, damaged_size, NULL, &error),
            "cannot write the state");
    free(damaged);
    saved_describe(config.saved.state, &description, &error);
    machine_end(machine_try(200, &error));
    return 0;
}
