#include "devices/chipset/chipset.h"
#include "devices/chipset/acpi_tables.h"
#include "devices/chipset/host_bridge.h"
#include "devices/chipset/hpet.h"
#include "devices/chipset/ioapic.h"
#include "devices/chipset/lpc.h"
#include "devices/chipset/pit.h"
#include "devices/chipset/power.h"
#include "devices/chipset/rtc.h"
#include "devices/layout.h"
#include "host/time_zone.h"

#include <stdlib.h>

struct chipset {
    struct device device;
    struct board *board;
    unsigned cpus;
    struct platform platform;
    struct pci_bus *bus;
    struct host_bridge host_bridge;
    struct lpc lpc;
    struct pic pic;
    struct ioapic ioapic;
    struct pit pit;
    struct rtc rtc;
    struct power power;
    struct hpet hpet; /* in use once it has a board */
};

static void chipset_resume(struct device *device)
{
    struct chipset *chipset = (struct chipset *)device;

    ioapic_resume(&chipset->ioapic);
    pic_resume(&chipset->pic);
    pit_resume(&chipset->pit);
    rtc_resume(&chipset->rtc);
    if (chipset->hpet.board)
        hpet_resume(&chipset->hpet);
}

#define PART_STATE(tag, part)                                                                      \
    do {                                                                                           \
        if (state_enter(state, tag, 0)) {                                                          \
            part##_state(&chipset->part, state);                                                   \
            state_leave(state);                                                                    \
        }                                                                                          \
    } while (0)

static void chipset_state(struct device *device, struct state *state)
{
    struct chipset *chipset = (struct chipset *)device;

    PART_STATE(1, host_bridge);
    PART_STATE(2, lpc);
    PART_STATE(3, pic);
    PART_STATE(4, ioapic);
    PART_STATE(5, pit);
    PART_STATE(6, rtc);
    PART_STATE(7, power);
    if (chipset->hpet.board)
        PART_STATE(8, hpet);
}

static void chipset_destroy(struct device *device)
{
    struct chipset *chipset = (struct chipset *)device;

    if (chipset->hpet.board)
        hpet_destroy(&chipset->hpet);
    power_destroy(&chipset->power);
    rtc_destroy(&chipset->rtc);
    pit_destroy(&chipset->pit);
    ioapic_destroy(&chipset->ioapic);
    pic_destroy(&chipset->pic);
    lpc_destroy(&chipset->lpc);
    host_bridge_destroy(&chipset->host_bridge);
    pci_bus_destroy(chipset->bus);
    free(chipset);
}

static void drive_line(void *context, unsigned line, bool level)
{
    struct chipset *chipset = context;

    lpc_set_irq(&chipset->lpc, line, level);
    ioapic_set_irq(&chipset->ioapic, line ? line : IOAPIC_TIMER_PIN, level);
}

struct chipset *chipset_create(struct board *board, const struct chipset_config *config,
                               struct error *error)
{
    static const struct device_ops ops = {
        .name = "chipset",
        .resume = chipset_resume,
        .state = chipset_state,
        .destroy = chipset_destroy,
    };
    struct chipset *chipset = calloc(1, sizeof *chipset);

    if (!chipset || !(chipset->bus = pci_bus_create(board))) {
        free(chipset);
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the chipset");
        return NULL;
    }
    chipset->device.ops = &ops;
    chipset->board = board;
    chipset->cpus = config->cpus;
    chipset->platform = config->platform;
    enum profile profile = config->platform.profile;
    host_bridge_init(&chipset->host_bridge, board);
    lpc_init(&chipset->lpc, &chipset->pic);
    pic_init(&chipset->pic, board, &config->wires);
    ioapic_init(&chipset->ioapic, board, &config->wires);
    pit_init(&chipset->pit, board);
    rtc_init(&chipset->rtc, board, config->ram_size,
             config->has_local_time ? host_utc_offset() : 0);
    power_init(&chipset->power, board, config->platform.keyboard);
    if (platform_has_hpet(&config->platform))
        hpet_init(&chipset->hpet, board, (struct hpet_wire){chipset, drive_line});
    if (host_bridge_attach(&chipset->host_bridge, chipset->bus, error) &&
        ((!config->for_firmware && profile == PROFILE_LINUX) ||
         lpc_attach(&chipset->lpc, board, chipset->bus, error)) &&
        power_draw_generation(&chipset->power, error))
        return chipset;
    chipset_destroy(&chipset->device);
    return NULL;
}

struct device *chipset_device(struct chipset *chipset)
{
    return &chipset->device;
}

struct pci_bus *chipset_pci_bus(struct chipset *chipset)
{
    return chipset->bus;
}

void chipset_set_irq(struct chipset *chipset, unsigned line, bool level)
{
    if (chipset->hpet.board && (line == 0 || line == RTC_IRQ))
        hpet_pass_irq(&chipset->hpet, line, level);
    else if (line < CHIPSET_IRQ_LINES)
        drive_line(chipset, line, level);
}

void chipset_level_eoi(struct chipset *chipset, uint8_t vector)
{
    ioapic_eoi(&chipset->ioapic, vector);
}

uint8_t chipset_pic_acknowledge(struct chipset *chipset)
{
    return pic_acknowledge(&chipset->pic);
}

void chipset_build_acpi_tables(struct chipset *chipset, struct acpi_tables *tables)
{
    struct acpi_machine machine = {chipset->cpus, host_bridge_ecam_address(&chipset->host_bridge),
                                   chipset->platform};
    acpi_tables_build(tables, &machine);
}

bool chipset_prepare_direct_boot(struct chipset *chipset, struct error *error)
{
    struct acpi_tables tables;

    host_bridge_enable_ecam(&chipset->host_bridge);
    lpc_route_as_firmware_would(&chipset->lpc);
    if (!pci_bus_assign(chipset->bus, error))
        return false;
    chipset_build_acpi_tables(chipset, &tables);
    acpi_tables_link(&tables, LAYOUT_ACPI_TABLES);
    return board_ram_write(chipset->board, LAYOUT_ACPI_TABLES, tables.aml.bytes, tables.aml.size) ||
           error_set(error, ERR_MEMORY_TOO_SMALL, "the ACPI tables need at least 1 MiB of memory");
}

void chipset_press_power_button(struct chipset *chipset)
{
    power_press_button(&chipset->power);
}

bool chipset_new_generation(struct chipset *chipset, struct error *error)
{
    if (!power_draw_generation(&chipset->power, error))
        return false;
    power_announce_generation(&chipset->power);
    return true;
}
