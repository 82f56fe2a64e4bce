/* A VGA with Bochs's extensions for linear modes, as SeaBIOS, GRUB and Linux have drivers for.
 *
 * The legacy window at 0xa0000 is plain RAM, so drawing costs no exit. That holds text, fonts and
 * 256 colours just as a card would show them. The planar modes of 16 colours cannot be shown. */
#pragma once

#include "devices/pci/pci.h"

#define VGA_ROM_NAME "pci1234,1111.rom" /* where SeaBIOS looks in fw_cfg */

enum { VGA_WINDOW = 0xa0000, VGA_WINDOW_END = 0xc0000 };

struct device *vga_create(struct board *board, struct pci_bus *bus, unsigned slot,
                          struct error *error);

/* The screen as a PNG image, for free(), or NULL. */
uint8_t *vga_screenshot(struct device *device, size_t *size, struct error *error);

/* Its rows in UTF-8, for free(). NULL unless it is in a text mode. */
char *vga_read_text(struct device *device);
