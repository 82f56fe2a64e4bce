/* Disk images and kernels. As those are large and mostly empty, an input is a file's size and then
 * pieces of it, each behind its offset and length. */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/boot/firmware.h"
#include "daemon/images/guest_kernel.h"
#include "daemon/images/sysprep.h"
#include "devices/block/fs/crc.h"
#include "devices/block/image.h"
#include "host/pages.h"
#include "tests/fuzz/support/input.h"
#include "vmm/boot/boot.h"
#include "vmm/x86/model.h"

enum { MAX_FILE = 64 << 20, PROBE_SIZE = 3 * BLOCK_SECTOR_SIZE, RAM_SIZE = 32 << 20 };

static void crc_mend(uv_file file, off_t offset, const char *signature, size_t size)
{
    static uint8_t bytes[64 << 10];
    if (size < 8 || size > sizeof bytes || pread(file, bytes, size, offset) != (ssize_t)size ||
        memcmp(bytes, signature, 4) != 0)
        return;
    store_le32(bytes + 4, 0);
    store_le32(bytes + 4, ~fs_crc32c(UINT32_MAX, bytes, size));
    require(pwrite(file, bytes, 8, offset) == 8, "cannot mend a checksum");
}

/* Its headers and the first entries of its log, where qemu-img puts that. */
static void vhdx_mend(uv_file file)
{
    crc_mend(file, 64 << 10, "head", 4096);
    crc_mend(file, 128 << 10, "head", 4096);
    for (off_t entry = 1 << 20; entry < (1 << 20) + 8 * 4096; entry += 4096) {
        uint32_t size = 0;
        if (pread(file, &size, sizeof size, entry + 8) == sizeof size)
            crc_mend(file, entry, "loge", size);
    }
}

static uv_file file_make(struct input input)
{
    uv_file file = memfd_create("image", 0);
    uint64_t size = input_number(&input, 4) % MAX_FILE;

    while (input.size) {
        off_t offset = (off_t)(input_number(&input, 4) % MAX_FILE);
        struct input piece = input_piece(&input, 1);
        require(pwrite(file, piece.bytes, piece.size, offset) >= 0, "cannot fill the file");
    }
    require(ftruncate(file, (off_t)size) == 0, "cannot size the file");
    vhdx_mend(file);
    return file;
}

/* What a damaged image gives back is its own affair. */
static void image_use(struct block_image *image)
{
    uint8_t bytes[PROBE_SIZE] = {0};
    uint64_t size = align_down(image->description.size, BLOCK_SECTOR_SIZE);
    uint64_t last = size - sizeof bytes;
    const uint64_t offsets[] = {0, 3584, 65024, 1 << 20, align_down(last / 2, 512), last};
    struct error error;

    for (size_t i = 0; i < sizeof offsets / sizeof *offsets && size >= sizeof bytes; i++) {
        uint64_t offset = min_u64(offsets[i], last);
        block_image_read(image, offset, BLOCK_DATA(bytes, sizeof bytes), &error);
        if (image->writable && i % 3)
            image->driver->write(image, offset, BLOCK_DATA(bytes, sizeof bytes), &error);
        else if (image->writable)
            image->driver->clear(image, offset, min_u64(size - offset, 8192), i, &error);
    }
    if (image->writable && image->driver->grow(image, size + (1 << 20), &error))
        image->driver->flush(image, &error);
}

static void try_as_disk(struct block_layer layer)
{
    struct chain chain = {.layers = {layer}, .count = 1};
    struct block_description description;
    const char *firmware = NULL;
    struct error error;

    block_layer_glance(layer, &description, &error);
    struct block_image *image = block_chain_open(&layer, 1, layer.format == BLOCK_QCOW2, &error)
                                    ?: block_chain_open(&layer, 1, false, &error);
    if (!image)
        return;
    chain.size = image->description.size;
    image_use(image);
    block_image_close(image);
    firmware_detect(&chain, &firmware, &error);
}

static void try_as_kernel(uv_file file)
{
    static struct x86_model model;
    struct error error;
    struct boot boot = {.ram = host_pages_allocate(RAM_SIZE),
                        .low_ram = RAM_SIZE,
                        .kernel = file,
                        .initrd = file,
                        .extra_initrd = -1,
                        .append = "quiet"};

    require(model.cpus || x86_model_init(&model, 1, NULL, 0, &error), error.message);
    x86_cpu_state_reset(&boot.cpu, &model, 0);
    boot_load(&boot, &error);
    host_pages_free(boot.ram, RAM_SIZE);
}

static void try_as_guest_disk(struct block_layer layer)
{
    struct error error;
    struct guest_kernel kernel;
    json_t *warnings = json_array();

    guest_kernel_load(&layer, 1, &kernel, &error);
    guest_kernel_free(&kernel);
    sysprep_run(layer, warnings, &error);
    json_decref(warnings);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct block_layer layer = {file_make((struct input){bytes, size}), BLOCK_RAW};

    if (block_format_detect(layer.file, &layer.format, &(struct error){0}))
        try_as_disk(layer);
    if (layer.format == BLOCK_RAW) {
        try_as_kernel(layer.file);
        try_as_guest_disk(layer);
    }
    close(layer.file);
    return 0;
}
