/* Multiboot 1. The initrd becomes the only module. */
#include "vmm/boot/loader.h"

#include <string.h>

#include "devices/layout.h"

enum {
    HEADER_MAGIC = 0x1badb002,
    LOADER_MAGIC = 0x2badb002,
    SEARCH_LIMIT = 8192,
    WANTS_UNKNOWN = 0xfff8, /* a video mode, bit 2, is only a preference */
    HAS_ADDRESSES = 1 << 16,
};

struct info {
    uint32_t flags, lower_kib, upper_kib, boot_device, command_line, module_count, modules;
    uint32_t symbols[4], memory_map_size, memory_map;
};

static uint32_t word_at(struct boot_image image, uint64_t header, unsigned index)
{
    return boot_image_read(image, header + 4 * index, 4);
}

static uint32_t header_find(struct boot_image image)
{
    uint32_t at = 0;
    while (at < SEARCH_LIMIT && (word_at(image, at, 0) != HEADER_MAGIC ||
                                 HEADER_MAGIC + word_at(image, at, 1) + word_at(image, at, 2) != 0))
        at += 4;
    return at;
}

bool multiboot_detect(struct boot_image image)
{
    return header_find(image) < SEARCH_LIMIT;
}

static bool flat_load(struct boot *boot, struct boot_image image, uint32_t header, uint64_t *end,
                      struct error *error)
{
    uint32_t header_address = word_at(image, header, 3), address = word_at(image, header, 4);
    uint32_t data_end = word_at(image, header, 5), bss_end = word_at(image, header, 6);
    uint64_t start = header - (uint64_t)(header_address - address);
    uint64_t size = data_end ? data_end - address : image.size - start;
    if (start > header || size > image.size - start)
        return error_set(error, ERR_INVALID_KERNEL,
                         "the kernel is truncated, or its Multiboot addresses are wrong");
    *end = bss_end > address + size ? bss_end : address + size;
    if (!boot_check_room(boot, address, *end - address, error))
        return false;
    memcpy(boot_claim(boot, address, size), image.bytes + start, size);
    return true;
}

static void info_write(struct boot *boot, struct boot_range initrd)
{
    enum { MEMORY = 1 << 0, COMMAND_LINE = 1 << 2, MODULES = 1 << 3, MEMORY_MAP = 1 << 6 };
    struct boot_e820 map[BOOT_E820_MAX];
    unsigned count = boot_memory_map(boot, map), stride = 4 + sizeof *map;
    for (unsigned i = 0; i < count; i++) {
        boot_store(boot, BOOT_MEMORY_MAP + i * stride, 4, sizeof *map);
        memcpy(boot->ram + BOOT_MEMORY_MAP + i * stride + 4, &map[i], sizeof *map);
    }
    boot_store(boot, BOOT_MODULES, 4, initrd.address);
    boot_store(boot, BOOT_MODULES + 4, 4, initrd.address + initrd.size);
    struct info info = {
        .flags = MEMORY | COMMAND_LINE | MODULES | MEMORY_MAP,
        .lower_kib = LAYOUT_LEGACY_START / 1024,
        .upper_kib = (boot->low_ram - LAYOUT_LEGACY_END) / 1024,
        .command_line = BOOT_COMMAND_LINE,
        .module_count = initrd.size > 0,
        .modules = BOOT_MODULES,
        .memory_map_size = count * stride,
        .memory_map = BOOT_MEMORY_MAP,
    };
    memcpy(boot->ram + BOOT_INFO, &info, sizeof info);
}

bool multiboot_load(struct boot *boot, struct boot_image image, struct error *error)
{
    uint32_t header = header_find(image), flags = word_at(image, header, 1);
    bool flat = flags & HAS_ADDRESSES;
    if (flags & WANTS_UNKNOWN)
        return error_set(error, ERR_INVALID_KERNEL,
                         "the kernel needs unknown Multiboot features %#x", flags & WANTS_UNKNOWN);
    if (!flat && !elf_detect(image))
        return error_set(error, ERR_INVALID_KERNEL,
                         "the Multiboot kernel is not x86 ELF and gives no load addresses");
    uint64_t end = 0;
    struct boot_range initrd;
    if (!(flat ? flat_load(boot, image, header, &end, error)
               : elf_load(boot, image, &end, error)) ||
        !boot_load_initrd(boot, end, boot->low_ram, &initrd, error))
        return false;
    info_write(boot, initrd);
    boot_enter_protected_mode(boot, flat ? word_at(image, header, 7) : elf_entry(image));
    boot->cpu.registers.gpr[X86_RAX] = LOADER_MAGIC;
    boot->cpu.registers.gpr[X86_RBX] = BOOT_INFO;
    return true;
}
