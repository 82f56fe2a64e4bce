/* The fw_cfg ports, through which SeaBIOS and OVMF read numbered items and named files. */
#pragma once

#include "devices/device.h"

enum { FW_CFG_NAME_SIZE = 56, FW_CFG_MAX_FILES = 16, FW_CFG_MAX_ITEMS = 24 };

enum fw_cfg_key { FW_CFG_CPUS = 0x05, FW_CFG_BOOT_MENU = 0x0e, FW_CFG_MAX_CPUS = 0x0f };

struct fw_cfg_item {
    uint16_t key;
    const void *data;
    uint32_t size;
    void *writable;                 /* the same as `data` if the guest may write there, or NULL */
    void (*refresh)(void *context); /* called under the lock before each access; may be NULL */
    void *context;
};

struct fw_cfg_directory {
    uint32_t count; /* this and what follows are big-endian */
    struct {
        uint32_t size;
        uint16_t key, reserved;
        char name[FW_CFG_NAME_SIZE];
    } files[FW_CFG_MAX_FILES];
};

struct fw_cfg {
    struct board *board;
    struct fw_cfg_item items[FW_CFG_MAX_ITEMS];
    unsigned item_count;
    struct fw_cfg_directory directory;

    uv_mutex_t lock;
    uint16_t selected;
    uint32_t offset, dma_high;
};

void fw_cfg_init(struct fw_cfg *fw_cfg, struct board *board);

/* The data stays the caller's. Files get their keys in order, so add new ones last: a saved
 * guest may remember them. */
struct fw_cfg_item *fw_cfg_add(struct fw_cfg *fw_cfg, uint16_t key, const void *data, size_t size);
struct fw_cfg_item *fw_cfg_add_file(struct fw_cfg *fw_cfg, const char *name, const void *data,
                                    size_t size);

void fw_cfg_state(struct fw_cfg *fw_cfg, struct state *state);
void fw_cfg_destroy(struct fw_cfg *fw_cfg);
