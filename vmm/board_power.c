/* Putting a board together, running it and taking it apart. */
#include "vmm/board.h"

#include <stdlib.h>
#include <string.h>

#include "devices/layout.h"
#include "devices/virtio/gpu.h"
#include "vmm/boot/boot.h"

enum { MAX_SWITCHES = 128 };

static uint64_t port_read(void *machine, uint16_t port, unsigned size)
{
    return bus_read(&((struct board *)machine)->ports, port, size);
}

static void port_write(void *machine, uint16_t port, unsigned size, uint64_t value)
{
    bus_write(&((struct board *)machine)->ports, port, size, value);
}

static uint64_t mmio_read(void *machine, uint64_t address, unsigned size)
{
    return bus_read(&((struct board *)machine)->mmio, address, size);
}

static void mmio_write(void *machine, uint64_t address, unsigned size, uint64_t value)
{
    bus_write(&((struct board *)machine)->mmio, address, size, value);
}

static bool map_waiting(void *machine)
{
    struct device *gpu = ((struct board *)machine)->gpu;
    return gpu && virtio_gpu_map_waiting(gpu);
}

static bool is_doorbell(void *machine, uint64_t address, int *file)
{
    return bus_is_doorbell(&((struct board *)machine)->mmio, address, file);
}

static void level_eoi(void *machine, uint8_t vector)
{
    chipset_level_eoi(((struct board *)machine)->chipset, vector);
}

static uint8_t pic_acknowledge(void *machine)
{
    return chipset_pic_acknowledge(((struct board *)machine)->chipset);
}

static void vcpu_stopped(void *context, unsigned cpu, enum engine_stop stop,
                         const struct error *error)
{
    const struct board_setup *setup = ((struct board *)context)->setup;
    bool triple_fault = stop == ENGINE_TRIPLE_FAULT;
    struct error detail;
    error_set(&detail, ERR_INTERNAL, "vCPU %u: %s", cpu,
              triple_fault ? "triple fault" : error->message);
    setup->halted(setup->machine, triple_fault ? MACHINE_TRIPLE_FAULT : MACHINE_FAILED,
                  detail.message);
}

bool board_assemble(struct board *board, struct error *error)
{
    const struct engine_ops *ops = board->setup->engine;
    struct engine_config config = {
        .cpus = board->setup->config->cpus,
        .fallbacks = board->setup->config->fallbacks,
        .has_gpu = board->setup->config->gpu.enabled,
        .model = &board->model,
        .bus = {board, port_read, port_write, mmio_read, mmio_write, level_eoi, pic_acknowledge,
                is_doorbell, map_waiting},
    };
    if (config.fallbacks & ENGINE_NO_DOORBELLS)
        board->model.features[X86_WORD_ENGINE] &= ~(1u << X86_FEATURE_IOEVENTFD % 32);
    board->engine = ops->create(&config, error);
    if (!board->engine)
        return false;
    struct engine_slot low = {.size = board->memory.low_size, .host = board->memory.base};
    struct engine_slot high = {.address = LAYOUT_HIGH_RAM,
                               .size = board->memory.size - low.size,
                               .host = low.host + low.size};
    if (!ops->map(board->engine, &low, error) ||
        (high.size > 0 && !ops->map(board->engine, &high, error)))
        return false;
    board->vcpus = vcpus_create(board->engine, config.cpus, vcpu_stopped, board, error);
    return board->vcpus && timers_start(&board->timers, error);
}

static bool model_choose(struct board *board, struct error *error)
{
    const struct machine_config *config = board->setup->config;
    char text[sizeof config->cpu_features];
    memcpy(text, config->cpu_features, sizeof text);
    struct x86_switch switches[MAX_SWITCHES];
    size_t count = 0;
    for (char *item = text, *next; *item && count < MAX_SWITCHES; item = next) {
        next = item + strcspn(item, ",");
        if (*next)
            *next++ = 0;
        char *value = strchr(item, '=');
        if (!value || (strcmp(value, "=on") != 0 && strcmp(value, "=off") != 0))
            return error_set(error, ERR_INVALID_CONFIG,
                             "CPU feature \"%s\" must be NAME=on or NAME=off", item);
        switches[count++] = (struct x86_switch){item, strcmp(value, "=on") == 0};
        *value = 0;
    }
    return x86_model_init_profile(&board->model, profile_named(config->profile), config->cpus,
                                  board->setup->engine->limit_features, switches, count, error);
}

static void boot_wrote(void *board, uint64_t address, uint64_t size)
{
    board_ram_written(board, address, size);
}

static bool boot_directly(struct board *board, struct error *error)
{
    const struct machine_config *config = board->setup->config;
    struct boot boot = {.ram = board->memory.base,
                        .low_ram = board->memory.low_size,
                        .high_ram = board->memory.size - board->memory.low_size,
                        .kernel = config->kernel,
                        .initrd = config->initrd,
                        .extra_initrd = config->extra_initrd,
                        .append = config->append,
                        .wrote = boot_wrote,
                        .context = board};
    if (config->kernel == MACHINE_NO_FILE)
        return error_set(error, ERR_INVALID_CONFIG, "the machine has no kernel to boot");
    x86_cpu_state_reset(&boot.cpu, &board->model, 0);
    struct smbios_facts facts = board_smbios_facts(board);
    smbios_install(board, &facts);
    bool ready = chipset_prepare_direct_boot(board->chipset, error) && boot_load(&boot, error) &&
                 board->engine->ops->set_cpu(board->engine, 0, &boot.cpu, error);
    /* Linux warns unless the MTRRs agree on all vCPUs. */
    for (unsigned index = 1; ready && index < config->cpus; index++) {
        struct x86_cpu_state other;
        x86_cpu_state_reset(&other, &board->model, index);
        other.registers.msr.mtrr_default = boot.cpu.registers.msr.mtrr_default;
        ready = board->engine->ops->set_cpu(board->engine, index, &other, error);
    }
    return ready;
}

static bool boot_firmware(struct board *board, struct error *error)
{
    const struct machine_firmware *files = &board->setup->config->firmware;
    return firmware_power_on(board->firmware, files->code, files->display_rom, error);
}

static bool power_on(struct board *board, struct error *error)
{
    if (!model_choose(board, error))
        return false;
    if (!memory_open(&board->memory, board->setup->config->memory, NULL, 0, error))
        return false;
    if (!board_assemble(board, error))
        return false;
    /* If the host cannot tell which pages were written, track them from the start. Otherwise the
     * first save would have to bring every untouched page into memory. */
    if (!host_ram_knows_writes && !board_history_start(board, true, error))
        return false;
    if (!board_devices_create(board, error))
        return false;
    return (board->firmware ? boot_firmware : boot_directly)(board, error);
}

struct board *board_power_on(const struct board_setup *setup, struct error *error)
{
    struct board *board = board_allocate(setup, error);
    if (board && power_on(board, error))
        return board;
    board_destroy(board);
    return NULL;
}

void board_hold(struct board *board)
{
    if (!board->running || board->is_held)
        return;
    board->is_held = true;
    vcpus_park(board->vcpus);
    timers_enable(&board->timers, false);
    for (unsigned i = BOARD_MAX_DEVICES; i-- > 0;)
        if (board->devices[i] && board->devices[i]->ops->pause)
            board->devices[i]->ops->pause(board->devices[i]);
}

static void devices_resume(struct board *board)
{
    for (unsigned i = 0; i < BOARD_MAX_DEVICES; i++)
        if (board->devices[i] && board->devices[i]->ops->resume)
            board->devices[i]->ops->resume(board->devices[i]);
}

/* The vCPUs go last, but a device that fails again at once still stops them: the machine acts on
 * its report after this returns. */
static void guest_run(struct board *board)
{
    board->is_held = false;
    timers_enable(&board->timers, true);
    vcpus_run(board->vcpus);
}

void board_release(struct board *board)
{
    if (!board->running)
        return;
    devices_resume(board);
    guest_run(board);
}

bool board_resume(struct board *board, struct error *error)
{
    if (board->running)
        return true;
    if (!board->engine->ops->resume(board->engine, error))
        return false;
    board->running = true;
    timers_run_clock(&board->timers);
    devices_resume(board);
    backends_resume(board->setup->backends);
    guest_run(board);
    return true;
}

void board_pause(struct board *board)
{
    if (!board->running)
        return;
    board_hold(board);
    board->running = false;
    timers_freeze_clock(&board->timers, timers_now(&board->timers));
    board->engine->ops->pause(board->engine);
}

void board_destroy(struct board *board)
{
    if (!board)
        return;
    board_pause(board);
    backends_unplug(board->setup->backends);
    for (unsigned i = BOARD_MAX_DEVICES; i-- > 0;)
        if (board->devices[i])
            board->devices[i]->ops->destroy(board->devices[i]);
    timers_stop(&board->timers);
    vcpus_destroy(board->vcpus);
    if (board->setup->leaves_memory)
        return;
    if (board->engine)
        board->engine->ops->destroy(board->engine);
    window_close(&board->window);
    memory_history_free(&board->history);
    memory_close(&board->memory);
    free(board);
}
