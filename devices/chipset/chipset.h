/* The fixed part of the PC as one device: Q35 bridges and the PCI bus, PIC, IOAPIC, PIT, RTC, HPET,
 * ACPI power management, the reset ports, pvpanic and the VM generation id.
 *
 * Create it first and destroy it last. Load it before the PCI devices. */
#pragma once

#include "devices/pci/pci.h"
#include "devices/profile.h"

enum { CHIPSET_IRQ_LINES = 24 };

struct acpi_tables;
struct chipset;

struct chipset_msi {
    uint64_t address;
    uint32_t data;
};

/* The wires to the CPUs. They are called from any thread, under the interrupt controllers' locks,
 * and not during chipset_create(). Resuming drives both again. */
struct chipset_wires {
    void *machine;
    void (*pic_output)(void *machine, bool level);
    void (*ioapic_routes)(void *machine, const struct chipset_msi *routes, unsigned count);
};

struct chipset_config {
    unsigned cpus; /* APIC ids count from 0 */
    uint64_t ram_size;
    struct chipset_wires wires;
    /* A directly booted Linux gets no LPC bridge, as it would load a driver for it in vain. */
    bool for_firmware;
    bool has_local_time; /* in the RTC */
    struct platform platform;
};

struct chipset *chipset_create(struct board *board, const struct chipset_config *config,
                               struct error *error);
struct device *chipset_device(struct chipset *chipset);
struct pci_bus *chipset_pci_bus(struct chipset *chipset);

/* What board_set_irq() and the engine's bus lead to. */
void chipset_set_irq(struct chipset *chipset, unsigned line, bool level);
void chipset_level_eoi(struct chipset *chipset, uint8_t vector);
uint8_t chipset_pic_acknowledge(struct chipset *chipset);

/* Does firmware's work for a direct boot, once all PCI devices exist: assigns BARs and interrupt
 * lines, enables ECAM and power management, and writes the tables at LAYOUT_ACPI_TABLES. */
bool chipset_prepare_direct_boot(struct chipset *chipset, struct error *error);

/* The tables for the machine as it is now: firmware may have moved ECAM. */
void chipset_build_acpi_tables(struct chipset *chipset, struct acpi_tables *tables);

void chipset_press_power_button(struct chipset *chipset);

/* Gives the guest a fresh random generation id and tells it so. Call after a load, once the local
 * APICs hold their saved state and before any vCPU runs. */
bool chipset_new_generation(struct chipset *chipset, struct error *error);
