/* Linux's boot protocol for a bzImage (Documentation/arch/x86/boot.rst). */
#include "vmm/boot/loader.h"

#include <string.h>

#include "devices/layout.h"

/* Offsets in the zero page. From SETUP_SECTORS on they are the same in the file. */
enum {
    RSDP_ADDRESS = 0x070,
    E820_COUNT = 0x1e8,
    SETUP_SECTORS = 0x1f1,
    PARAGRAPHS = 0x1f4,
    HEADER_LENGTH = 0x201,
    HEADER_MAGIC = 0x202,
    VERSION = 0x206,
    LOADER_TYPE = 0x210,
    LOAD_FLAGS = 0x211,
    CODE32_START = 0x214,
    INITRD_ADDRESS = 0x218,
    INITRD_SIZE = 0x21c,
    COMMAND_LINE = 0x228,
    INITRD_MAX = 0x22c,
    ALIGNMENT = 0x230,
    RELOCATABLE = 0x234,
    EXTENDED_FLAGS = 0x236,
    COMMAND_LINE_MAX = 0x238,
    PAYLOAD_OFFSET = 0x248,
    PAYLOAD_SIZE = 0x24c,
    PREFERRED_ADDRESS = 0x258,
    INIT_SIZE = 0x260,
    HEADER_LIMIT = 0x290,
    E820_TABLE = 0x2d0,
};

enum { FLAG_RANDOMIZED = 1 << 1, EXTENDED_64_BIT = 1 << 0, ENTRY_64_OFFSET = 0x200 };

bool linux_detect(struct boot_image image)
{
    return boot_image_read(image, HEADER_MAGIC, 4) == 0x53726448; /* "HdrS" */
}

static bool has_option(const char *line, const char *option)
{
    size_t length = strlen(option);
    for (const char *at = line; (at = strstr(at, option)); at += length)
        if ((at == line || at[-1] == ' ') &&
            (option[length - 1] == '=' || at[length] == ' ' || !at[length]))
            return true;
    return false;
}

static void zero_page_write(struct boot *boot, struct boot_image image, struct boot_range initrd)
{
    size_t end = HEADER_MAGIC + boot_image_read(image, HEADER_LENGTH, 1);
    memcpy(boot->ram + BOOT_INFO + SETUP_SECTORS, image.bytes + SETUP_SECTORS,
           (end < HEADER_LIMIT ? end : HEADER_LIMIT) - SETUP_SECTORS);
    boot_store(boot, BOOT_INFO + LOADER_TYPE, 1, 0xff);
    boot_store(boot, BOOT_INFO + COMMAND_LINE, 4, BOOT_COMMAND_LINE);
    boot_store(boot, BOOT_INFO + INITRD_ADDRESS, 4, initrd.address);
    boot_store(boot, BOOT_INFO + INITRD_SIZE, 4, initrd.size);
    boot_store(boot, BOOT_INFO + RSDP_ADDRESS, 8, LAYOUT_ACPI_TABLES);
    struct boot_e820 map[BOOT_E820_MAX];
    unsigned count = boot_memory_map(boot, map);
    boot_store(boot, BOOT_INFO + E820_COUNT, 1, count);
    memcpy(boot->ram + BOOT_INFO + E820_TABLE, map, count * sizeof *map);
}

/* Unpacking on the host takes a fraction of the time that a translated decompressor does. */
static bool enter_unpacked(struct boot *boot, struct boot_image image, struct boot_image body,
                           uint64_t ram_end)
{
    uint64_t offset = boot_image_read(image, PAYLOAD_OFFSET, 4);
    uint64_t size = boot_image_read(image, PAYLOAD_SIZE, 4);
    struct linux_placement placement = {
        .link_address = boot_image_read(image, PREFERRED_ADDRESS, 8),
        .size = boot_image_read(image, INIT_SIZE, 4),
        .alignment = boot_image_read(image, ALIGNMENT, 4),
        .randomize = !has_option(boot->append, "nokaslr"),
    };
    /* With these options the decompressor has more to heed in choosing a place. */
    if (offset + size > body.size || !boot_image_read(image, RELOCATABLE, 1) ||
        placement.alignment == 0 || placement.alignment % (2 << 20) != 0 ||
        has_option(boot->append, "mem=") || has_option(boot->append, "memmap="))
        return false;
    placement.address = placement.link_address;
    if (placement.randomize) {
        uint64_t spare = ram_end - placement.link_address - placement.size;
        placement.address += boot_random(spare / placement.alignment + 1) * placement.alignment;
    }
    if (!linux_unpack(boot, (struct boot_image){body.bytes + offset, size}, &placement))
        return false;
    if (placement.randomize)
        boot->ram[BOOT_INFO + LOAD_FLAGS] |= FLAG_RANDOMIZED;
    boot_enter_long_mode(boot, placement.entry);
    return true;
}

bool linux_load(struct boot *boot, struct boot_image image, struct error *error)
{
    unsigned version = boot_image_read(image, VERSION, 2);
    uint64_t sectors = boot_image_read(image, SETUP_SECTORS, 1);
    uint64_t start = ((sectors ? sectors : 4) + 1) * 512;
    if (start >= image.size || boot_image_read(image, PARAGRAPHS, 4) * 16 > image.size - start + 15)
        return error_set(error, ERR_INVALID_KERNEL, "the kernel is truncated");
    if (version < 0x20a)
        return error_set(error, ERR_INVALID_KERNEL,
                         "the kernel's boot protocol %u.%02u is too old; Berth needs 2.10",
                         version >> 8, version & 0xff);
    if (strlen(boot->append) > boot_image_read(image, COMMAND_LINE_MAX, 4))
        return error_set(error, ERR_INVALID_CONFIG,
                         "this kernel's command line holds only %u bytes",
                         (unsigned)boot_image_read(image, COMMAND_LINE_MAX, 4));

    struct boot_image body = {image.bytes + start, image.size - start};
    uint64_t address = boot_image_read(image, PREFERRED_ADDRESS, 8);
    uint64_t size = boot_image_read(image, INIT_SIZE, 4);
    size = size > body.size ? size : body.size;
    struct boot_range initrd;
    if (!boot_check_room(boot, address, size, error) ||
        !boot_load_initrd(boot, address + size, boot_image_read(image, INITRD_MAX, 4) + 1, &initrd,
                          error))
        return false;
    zero_page_write(boot, image, initrd);
    boot->cpu.registers.gpr[X86_RSI] = BOOT_INFO;

    bool is_64_bit = boot_image_read(image, EXTENDED_FLAGS, 2) & EXTENDED_64_BIT;
    if (is_64_bit &&
        enter_unpacked(boot, image, body, initrd.address ? initrd.address : boot->low_ram))
        return true;
    memcpy(boot_claim(boot, address, body.size), body.bytes, body.size);
    boot_store(boot, BOOT_INFO + CODE32_START, 4, address);
    if (is_64_bit)
        boot_enter_long_mode(boot, address + ENTRY_64_OFFSET);
    else
        boot_enter_protected_mode(boot, address);
    return true;
}
