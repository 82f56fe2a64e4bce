/* A machine's firmware and what it needs: ROM, variable flash, fw_cfg and the frame buffer. Its
 * saved state holds the images themselves, so a restore needs none of the packaged files. */
#pragma once

#include "devices/chipset/chipset.h"
#include "devices/firmware/smbios.h"

enum { FIRMWARE_MAX_BOOT_DISKS = 32 };

struct firmware;

struct firmware_boot_disk {
    const char *controller; /* "nvme", "scsi" or "sata" */
    unsigned slot, unit;
};

struct firmware_config {
    struct chipset *chipset;
    struct smbios_facts facts;
    uv_file variables; /* UEFI's, open for writing; negative for a BIOS */
    struct firmware_boot_disk disks[FIRMWARE_MAX_BOOT_DISKS]; /* in the order to try them */
    unsigned disk_count;
    bool has_vga;            /* the display ROM is for that, and not for the frame buffer */
    bool needs_whole_window; /* of 64-bit PCI space; OVMF otherwise takes a smaller one */
};

/* Follow this with either firmware_power_on() or a load. */
struct firmware *firmware_create(struct board *board, const struct firmware_config *config,
                                 struct error *error);
struct device *firmware_device(struct firmware *firmware);

/* Reads the images. `display_rom` is a BIOS's driver for the screen, or negative. */
bool firmware_power_on(struct firmware *firmware, uv_file code, uv_file display_rom,
                       struct error *error);

/* The screen as a PNG image, for free(), or NULL. */
uint8_t *firmware_screenshot(struct firmware *firmware, size_t *size, struct error *error);
