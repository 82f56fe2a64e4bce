#include "devices/chipset/acpi_tables.h"
#include "devices/bytes.h"
#include "devices/chipset/host_bridge.h"
#include "devices/chipset/hpet.h"
#include "devices/chipset/ioapic.h"
#include "devices/chipset/power.h"
#include "devices/chipset/rtc.h"
#include "devices/layout.h"

#include <assert.h>

#define OEM_ID "BERTH "

enum { HEADER_LENGTH = 4, HEADER_CHECKSUM = 9, FACS_SIZE = 64, FADT_SIZE = 276 };
enum { BOOT_LEGACY_DEVICES = 1 << 0, BOOT_KEYBOARD = 1 << 1, BOOT_NO_VGA = 1 << 2 };
enum {
    FADT_WBINVD = 1 << 0,
    FADT_C1 = 1 << 2,
    FADT_NO_SLEEP_BUTTON = 1 << 5,
    FADT_NO_RTC_WAKE = 1 << 6,
    FADT_RESET_REGISTER = 1 << 10,
};
enum { MADT_CPU, MADT_IOAPIC, MADT_OVERRIDE, MADT_NMI = 4 };
enum { MADT_HAS_PIC = 1, CPU_ENABLED = 1, LEVEL_ACTIVE_HIGH = 0x0d, SPACE_PORTS = 1 };

static uint32_t align(struct aml *aml, unsigned alignment)
{
    aml_number(aml, -aml->size % alignment, 0);
    return (uint32_t)aml->size;
}

static void point(struct acpi_tables *tables, size_t offset, uint8_t size, uint32_t target)
{
    assert(tables->pointer_count < ACPI_MAX_LINKS);
    bytes_store(tables->aml.bytes + offset, size, target);
    tables->pointers[tables->pointer_count++] = (struct acpi_pointer){(uint32_t)offset, size};
}

static void add_checksum(struct acpi_tables *tables, uint32_t offset, uint32_t start, uint32_t size)
{
    assert(tables->checksum_count < ACPI_MAX_LINKS);
    tables->checksums[tables->checksum_count++] = (struct acpi_checksum){offset, start, size};
}

static uint32_t begin_table(struct aml *aml, const char *signature, uint8_t revision)
{
    uint32_t start = align(aml, 8);

    aml_bytes(aml, signature, 4);
    aml_number(aml, 4, 0);
    aml_number(aml, 2, revision); /* and the checksum */
    aml_bytes(aml, OEM_ID "BERTHVM ", 14);
    aml_number(aml, 4, 1);
    aml_bytes(aml, "BRTH", 4);
    aml_number(aml, 4, 1);
    return start;
}

static uint32_t end_table(struct acpi_tables *tables, uint32_t start)
{
    uint32_t size = (uint32_t)tables->aml.size - start;

    bytes_store(tables->aml.bytes + start + HEADER_LENGTH, 4, size);
    add_checksum(tables, start + HEADER_CHECKSUM, start, size);
    return start;
}

static uint32_t write_facs(struct aml *aml)
{
    uint32_t start = align(aml, 64);

    aml_bytes(aml, "FACS", 4);
    aml_number(aml, FACS_SIZE - 4, FACS_SIZE);
    return start;
}

static uint32_t write_dsdt(struct acpi_tables *tables, const struct acpi_machine *machine)
{
    uint32_t start = begin_table(&tables->aml, "DSDT", 2);

    acpi_dsdt_write(&tables->aml, machine);
    return end_table(tables, start);
}

/* The 64-bit forms of the FADT's addresses. Linux does without; real firmware has both. */
static void widen_fadt(struct acpi_tables *tables, uint32_t start, uint32_t dsdt)
{
    static const struct {
        uint8_t address, size, wide;
    } blocks[] = {{56, 88, 148}, {64, 89, 172}, {76, 91, 208}, {80, 92, 220}};
    uint8_t *fadt = tables->aml.bytes + start;

    point(tables, start + 140, 8, dsdt);
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        fadt[blocks[i].wide] = SPACE_PORTS;
        fadt[blocks[i].wide + 1] = fadt[blocks[i].size] * 8;
        memcpy(fadt + blocks[i].wide + 4, fadt + blocks[i].address, 4);
    }
}

/* Without an SMI command port the machine is always in ACPI mode, and guests need not wait. */
static uint32_t write_fadt(struct acpi_tables *tables, const struct platform *platform,
                           uint32_t facs, uint32_t dsdt)
{
    static const struct {
        uint8_t offset, size;
        uint32_t value;
    } fields[] = {
        {46, 2, POWER_SCI_IRQ},
        {56, 4, POWER_PORTS + POWER_EVENTS},
        {64, 4, POWER_PORTS + POWER_CONTROL},
        {76, 4, POWER_PORTS + POWER_TIMER},
        {80, 4, POWER_PORTS + POWER_GPE},
        {88, 1, 4}, /* the sizes of those four */
        {89, 1, 2},
        {91, 1, 4},
        {92, 1, POWER_GPE_SIZE},
        {96, 4, UINT32_MAX}, /* latencies that rule out C2 and C3 */
        {108, 1, RTC_CENTURY},
        {109, 2, BOOT_LEGACY_DEVICES},
        {112, 4,
         FADT_WBINVD | FADT_C1 | FADT_NO_SLEEP_BUTTON | FADT_NO_RTC_WAKE | FADT_RESET_REGISTER},
        {116, 2, SPACE_PORTS | 8 << 8},
        {120, 4, HOST_BRIDGE_RESET_PORT},
        {128, 1, HOST_BRIDGE_RESET_VALUE},
    };
    struct aml *aml = &tables->aml;
    uint32_t start = begin_table(aml, "FACP", 6);

    aml_number(aml, (unsigned)(start + FADT_SIZE - aml->size), 0);
    point(tables, start + 36, 4, facs);
    point(tables, start + 40, 4, dsdt);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        bytes_store(aml->bytes + start + fields[i].offset, fields[i].size, fields[i].value);
    aml->bytes[start + 109] |=
        (platform->keyboard ? BOOT_KEYBOARD : 0) | (platform->vga ? 0 : BOOT_NO_VGA);
    if (platform->profile != PROFILE_LINUX)
        widen_fadt(tables, start, dsdt);
    return end_table(tables, start);
}

static void write_override(struct aml *aml, uint8_t irq, unsigned pin, unsigned flags)
{
    aml_bytes(aml, (uint8_t[]){MADT_OVERRIDE, 10, 0, irq}, 4);
    aml_number(aml, 4, pin);
    aml_number(aml, 2, flags);
}

static uint32_t write_madt(struct acpi_tables *tables, unsigned cpus)
{
    struct aml *aml = &tables->aml;
    uint32_t start = begin_table(aml, "APIC", 3);

    aml_number(aml, 4, LAYOUT_LOCAL_APIC);
    aml_number(aml, 4, MADT_HAS_PIC);
    for (unsigned cpu = 0; cpu < cpus; cpu++) {
        aml_bytes(aml, (uint8_t[]){MADT_CPU, 8, cpu, cpu}, 4);
        aml_number(aml, 4, CPU_ENABLED);
    }
    aml_bytes(aml, (uint8_t[]){MADT_IOAPIC, 12, 0, 0}, 4);
    aml_number(aml, 8, LAYOUT_IOAPIC); /* and a first interrupt of 0 */
    write_override(aml, 0, IOAPIC_TIMER_PIN, 0);
    write_override(aml, POWER_SCI_IRQ, POWER_SCI_IRQ, LEVEL_ACTIVE_HIGH);
    aml_bytes(aml, (uint8_t[]){MADT_NMI, 6, 0xff, 0, 0, 1}, 6); /* LINT1 of every CPU */
    return end_table(tables, start);
}

static uint32_t write_mcfg(struct acpi_tables *tables, uint64_t ecam)
{
    uint32_t start = begin_table(&tables->aml, "MCFG", 1);

    aml_number(&tables->aml, 8, 0);
    aml_number(&tables->aml, 16, ecam); /* segment 0, buses 0 to 0 */
    return end_table(tables, start);
}

static uint32_t write_hpet(struct acpi_tables *tables)
{
    enum { LEAST_PERIOD_TICKS = 5000 };
    uint32_t start = begin_table(&tables->aml, "HPET", 1);

    aml_number(&tables->aml, 4, HPET_IDENTITY);
    aml_number(&tables->aml, 4, 64 << 8);     /* in memory, with registers of so many bits */
    aml_number(&tables->aml, 9, LAYOUT_HPET); /* and its number */
    aml_number(&tables->aml, 3, LEAST_PERIOD_TICKS);
    return end_table(tables, start);
}

/* Tells Windows that one read of the ACPI timer is enough, where it would make three. */
static uint32_t write_waet(struct acpi_tables *tables)
{
    enum { TIMER_IS_GOOD = 1 << 1 };
    uint32_t start = begin_table(&tables->aml, "WAET", 1);

    aml_number(&tables->aml, 4, TIMER_IS_GOOD);
    return end_table(tables, start);
}

static uint32_t write_index(struct acpi_tables *tables, const char *signature, uint8_t width,
                            const uint32_t *entries, size_t count)
{
    uint32_t start = begin_table(&tables->aml, signature, 1);

    for (size_t i = 0; i < count; i++) {
        aml_number(&tables->aml, width, 0);
        point(tables, tables->aml.size - width, width, entries[i]);
    }
    return end_table(tables, start);
}

static void fill_rsdp(struct acpi_tables *tables, uint32_t rsdt, uint32_t xsdt)
{
    static const char head[16] = "RSD PTR \0" OEM_ID "\2";

    memcpy(tables->aml.bytes, head, sizeof head);
    point(tables, 16, 4, rsdt);
    bytes_store(tables->aml.bytes + 20, 4, ACPI_RSDP_SIZE);
    point(tables, 24, 8, xsdt);
    add_checksum(tables, 8, 0, 20);
    add_checksum(tables, 32, 0, ACPI_RSDP_SIZE);
}

void acpi_tables_build(struct acpi_tables *tables, const struct acpi_machine *machine)
{
    uint32_t entries[5];
    size_t count = 0;

    memset(tables, 0, sizeof *tables);
    tables->aml.size = ACPI_RSDP_SIZE;
    uint32_t facs = write_facs(&tables->aml);
    uint32_t dsdt = write_dsdt(tables, machine);
    entries[count++] = write_fadt(tables, &machine->platform, facs, dsdt);
    entries[count++] = write_madt(tables, machine->cpus);
    entries[count++] = write_mcfg(tables, machine->ecam);
    if (platform_has_hpet(&machine->platform))
        entries[count++] = write_hpet(tables);
    if (machine->platform.profile == PROFILE_WINDOWS)
        entries[count++] = write_waet(tables);
    uint32_t rsdt = write_index(tables, "RSDT", 4, entries, count);
    fill_rsdp(tables, rsdt, write_index(tables, "XSDT", 8, entries, count));
}

void acpi_tables_link(struct acpi_tables *tables, uint64_t address)
{
    uint8_t *bytes = tables->aml.bytes;

    for (unsigned i = 0; i < tables->pointer_count; i++) {
        struct acpi_pointer pointer = tables->pointers[i];
        bytes_store(bytes + pointer.offset, pointer.size,
                    address + bytes_load(bytes + pointer.offset, pointer.size));
    }
    for (unsigned i = 0; i < tables->checksum_count; i++) {
        struct acpi_checksum checksum = tables->checksums[i];
        bytes[checksum.offset] = bytes_checksum(bytes + checksum.start, checksum.size);
    }
}
