/* The formats and their names. */
#include "devices/block/image.h"
#include "devices/bytes.h"

static const struct {
    const char *name;
    const struct block_driver *driver;
} formats[] = {
    [BLOCK_RAW] = {"raw", &block_raw},
    [BLOCK_QCOW2] = {"qcow2", &block_qcow2},
    [BLOCK_VDI] = {"vdi", &block_vdi},
    [BLOCK_VMDK] = {"vmdk", &block_vmdk},
    [BLOCK_VHD] = {"vhd", &block_vhd},
    [BLOCK_VHDX] = {"vhdx", &block_vhdx},
    [BLOCK_VMDK_EXTENT] = {"vmdk", &block_vmdk_extent},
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

bool block_has_parent(const struct block_description *description)
{
    return *description->backing_name || *description->parent_id.text;
}
