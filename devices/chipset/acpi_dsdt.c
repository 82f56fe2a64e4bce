/* The devices that a guest cannot find by itself. Everything is constant data, apart from three
 * one-line methods, so that a guest spends next to no time interpreting it. */
#include "devices/chipset/acpi_tables.h"
#include "devices/chipset/host_bridge.h"
#include "devices/chipset/hpet.h"
#include "devices/chipset/lpc.h"
#include "devices/chipset/power.h"
#include "devices/chipset/rtc.h"
#include "devices/input/i8042.h"
#include "devices/layout.h"
#include "devices/serial.h"
#include "devices/smc.h"
#include "devices/vga.h"

#include <stdio.h>

enum { NOTIFY_CHANGED = 0x80, ANY_FUNCTION = 0xffff };

static void begin_pnp_device(struct aml *aml, const char *name, const char *id)
{
    aml_device(aml, name);
    aml_name(aml, "_HID");
    aml_eisa_id(aml, id);
}

static void begin_named_device(struct aml *aml, const char *name, const char *id)
{
    aml_device(aml, name);
    aml_name(aml, "_HID");
    aml_string(aml, id);
}

static void write_integer(struct aml *aml, const char *name, uint64_t value)
{
    aml_name(aml, name);
    aml_integer(aml, value);
}

static void write_pair(struct aml *aml, const char *name, uint64_t first, uint64_t second)
{
    aml_name(aml, name);
    aml_package(aml, 2);
    aml_integer(aml, first);
    aml_integer(aml, second);
    aml_end(aml);
}

static void write_routes(struct aml *aml, const char *name, bool to_pic)
{
    aml_name(aml, name);
    aml_package(aml, PCI_LAST_FREE_SLOT - PCI_FIRST_FREE_SLOT + 1);
    for (unsigned slot = PCI_FIRST_FREE_SLOT; slot <= PCI_LAST_FREE_SLOT; slot++) {
        unsigned line = pci_slot_line(slot);
        aml_package(aml, 4);
        aml_integer(aml, slot << 16 | ANY_FUNCTION);
        aml_integer(aml, 0); /* INTA */
        aml_integer(aml, 0); /* hard-wired, with no link device */
        aml_integer(aml, to_pic ? pci_line_legacy_irq(line) : line);
        aml_end(aml);
    }
    aml_end(aml);
}

static void write_pci_windows(struct aml *aml, uint64_t ecam, bool has_vga)
{
    aml_resources(aml);
    aml_window(aml, AML_BUS_RANGE, 0, 1);
    aml_ports(aml, HOST_BRIDGE_PORTS, 8);
    aml_window(aml, AML_PORT_RANGE, 0, HOST_BRIDGE_PORTS);
    aml_window(aml, AML_PORT_RANGE, HOST_BRIDGE_PORTS + 8, LAYOUT_PCI_PORTS_END);
    if (has_vga)
        aml_window(aml, AML_MEMORY_RANGE, VGA_WINDOW, VGA_WINDOW_END);
    if (ecam > LAYOUT_LOW_RAM_LIMIT)
        aml_window(aml, AML_MEMORY_RANGE, LAYOUT_LOW_RAM_LIMIT, ecam);
    if (ecam + LAYOUT_ECAM_SIZE < LAYOUT_PCI32_END)
        aml_window(aml, AML_MEMORY_RANGE, ecam + LAYOUT_ECAM_SIZE, LAYOUT_PCI32_END);
    aml_window(aml, AML_MEMORY_RANGE, LAYOUT_PCI64_START, LAYOUT_PCI64_END);
    aml_resources_end(aml);
}

struct isa_device {
    const char *name, *id;
    uint16_t port, second_port;
    uint8_t ports, irq; /* 0 for none */
};

static void write_isa_device(struct aml *aml, struct isa_device device)
{
    begin_pnp_device(aml, device.name, device.id);
    aml_resources(aml);
    if (device.ports)
        aml_ports(aml, device.port, device.ports);
    if (device.second_port)
        aml_ports(aml, device.second_port, device.ports);
    if (device.irq)
        aml_irq(aml, device.irq);
    aml_resources_end(aml);
    aml_end(aml);
}

static void write_isa_devices(struct aml *aml, const struct platform *platform)
{
    /* On a Mac the HPET owns the clock's line, and its driver will not start without it. */
    uint8_t clock_irq = platform->profile == PROFILE_MACOS ? 0 : RTC_IRQ;

    write_isa_device(
        aml, (struct isa_device){"COM1", "PNP0501", SERIAL_PORT, 0, SERIAL_PORTS, SERIAL_IRQ});
    write_isa_device(aml, (struct isa_device){"RTC_", "PNP0B00", RTC_PORT, 0, 2, clock_irq});
    if (platform->keyboard) {
        write_isa_device(aml, (struct isa_device){"PS2K", "PNP0303", I8042_DATA_PORT,
                                                  I8042_COMMAND_PORT, 1, I8042_KEYBOARD_IRQ});
        write_isa_device(aml, (struct isa_device){"PS2M", "PNP0F13", .irq = I8042_MOUSE_IRQ});
    }
    if (platform->smc)
        write_isa_device(aml,
                         (struct isa_device){"SMC_", "APP0001", SMC_PORT, 0, SMC_PORTS, SMC_IRQ});
}

/* Windows and macOS expect those devices behind their bridge; this is its name on a Mac. */
static void write_lpc_bridge(struct aml *aml, const struct platform *platform)
{
    aml_device(aml, "LPCB");
    write_integer(aml, "_ADR", LPC_SLOT << 16);
    write_isa_devices(aml, platform);
    aml_end(aml);
}

static void write_hpet(struct aml *aml, enum profile profile)
{
    begin_pnp_device(aml, "HPET", "PNP0103");
    aml_resources(aml);
    if (profile == PROFILE_MACOS) {
        aml_irq(aml, 0);
        aml_irq(aml, RTC_IRQ);
    }
    aml_memory(aml, LAYOUT_HPET, HPET_SIZE);
    aml_resources_end(aml);
    aml_end(aml);
}

static void write_pci_root(struct aml *aml, const struct acpi_machine *machine)
{
    begin_pnp_device(aml, "PCI0", "PNP0A03");
    write_integer(aml, "_UID", 0);
    if (machine->platform.profile == PROFILE_MACOS)
        write_integer(aml, "_ADR", 0); /* its device paths are made of these */
    if (machine->platform.profile != PROFILE_LINUX)
        write_lpc_bridge(aml, &machine->platform);
    write_pci_windows(aml, machine->ecam, machine->platform.vga);
    write_routes(aml, "PRTA", false);
    write_routes(aml, "PRTP", true);
    aml_method(aml, "_PRT", 0);
    aml_if(aml);
    aml_reference(aml, "APIC");
    aml_number(aml, 1, AML_RETURN);
    aml_reference(aml, "PRTA");
    aml_end(aml);
    aml_number(aml, 1, AML_RETURN);
    aml_reference(aml, "PRTP");
    aml_end(aml);
    aml_end(aml);
}

/* Linux uses ECAM only if it finds the range here. Windows hands out whatever is not listed. */
static void write_reserved(struct aml *aml, const struct acpi_machine *machine)
{
    begin_pnp_device(aml, "RSVD", "PNP0C02");
    aml_resources(aml);
    aml_memory(aml, (uint32_t)machine->ecam, LAYOUT_ECAM_SIZE);
    if (machine->platform.profile != PROFILE_LINUX) {
        aml_memory(aml, LAYOUT_ROOT_COMPLEX, LPC_ROOT_COMPLEX_SIZE);
        aml_ports(aml, POWER_PORTS, POWER_PORTS_SIZE);
    }
    aml_resources_end(aml);
    aml_end(aml);
}

static void write_panic_device(struct aml *aml)
{
    begin_named_device(aml, "PANC", "QEMU0001"); /* the id that guests' pvpanic drivers match */
    aml_resources(aml);
    aml_ports(aml, POWER_PANIC_PORT, 1);
    aml_resources_end(aml);
    aml_end(aml);
}

static void write_generation_device(struct aml *aml)
{
    begin_named_device(aml, "VGEN", "BRTH0001");
    aml_name(aml, "_CID");
    aml_string(aml, "VM_Gen_Counter");
    aml_name(aml, "_DDN");
    aml_string(aml, "VM_Gen_Counter");
    write_pair(aml, "ADDR", LAYOUT_GENERATION_ID, 0);
    aml_end(aml);
}

static void write_cpu(struct aml *aml, enum profile profile, uint8_t cpu)
{
    char name[5];

    snprintf(name, sizeof name, "CP%02X", cpu);
    if (profile == PROFILE_MACOS) {
        aml_processor(aml, name, cpu); /* the only form that it knows */
    } else {
        begin_named_device(aml, name, "ACPI0007");
        write_integer(aml, "_UID", cpu);
    }
    aml_end(aml);
}

static void write_events(struct aml *aml)
{
    char name[5];

    snprintf(name, sizeof name, "_E%02X", POWER_GPE_GENERATION);
    aml_scope(aml, "_GPE");
    aml_method(aml, name, 0);
    aml_number(aml, 1, AML_NOTIFY);
    aml_path(aml, "_SB_", "VGEN");
    aml_integer(aml, NOTIFY_CHANGED);
    aml_end(aml);
    aml_end(aml);
}

static void write_interrupt_model(struct aml *aml)
{
    write_integer(aml, "APIC", 0);
    aml_method(aml, "_PIC", 1);
    aml_bytes(aml, (uint8_t[]){AML_STORE, AML_ARG0}, 2);
    aml_reference(aml, "APIC");
    aml_end(aml);
}

void acpi_dsdt_write(struct aml *aml, const struct acpi_machine *machine)
{
    enum profile profile = machine->platform.profile;

    /* First, as boot loaders look for it with parsers that know little else. */
    write_pair(aml, "_S5_", POWER_SLEEP_TYPE_OFF, POWER_SLEEP_TYPE_OFF);
    write_interrupt_model(aml);
    aml_scope(aml, "_SB_");
    write_pci_root(aml, machine);
    write_reserved(aml, machine);
    if (profile == PROFILE_LINUX) {
        write_isa_devices(aml, &machine->platform);
        write_panic_device(aml);
    }
    if (platform_has_hpet(&machine->platform))
        write_hpet(aml, profile);
    write_generation_device(aml);
    for (unsigned cpu = 0; cpu < machine->cpus; cpu++)
        write_cpu(aml, profile, (uint8_t)cpu);
    aml_end(aml);
    write_events(aml);
}
