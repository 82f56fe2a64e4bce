#include "vmm/boot/loader.h"

#include <stdlib.h>
#include <string.h>

#include "devices/layout.h"
#include "host/descriptor.h"
#include "vmm/x86/apic_registers.h"
#include "vmm/x86/arch.h"

enum {
    MAX_KERNEL = 1 << 30,
    ARCHIVE_ALIGNMENT = 4, /* of each archive in an initramfs */
    E820_RAM = 1,
    E820_RESERVED = 2,
    CODE_SELECTOR = 0x10, /* as Linux's boot protocol has them */
    DATA_SELECTOR = 0x18,
    TASK_SELECTOR = 0x20,
};

uint64_t boot_image_read(struct boot_image image, uint64_t offset, unsigned size)
{
    uint64_t value = 0;
    if (offset < image.size && size <= image.size - offset)
        memcpy(&value, image.bytes + offset, size);
    return value;
}

uint8_t *boot_claim(struct boot *boot, uint64_t address, uint64_t size)
{
    if (boot->wrote)
        boot->wrote(boot->context, address, size);
    return boot->ram + address;
}

void boot_store(struct boot *boot, uint64_t address, unsigned size, uint64_t value)
{
    memcpy(boot->ram + address, &value, size);
}

uint64_t boot_random(uint64_t limit)
{
    uint64_t value = 0;
    uv_random(NULL, NULL, &value, sizeof value, 0, NULL);
    return value % limit;
}

unsigned boot_memory_map(const struct boot *boot, struct boot_e820 map[BOOT_E820_MAX])
{
    map[0] = (struct boot_e820){0, LAYOUT_LEGACY_START, E820_RAM};
    map[1] = (struct boot_e820){LAYOUT_LEGACY_START, LAYOUT_LEGACY_END - LAYOUT_LEGACY_START,
                                E820_RESERVED};
    map[2] = (struct boot_e820){LAYOUT_LEGACY_END, boot->low_ram - LAYOUT_LEGACY_END, E820_RAM};
    map[3] = (struct boot_e820){LAYOUT_ECAM, LAYOUT_ECAM_SIZE, E820_RESERVED};
    map[4] = (struct boot_e820){LAYOUT_HIGH_RAM, boot->high_ram, E820_RAM};
    return boot->high_ram ? 5 : 4;
}

bool boot_check_room(const struct boot *boot, uint64_t address, uint64_t size, struct error *error)
{
    if (address < BOOT_KERNEL_MIN || address > LAYOUT_LOW_RAM_LIMIT ||
        size > LAYOUT_LOW_RAM_LIMIT - address)
        return error_set(error, ERR_INVALID_KERNEL,
                         "the kernel wants %llu bytes at %#llx, not between 1 MiB and 2 GiB",
                         (unsigned long long)size, (unsigned long long)address);
    if (address + size > boot->low_ram)
        return error_set(error, ERR_MEMORY_TOO_SMALL, "the kernel needs at least %u MiB of memory",
                         (unsigned)((address + size) >> 20) + 1);
    return true;
}

bool boot_load_initrd(struct boot *boot, uint64_t start, uint64_t end, struct boot_range *initrd,
                      struct error *error)
{
    *initrd = (struct boot_range){0};
    if (boot->initrd < 0)
        return true;
    uint64_t size, extra_size = 0;
    if (!descriptor_size(boot->initrd, &size, "the initrd", error))
        return false;
    if (boot->extra_initrd >= 0 &&
        !descriptor_size(boot->extra_initrd, &extra_size, "the extra initrd", error))
        return false;
    uint64_t extra_offset = size + -size % ARCHIVE_ALIGNMENT;
    initrd->size = extra_size ? extra_offset + extra_size : size;
    end = end < boot->low_ram ? end : boot->low_ram;
    if (start + initrd->size + X86_PAGE_SIZE > end)
        return error_set(error, ERR_MEMORY_TOO_SMALL,
                         "the kernel and the initrd need %llu MiB of memory below 2 GiB",
                         (unsigned long long)((start + initrd->size + X86_PAGE_SIZE) >> 20) + 1);
    initrd->address = (end - initrd->size) & -(uint64_t)X86_PAGE_SIZE;
    uint8_t *bytes = boot_claim(boot, initrd->address, initrd->size);
    if (!descriptor_read(boot->initrd, bytes, size, 0, "the initrd", error))
        return false;
    return !extra_size || descriptor_read(boot->extra_initrd, bytes + extra_offset, extra_size, 0,
                                          "the extra initrd", error);
}

static struct x86_segment flat_segment(struct boot *boot, uint16_t selector, uint16_t attributes)
{
    attributes |= X86_SEGMENT_CODE_OR_DATA | X86_SEGMENT_PRESENT | X86_SEGMENT_GRANULAR;
    boot_store(boot, BOOT_GDT + selector, 8, 0x000f00000000ffffull | (uint64_t)attributes << 40);
    return (struct x86_segment){0, UINT32_MAX, selector, attributes};
}

void boot_enter_protected_mode(struct boot *boot, uint32_t entry)
{
    enum { CODE = 0xb, DATA = 0x3, BUSY_TASK = 0xb };
    struct x86_registers *registers = &boot->cpu.registers;
    for (unsigned i = 0; i < X86_SEGMENTS; i++)
        registers->segment[i] = flat_segment(boot, DATA_SELECTOR, DATA | X86_SEGMENT_BIG);
    registers->segment[X86_CS] = flat_segment(boot, CODE_SELECTOR, CODE | X86_SEGMENT_BIG);
    registers->task = (struct x86_segment){0, 0x67, TASK_SELECTOR, BUSY_TASK | X86_SEGMENT_PRESENT};
    registers->gdt = (struct x86_table){BOOT_GDT, TASK_SELECTOR + 15};
    registers->idt = (struct x86_table){0};
    registers->cr0 = X86_CR0_PE | X86_CR0_ET;
    registers->gpr[X86_RSP] = BOOT_STACK_TOP;
    registers->rip = entry;
}

void boot_enter_long_mode(struct boot *boot, uint64_t entry)
{
    enum { CODE = 0xb, WRITABLE = 0x3, LARGE = 0x80 };
    const uint64_t top = BOOT_PAGE_TABLES, upper = top + X86_PAGE_SIZE,
                   directories = upper + X86_PAGE_SIZE;
    boot_store(boot, top, 8, upper | WRITABLE);
    for (uint64_t i = 0; i < 4; i++)
        boot_store(boot, upper + 8 * i, 8, (directories + i * X86_PAGE_SIZE) | WRITABLE);
    for (uint64_t i = 0; i < 4 * 512; i++)
        boot_store(boot, directories + 8 * i, 8, i << 21 | LARGE | WRITABLE);

    struct x86_registers *registers = &boot->cpu.registers;
    boot_enter_protected_mode(boot, 0);
    registers->segment[X86_CS] = flat_segment(boot, CODE_SELECTOR, CODE | X86_SEGMENT_LONG);
    registers->cr0 |= X86_CR0_PG;
    registers->cr3 = top;
    registers->cr4 = X86_CR4_PAE;
    registers->efer = X86_EFER_LME | X86_EFER_LMA;
    registers->rip = entry;
}

/* Firmware leaves RAM cached, and the PIC and NMI wired through the local APIC. */
static void cpu_prepare(struct x86_cpu_state *cpu)
{
    enum { MTRRS_ON_WRITE_BACK = 0x806 };
    cpu->registers.msr.mtrr_default = MTRRS_ON_WRITE_BACK;
    cpu->apic.registers[APIC_SVR] = APIC_SVR_ENABLED | 0xff;
    cpu->apic.registers[APIC_LVT_LINT0] = APIC_DELIVER_EXTINT;
    cpu->apic.registers[APIC_LVT_LINT1] = APIC_DELIVER_NMI;
}

static bool image_load(struct boot *boot, struct boot_image image, struct error *error)
{
    if (linux_detect(image))
        return linux_load(boot, image, error);
    if (pvh_detect(image))
        return pvh_load(boot, image, error);
    if (multiboot_detect(image))
        return multiboot_load(boot, image, error);
    return error_set(
        error, ERR_INVALID_KERNEL,
        "the kernel is not a bzImage, an ELF file with a PVH note or a Multiboot image");
}

bool boot_load(struct boot *boot, struct error *error)
{
    uint64_t size;
    if (!descriptor_size(boot->kernel, &size, "the kernel", error))
        return false;
    if (size > MAX_KERNEL)
        return error_set(error, ERR_INVALID_KERNEL, "the kernel is over 1 GiB");
    uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    cpu_prepare(&boot->cpu);
    boot_claim(boot, 0, BOOT_STACK_TOP);
    memcpy(boot->ram + BOOT_COMMAND_LINE, boot->append, strlen(boot->append) + 1);
    bool loaded = descriptor_read(boot->kernel, bytes, size, 0, "the kernel", error) &&
                  image_load(boot, (struct boot_image){bytes, size}, error);
    free(bytes);
    return loaded;
}
