/* Every device that a board can have. */
#include "vmm/board.h"

#include <string.h>

#include "devices/disk_controller.h"
#include "devices/input/i8042.h"
#include "devices/smc.h"
#include "devices/state_codec.h"
#include "devices/vga.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/gpu.h"
#include "devices/virtio/rng.h"

struct row {
    const char *name;
    uint32_t tag; /* in saved states: never reuse one */
    unsigned slot;
    /* NULL for a virtio device that every Linux machine gets. A state from before it was added
     * stays without. */
    bool (*wanted)(const struct board_setup *setup, const struct row *row);
    struct device *(*create)(struct board *board, const struct row *row, struct error *error);
    __typeof__(nvme_create) *create_controller;
};

enum { NIC_SLOT = 5 };

/* A network card that is to have another slot swaps with the device there. */
static unsigned slot_for(const struct board *board, unsigned usual)
{
    unsigned nic = board->setup->config->nic_slot ?: NIC_SLOT;
    return usual == NIC_SLOT ? nic : usual == nic ? NIC_SLOT : usual;
}

static void pic_output(void *machine, bool level)
{
    struct engine *engine = machine;
    engine->ops->set_pic_output(engine, level);
}

static void ioapic_routes(void *machine, const struct chipset_msi *routes, unsigned count)
{
    struct engine *engine = machine;
    struct engine_msi messages[CHIPSET_IRQ_LINES];
    for (unsigned i = 0; i < count; i++)
        messages[i] = (struct engine_msi){routes[i].address, routes[i].data};
    engine->ops->set_ioapic_routes(engine, messages, count);
}

static struct device *add_chipset(struct board *board, const struct row *row, struct error *error)
{
    (void)row;
    const struct machine_config *machine = board->setup->config;
    struct chipset_config config = {
        .platform = {profile_named(machine->profile), machine->keyboard, *machine->smc_key != 0,
                     machine->firmware.has_vga},
        .cpus = machine->cpus,
        .ram_size = board->memory.size,
        .wires = {board->engine, pic_output, ioapic_routes},
        .for_firmware = machine->firmware.enabled,
        .has_local_time = machine_has_local_time(machine),
    };
    board->chipset = chipset_create(board, &config, error);
    return board->chipset ? chipset_device(board->chipset) : NULL;
}

static struct device *add_serial(struct board *board, const struct row *row, struct error *error)
{
    (void)row;
    board->serial = serial_create(board, &board->setup->serial, error);
    return board->serial ? serial_device(board->serial) : NULL;
}

static struct device *add_rng(struct board *board, const struct row *row, struct error *error)
{
    return virtio_rng_create(board, chipset_pci_bus(board->chipset), slot_for(board, row->slot),
                             error);
}

static struct device *add_card(struct board *board, const struct row *row, struct error *error)
{
    return backends_add_card(board->setup->backends, board, chipset_pci_bus(board->chipset),
                             slot_for(board, row->slot), board->setup->config, error);
}

static struct device *add_vsock(struct board *board, const struct row *row, struct error *error)
{
    return backends_add_vsock(board->setup->backends, board, chipset_pci_bus(board->chipset),
                              slot_for(board, row->slot), error);
}

static struct device *add_fs(struct board *board, const struct row *row, struct error *error)
{
    return backends_add_fs(board->setup->backends, board, chipset_pci_bus(board->chipset),
                           slot_for(board, row->slot), board->setup->config->cpus, error);
}

static bool has_network(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return setup->backends->network.nat;
}

static struct device *add_balloon(struct board *board, const struct row *row, struct error *error)
{
    return virtio_balloon_create(board, chipset_pci_bus(board->chipset), slot_for(board, row->slot),
                                 error);
}

static bool has_gpu(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return setup->config->gpu.enabled;
}

static struct device *add_gpu(struct board *board, const struct row *row, struct error *error)
{
    const struct machine_gpu *gpu = &board->setup->config->gpu;
    struct gpu_renderer_setup setup = {
        .choice = gpu->choice,
        .memory_limit = gpu->memory,
        .window_limits = engine_window_limits(board->setup->engine),
        .borrowed = *gpu->share_key ? &gpu->borrowed : NULL,
    };
    board->gpu = virtio_gpu_create(board, chipset_pci_bus(board->chipset),
                                   slot_for(board, row->slot), setup, error);
    return board->gpu;
}

static bool has_vga(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return setup->config->firmware.has_vga;
}

static struct device *add_vga(struct board *board, const struct row *row, struct error *error)
{
    return board->vga = vga_create(board, chipset_pci_bus(board->chipset),
                                   slot_for(board, row->slot), error);
}

static bool has_keyboard(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return setup->config->keyboard;
}

static struct device *add_keyboard(struct board *board, const struct row *row, struct error *error)
{
    (void)row;
    return board->keyboard = i8042_create(board, error);
}

static bool has_smc(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return *setup->config->smc_key;
}

static struct device *add_smc(struct board *board, const struct row *row, struct error *error)
{
    (void)row;
    return smc_create(board, board->setup->config->smc_key, error);
}

static bool required(const struct board_setup *setup, const struct row *row)
{
    (void)setup;
    (void)row;
    return true;
}

static bool has_disks(const struct board_setup *setup, const struct row *row)
{
    for (unsigned i = 0; i < setup->config->disk_count; i++)
        if (strcmp(setup->config->disks[i].controller, row->name) == 0)
            return true;
    return false;
}

static struct device *add_controller(struct board *board, const struct row *row,
                                     struct error *error)
{
    const struct machine_config *machine = board->setup->config;
    struct block *disks[MACHINE_MAX_DISKS];
    struct disk_controller_config config = {
        .board = board,
        .bus = chipset_pci_bus(board->chipset),
        .slot = slot_for(board, row->slot),
        .disks = disks,
        .cpu_count = machine->cpus,
    };
    for (unsigned i = 0; i < machine->disk_count; i++)
        if (strcmp(machine->disks[i].controller, row->name) == 0)
            disks[config.disk_count++] = board->setup->disks[i];
    return row->create_controller(&config, error);
}

static bool has_firmware(const struct board_setup *setup, const struct row *row)
{
    (void)row;
    return setup->config->firmware.enabled;
}

struct smbios_facts board_smbios_facts(const struct board *board)
{
    const struct machine_config *config = board->setup->config;
    return (struct smbios_facts){config->cpus, config->memory, config->uuid, &config->smbios,
                                 profile_named(config->profile) != PROFILE_LINUX};
}

static unsigned slot_of(const char *name);

static struct device *add_firmware(struct board *board, const struct row *row, struct error *error)
{
    (void)row;
    const struct machine_config *machine = board->setup->config;
    struct firmware_config config = {
        .chipset = board->chipset,
        .facts = board_smbios_facts(board),
        .variables = machine->firmware.variables,
        .disk_count = machine->disk_count,
        .has_vga = board->vga,
        .needs_whole_window = machine->gpu.enabled,
    };
    for (unsigned i = 0; i < machine->disk_count; i++) {
        const char *controller = machine->disks[i].controller;
        config.disks[i] =
            (struct firmware_boot_disk){controller, slot_for(board, slot_of(controller)), 0};
        for (unsigned earlier = 0; earlier < i; earlier++)
            config.disks[i].unit += strcmp(machine->disks[earlier].controller, controller) == 0;
    }
    board->firmware = firmware_create(board, &config, error);
    return board->firmware ? firmware_device(board->firmware) : NULL;
}

/* Devices are made, loaded and resumed in this order, and paused and destroyed in reverse. */
static const struct row rows[] = {
    {"chipset", 1, 0, required, add_chipset, NULL},
    {"serial", 2, 0, required, add_serial, NULL},
    {"rng", 3, 1, NULL, add_rng, NULL},
    {"nvme", 4, 2, has_disks, add_controller, nvme_create},
    {"scsi", 5, 3, has_disks, add_controller, virtio_scsi_create},
    {"sata", 6, 4, has_disks, add_controller, ahci_create},
    {"vga", 22, 10, has_vga, add_vga, NULL},
    {"firmware", 16, 0, has_firmware, add_firmware, NULL},
    {"network", 7, NIC_SLOT, has_network, add_card, NULL},
    {"vsock", 8, 6, NULL, add_vsock, NULL},
    {"fs", 9, 7, NULL, add_fs, NULL},
    {"keyboard", 20, 0, has_keyboard, add_keyboard, NULL},
    {"smc", 21, 0, has_smc, add_smc, NULL},
    {"balloon", 10, 8, NULL, add_balloon, NULL},
    {"gpu", 11, 9, has_gpu, add_gpu, NULL},
};

enum { ROW_COUNT = sizeof rows / sizeof *rows };
_Static_assert((int)ROW_COUNT <= (int)BOARD_MAX_DEVICES, "board.devices holds every row");

static unsigned slot_of(const char *name)
{
    for (unsigned i = 0; i < ROW_COUNT; i++)
        if (strcmp(rows[i].name, name) == 0)
            return rows[i].slot;
    return 0;
}

bool board_devices_create(struct board *board, struct error *error)
{
    const struct machine_config *config = board->setup->config;
    bool has_virtio = profile_named(config->profile) == PROFILE_LINUX;
    for (unsigned i = 0; i < ROW_COUNT; i++) {
        if (rows[i].wanted ? !rows[i].wanted(board->setup, &rows[i]) : !has_virtio)
            continue;
        board->devices[i] = rows[i].create(board, &rows[i], error);
        if (!board->devices[i])
            return error_prefix(error, "%s", rows[i].name);
    }
    return true;
}

/* On success the device's group has been entered. */
static bool device_recreate(struct board *board, unsigned index, struct state *state)
{
    const struct row *row = &rows[index];
    struct error error;
    bool saved = state_enter(state, row->tag, 0);
    /* A guest keeps a card that it was saved with, and gets a VGA only when it reboots. */
    bool keeps_card = saved && row->create == add_card,
         lacks_vga = !saved && row->create == add_vga;
    bool follows_state = !row->wanted || keeps_card || lacks_vga;
    if (!follows_state && row->wanted(board->setup, row) != saved)
        error_set(&error, ERR_STATE_MISMATCH, "the state was saved %s the %s device",
                  saved ? "with" : "without", row->name);
    else if (saved)
        board->devices[index] = row->create(board, row, &error);
    else
        return false;
    if (board->devices[index])
        return true;
    state_fail(state, &error);
    if (saved)
        state_leave(state);
    return false;
}

void board_devices_fields(struct board *board, struct state *state)
{
    for (unsigned i = 0; i < ROW_COUNT; i++) {
        if (state_loading(state) ? !device_recreate(board, i, state)
                                 : !(board->devices[i] && state_enter(state, rows[i].tag, 0)))
            continue;
        state_name_group(state, rows[i].name);
        board->devices[i]->ops->state(board->devices[i], state);
        state_leave(state);
    }
}
