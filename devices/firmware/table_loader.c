#include "devices/firmware/table_loader.h"
#include "devices/bytes.h"

#define RSDP_FILE "etc/acpi/rsdp"
#define TABLES_FILE "etc/acpi/tables"

enum { ALLOCATE = 1, ADD_POINTER, ADD_CHECKSUM };
enum { ZONE_HIGH = 1, ZONE_BIOS };

/* Returns where the command's own arguments go. */
static uint8_t *add_command(struct table_loader *loader, uint32_t kind, const char *file)
{
    uint8_t *command = loader->script[loader->command_count++];

    bytes_store(command, 4, kind);
    memcpy(command + 4, file, strlen(file) + 1);
    return command + 4 + FW_CFG_NAME_SIZE;
}

static void allocate(struct table_loader *loader, const char *file, uint32_t alignment,
                     uint8_t zone)
{
    uint8_t *arguments = add_command(loader, ALLOCATE, file);

    bytes_store(arguments, 4, alignment);
    arguments[4] = zone;
}

/* Both files start at the start of the blob, so its offsets hold for either. */
static const char *file_of(uint32_t offset)
{
    return offset < ACPI_RSDP_SIZE ? RSDP_FILE : TABLES_FILE;
}

/* Firmware reads the tables only after it has chosen a place for ECAM, which they must name. */
static void rebuild(void *context)
{
    struct table_loader *loader = context;
    const struct acpi_tables *tables = &loader->tables;

    chipset_build_acpi_tables(loader->chipset, &loader->tables);
    loader->command_count = 0;
    allocate(loader, RSDP_FILE, 16, ZONE_BIOS);
    allocate(loader, TABLES_FILE, 64, ZONE_HIGH);
    for (unsigned i = 0; i < tables->pointer_count; i++) {
        uint8_t *arguments = add_command(loader, ADD_POINTER, file_of(tables->pointers[i].offset));
        memcpy(arguments, TABLES_FILE, sizeof TABLES_FILE);
        bytes_store(arguments + FW_CFG_NAME_SIZE, 4, tables->pointers[i].offset);
        arguments[FW_CFG_NAME_SIZE + 4] = tables->pointers[i].size;
    }
    for (unsigned i = 0; i < tables->checksum_count; i++) {
        const struct acpi_checksum *checksum = &tables->checksums[i];
        uint32_t arguments[] = {checksum->offset, checksum->start, checksum->size};
        memcpy(add_command(loader, ADD_CHECKSUM, file_of(checksum->offset)), arguments,
               sizeof arguments);
    }
}

static void offer(struct table_loader *loader, struct fw_cfg *fw_cfg, const char *name,
                  const void *data, size_t size)
{
    struct fw_cfg_item *item = fw_cfg_add_file(fw_cfg, name, data, size);

    item->refresh = rebuild;
    item->context = loader;
}

void table_loader_init(struct table_loader *loader, struct chipset *chipset, struct fw_cfg *fw_cfg)
{
    loader->chipset = chipset;
    rebuild(loader);
    offer(loader, fw_cfg, "etc/table-loader", loader->script,
          loader->command_count * sizeof loader->script[0]);
    offer(loader, fw_cfg, RSDP_FILE, loader->tables.aml.bytes, ACPI_RSDP_SIZE);
    offer(loader, fw_cfg, TABLES_FILE, loader->tables.aml.bytes, AML_CAPACITY);
}
