/* What the kernel formats' loaders share. */
#pragma once

#include "vmm/boot/boot.h"

/* Where loaders keep their records. Kernels go above. */
enum {
    BOOT_GDT = 0x1000,
    BOOT_INFO = 0x2000,
    BOOT_MEMORY_MAP = 0x3000,
    BOOT_MODULES = 0x3800,
    BOOT_PAGE_TABLES = 0x4000, /* six pages */
    BOOT_COMMAND_LINE = 0xa000,
    BOOT_STACK_TOP = 0xc000,
    BOOT_KERNEL_MIN = 0x100000,
};

/* A file's bytes, untrusted. */
struct boot_image {
    const uint8_t *bytes;
    size_t size;
};

struct boot_range {
    uint64_t address, size;
};

struct __attribute__((packed)) boot_e820 {
    uint64_t address, size;
    uint32_t type;
};

enum { BOOT_E820_MAX = 5 };

/* Little-endian, of up to 8 bytes; what lies outside the image reads as 0. */
uint64_t boot_image_read(struct boot_image image, uint64_t offset, unsigned size);

/* The host address of a range above the loaders' records that is about to be written. */
uint8_t *boot_claim(struct boot *boot, uint64_t address, uint64_t size);

/* Into the loaders' records. */
void boot_store(struct boot *boot, uint64_t address, unsigned size, uint64_t value);

unsigned boot_memory_map(const struct boot *boot, struct boot_e820 map[BOOT_E820_MAX]);

/* Fails unless RAM holds a kernel in that range. */
bool boot_check_room(const struct boot *boot, uint64_t address, uint64_t size, struct error *error);

/* Puts the initrd as high as it can lie between `start` and `end`. Without one, its size is 0. */
bool boot_load_initrd(struct boot *boot, uint64_t start, uint64_t end, struct boot_range *initrd,
                      struct error *error);

/* Flat segments; long mode also maps the first 4 GiB one to one. */
void boot_enter_protected_mode(struct boot *boot, uint32_t entry);
void boot_enter_long_mode(struct boot *boot, uint64_t entry);

struct elf_segment {
    uint32_t type;
    uint64_t offset, address, file_size, memory_size; /* the address is physical */
};

enum { ELF_LOAD = 1, ELF_NOTE = 4 };

bool elf_detect(struct boot_image image);
uint64_t elf_entry(struct boot_image image);
unsigned elf_segment_count(struct boot_image image);
/* False if the segment does not lie inside the image. */
bool elf_segment_at(struct boot_image image, unsigned index, struct elf_segment *segment);
/* `*end` is the first address past the kernel. */
bool elf_load(struct boot *boot, struct boot_image image, uint64_t *end, struct error *error);

bool linux_detect(struct boot_image image);
bool linux_load(struct boot *boot, struct boot_image image, struct error *error);

struct linux_placement {
    uint64_t link_address; /* physical */
    uint64_t address, size, alignment;
    bool randomize; /* cleared if the kernel cannot be */
    uint64_t entry;
};

/* Does the work of the kernel's own decompressor, in the place given. False means that the payload
 * is not one it knows; the decompressor then has to run, and may find that place dirty. */
bool linux_unpack(struct boot *boot, struct boot_image payload, struct linux_placement *placement);

/* A random number below `limit`. */
uint64_t boot_random(uint64_t limit);

bool pvh_detect(struct boot_image image);
bool pvh_load(struct boot *boot, struct boot_image image, struct error *error);

bool multiboot_detect(struct boot_image image);
bool multiboot_load(struct boot *boot, struct boot_image image, struct error *error);
