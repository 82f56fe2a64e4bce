/* Telling the formats apart. */
#include "devices/block/image.h"
#include "devices/bytes.h"

static const struct {
    const char *name;
    const struct block_driver *driver;
} formats[] = {
    [BLOCK_RAW] = {"raw", &block_raw}, [BLOCK_QCOW2] = {"qcow2", &block_qcow2},
    [BLOCK_VDI] = {"vdi", &block_vdi}, [BLOCK_VMDK] = {"vmdk", &block_vmdk},
    [BLOCK_VHD] = {"vhd", &block_vhd}, [BLOCK_VHDX] = {"vhdx", &block_vhdx},
};

#define MAGIC(offset, text) offset, text, sizeof(text) - 1

/* Files with a `refusal` would otherwise pass for raw disks that never boot. */
static const struct {
    size_t offset;
    const char *bytes;
    size_t size;
    enum block_format format;
    const char *refusal;
} signatures[] = {
    {MAGIC(0, "QFI\xfb"), BLOCK_QCOW2, NULL},
    {MAGIC(64, "\x7f\x10\xda\xbe"), BLOCK_VDI, NULL},
    {MAGIC(0, "KDMV"), BLOCK_VMDK, NULL},
    {MAGIC(0, "conectix"), BLOCK_VHD, NULL},
    {MAGIC(0, "vhdxfile"), BLOCK_VHDX, NULL},
    {MAGIC(0, "# Disk DescriptorFile"), 0, "a VMDK descriptor; give the file that holds the data"},
    {MAGIC(0, "COWD"), 0, "an ESX snapshot"},
    {MAGIC(0, "QED\0"), 0, "the QED format"},
    {MAGIC(0, "\x1f\x8b\x08"), 0, "a gzip file; unpack it first"},
    {MAGIC(0, "\3757zXZ\0"), 0, "an xz file; unpack it first"},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), 0, "a zstd file; unpack it first"},
    {MAGIC(4, "1AY&SY"), 0, "a bzip2 file; unpack it first"},
    {MAGIC(0, "PK\3\4"), 0, "a zip file; unpack it first"},
};

const char *block_format_name(enum block_format format)
{
    return formats[format].name;
}

const struct block_driver *block_format_driver(enum block_format format)
{
    return formats[format].driver;
}

bool block_format_is_writable(enum block_format format)
{
    return formats[format].driver->write != NULL;
}

bool block_format_parse(const char *name, enum block_format *format)
{
    if (strcmp(name, "vpc") == 0) /* as qcow2 headers spell it */
        name = "vhd";
    for (size_t i = 0; i < sizeof formats / sizeof formats[0]; i++) {
        if (strcmp(name, formats[i].name) == 0) {
            *format = (enum block_format)i;
            return true;
        }
    }
    return false;
}

bool block_format_detect(uv_file file, enum block_format *format, struct error *error)
{
    struct block_file opened;
    if (!block_file_open(&opened, file, error))
        return false;
    char first[BLOCK_SECTOR_SIZE], last[BLOCK_SECTOR_SIZE];
    uint64_t last_offset = opened.size - min_u64(opened.size, sizeof last);
    bool ok = block_file_read(&opened, 0, BLOCK_DATA(first, sizeof first), error) &&
              block_file_read(&opened, last_offset, BLOCK_DATA(last, sizeof last), error);
    block_file_close(&opened);
    if (!ok)
        return false;
    for (size_t i = 0; i < sizeof signatures / sizeof signatures[0]; i++) {
        if (memcmp(first + signatures[i].offset, signatures[i].bytes, signatures[i].size) == 0) {
            *format = signatures[i].format;
            return !signatures[i].refusal || block_unsupported(error, signatures[i].refusal);
        }
    }
    *format = memcmp(last, "conectix", 8) == 0 ? BLOCK_VHD : BLOCK_RAW;
    return true;
}
