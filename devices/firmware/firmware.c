#include "devices/firmware/firmware.h"
#include "devices/bytes.h"
#include "devices/firmware/display.h"
#include "devices/firmware/flash.h"
#include "devices/firmware/table_loader.h"
#include "devices/layout.h"
#include "devices/serial.h"
#include "devices/state_codec.h"
#include "devices/vga.h"
#include "host/descriptor.h"
#include "host/pages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CODE, VARIABLES, DISPLAY_ROM, IMAGES };
enum { BIOS_ALIAS_SIZE = 128 << 10, MEMORY_RAM = 1, BOOT_PATH_SIZE = 64 };

static const struct {
    const char *name;
    uint32_t unit, limit;
} image_kinds[IMAGES] = {
    [CODE] = {"the firmware", 4096, 8 << 20},
    [VARIABLES] = {"the UEFI variable store", FLASH_BLOCK_SIZE, 8 << 20},
    [DISPLAY_ROM] = {"the display ROM", 512, 64 << 10},
};

struct image {
    uint8_t *bytes;
    uint32_t size;
};

struct memory_range {
    uint64_t address, size;
    uint32_t type;
} __attribute__((packed));

struct firmware {
    struct device device;
    struct board *board;
    uv_file variables;
    struct image images[IMAGES];
    bool has_vga;
    bool is_mapped;     /* the code */
    struct flash flash; /* in use once it has a board */
    struct fw_cfg fw_cfg;

    /* What fw_cfg hands out. */
    struct table_loader loader;
    struct smbios smbios;
    struct memory_range memory[2];
    uint16_t cpus;
    char boot_order[FIRMWARE_MAX_BOOT_DISKS * BOOT_PATH_SIZE];
    uint8_t display[DISPLAY_SETTINGS_SIZE];
};

static bool image_allocate(struct firmware *firmware, unsigned kind, uint64_t size,
                           struct error *error)
{
    struct image *image = &firmware->images[kind];

    if (!size || size % image_kinds[kind].unit || size > image_kinds[kind].limit)
        return error_set(error, ERR_INVALID_FIRMWARE,
                         "%s has %llu bytes, not a multiple of %u up to %u KiB",
                         image_kinds[kind].name, (unsigned long long)size, image_kinds[kind].unit,
                         image_kinds[kind].limit >> 10);
    image->size = (uint32_t)size;
    image->bytes = host_pages_allocate(size);
    return image->bytes || error_set(error, ERR_OUT_OF_MEMORY, "no memory for the firmware");
}

static bool image_read(struct firmware *firmware, unsigned kind, uv_file file, struct error *error)
{
    const char *name = image_kinds[kind].name;
    uint64_t size;

    return file < 0 || (descriptor_size(file, &size, name, error) &&
                        image_allocate(firmware, kind, size, error) &&
                        descriptor_read(file, firmware->images[kind].bytes, size, 0, name, error));
}

static bool images_attach(struct firmware *firmware, struct error *error)
{
    const struct image *code = &firmware->images[CODE], *variables = &firmware->images[VARIABLES];
    const struct image *display_rom = &firmware->images[DISPLAY_ROM];
    uint64_t address = LAYOUT_HIGH_RAM - code->size;

    if (!code->bytes)
        return error_set(error, ERR_FIRMWARE_MISSING,
                         "the firmware's file is missing; install it and start the VM again");
    if (!variables->bytes != (firmware->variables < 0))
        return error_set(error, ERR_STATE_MISMATCH, "the state was saved with the other firmware");
    if (variables->bytes)
        flash_init(&firmware->flash, firmware->board, address - variables->size, variables->bytes,
                   variables->size, firmware->variables);
    if (display_rom->bytes)
        fw_cfg_add_file(&firmware->fw_cfg,
                        firmware->has_vga ? VGA_ROM_NAME : "vgaroms/vgabios-ramfb.bin",
                        display_rom->bytes, display_rom->size);
    firmware->is_mapped = board_map_rom(firmware->board, address, code->bytes, code->size, error);
    return firmware->is_mapped;
}

bool firmware_power_on(struct firmware *firmware, uv_file code, uv_file display_rom,
                       struct error *error)
{
    const struct image *image = &firmware->images[CODE];

    if (!image_read(firmware, CODE, code, error) ||
        !image_read(firmware, VARIABLES, firmware->variables, error) ||
        !image_read(firmware, DISPLAY_ROM, display_rom, error) || !images_attach(firmware, error))
        return false;
    if (firmware->variables < 0) {
        /* A BIOS also appears just below 1 MiB, and copies the rest of itself there. */
        uint64_t size = min_u64(image->size, BIOS_ALIAS_SIZE);
        board_ram_write(firmware->board, LAYOUT_LEGACY_END - size,
                        image->bytes + image->size - size, size);
    }
    return true;
}

/* Open Firmware paths, in the forms that both firmwares match. OVMF wants an NVMe namespace named
 * by its EUI-64 or not at all, and takes a controller's namespaces in order. */
static size_t describe_boot_order(char *text, const struct firmware_config *config)
{
    size_t used = 0;

    for (unsigned i = 0; i < config->disk_count; i++) {
        const struct firmware_boot_disk *disk = &config->disks[i];
        const char *format =
            strcmp(disk->controller, "scsi") == 0   ? "/pci@i0cf8/scsi@%x/channel@0/disk@%x,0\n"
            : strcmp(disk->controller, "sata") == 0 ? "/pci@i0cf8/pci8086,2922@%x/drive@%x/disk@0\n"
                                                    : "/pci@i0cf8/nvme@%x\n";
        used += (size_t)snprintf(text + used, BOOT_PATH_SIZE, format, disk->slot, disk->unit);
    }
    if (used)
        text[used - 1] = 0;
    return used;
}

static void offer_items(struct firmware *firmware, const struct firmware_config *config)
{
    static const uint64_t no = 0, yes = 1, serial_port = SERIAL_PORT, window = LAYOUT_PCI64_START;
    struct fw_cfg *fw_cfg = &firmware->fw_cfg;
    struct smbios *smbios = &firmware->smbios;
    uint64_t ram = config->facts.ram_size;
    uint64_t low = min_u64(ram, LAYOUT_LOW_RAM_LIMIT);

    firmware->cpus = (uint16_t)config->facts.cpus;
    firmware->memory[0] = (struct memory_range){0, low, MEMORY_RAM};
    firmware->memory[1] = (struct memory_range){LAYOUT_HIGH_RAM, ram - low, MEMORY_RAM};
    smbios_build(smbios, &config->facts);

    fw_cfg_add(fw_cfg, FW_CFG_CPUS, &firmware->cpus, 2);
    fw_cfg_add(fw_cfg, FW_CFG_MAX_CPUS, &firmware->cpus, 2);
    fw_cfg_add(fw_cfg, FW_CFG_BOOT_MENU, &no, 2);
    fw_cfg_add_file(fw_cfg, "etc/boot-menu-wait", &no, 2);
    fw_cfg_add_file(fw_cfg, "etc/e820", firmware->memory,
                    (ram > low ? 2 : 1) * sizeof(struct memory_range));
    fw_cfg_add_file(fw_cfg, "etc/reserved-memory-end", &window, 8); /* 64-bit BARs go after it */
    _Static_assert(LAYOUT_PCI64_END - LAYOUT_PCI64_START == UINT64_C(262144) << 20, "in MiB");
    if (config->needs_whole_window)
        fw_cfg_add_file(fw_cfg, "opt/ovmf/X-PciMmio64Mb", "262144", sizeof "262144" - 1);
    fw_cfg_add_file(fw_cfg, "etc/irq0-override", &yes, 1);
    fw_cfg_add_file(fw_cfg, "etc/sercon-port", &serial_port, 2);
    fw_cfg_add_file(fw_cfg, "etc/smbios/smbios-anchor", smbios->anchor, sizeof smbios->anchor);
    fw_cfg_add_file(fw_cfg, "etc/smbios/smbios-tables", smbios->tables.bytes, smbios->tables.size);
    fw_cfg_add_file(fw_cfg, "bootorder", firmware->boot_order,
                    describe_boot_order(firmware->boot_order, config));
    fw_cfg_add_file(fw_cfg, "etc/ramfb", firmware->display, sizeof firmware->display)->writable =
        firmware->display;
    table_loader_init(&firmware->loader, config->chipset, fw_cfg);
}

uint8_t *firmware_screenshot(struct firmware *firmware, size_t *size, struct error *error)
{
    uint8_t settings[DISPLAY_SETTINGS_SIZE];

    uv_mutex_lock(&firmware->fw_cfg.lock);
    memcpy(settings, firmware->display, sizeof settings);
    uv_mutex_unlock(&firmware->fw_cfg.lock);
    return display_capture(firmware->board, settings, size, error);
}

static void image_state(struct firmware *firmware, unsigned kind, struct state *state)
{
    struct image *image = &firmware->images[kind];
    uint32_t size = image->size;
    struct error error;

    if ((!state_loading(state) && !size) || !state_enter(state, 1, kind))
        return;
    state_u32(state, 1, &size);
    if (!state_loading(state) || image_allocate(firmware, kind, size, &error))
        state_bytes(state, 2, image->bytes, size);
    else
        state_fail(state, &error);
    state_leave(state);
}

static void firmware_state(struct device *device, struct state *state)
{
    struct firmware *firmware = (struct firmware *)device;
    struct error error;

    for (unsigned kind = 0; kind < IMAGES; kind++)
        image_state(firmware, kind, state);
    if (state_loading(state) && state_check(state, firmware->images[CODE].bytes, "the firmware") &&
        !images_attach(firmware, &error))
        state_fail(state, &error);
    if (firmware->flash.board && state_enter(state, 2, 0)) {
        flash_state(&firmware->flash, state);
        state_leave(state);
    }
    if (state_enter(state, 3, 0)) {
        fw_cfg_state(&firmware->fw_cfg, state);
        state_leave(state);
    }
    state_bytes(state, 4, firmware->display, sizeof firmware->display);
}

static void firmware_sync(struct device *device)
{
    struct firmware *firmware = (struct firmware *)device;

    if (firmware->flash.board)
        flash_sync(&firmware->flash);
}

static void firmware_destroy(struct device *device)
{
    struct firmware *firmware = (struct firmware *)device;

    if (firmware->flash.board)
        flash_destroy(&firmware->flash);
    if (firmware->is_mapped)
        board_unmap_rom(firmware->board, LAYOUT_HIGH_RAM - firmware->images[CODE].size);
    fw_cfg_destroy(&firmware->fw_cfg);
    for (unsigned kind = 0; kind < IMAGES; kind++)
        if (firmware->images[kind].bytes)
            host_pages_free(firmware->images[kind].bytes, firmware->images[kind].size);
    free(firmware);
}

struct firmware *firmware_create(struct board *board, const struct firmware_config *config,
                                 struct error *error)
{
    static const struct device_ops ops = {"firmware", firmware_sync, firmware_sync, firmware_state,
                                          firmware_destroy};
    struct firmware *firmware = calloc(1, sizeof *firmware);

    if (!firmware) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the firmware");
        return NULL;
    }
    firmware->device.ops = &ops;
    firmware->board = board;
    firmware->variables = config->variables;
    firmware->has_vga = config->has_vga;
    fw_cfg_init(&firmware->fw_cfg, board);
    offer_items(firmware, config);
    return firmware;
}

struct device *firmware_device(struct firmware *firmware)
{
    return &firmware->device;
}
