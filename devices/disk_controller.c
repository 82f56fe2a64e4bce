#include "devices/disk_controller.h"

#include <stdio.h>
#include <string.h>

#include "devices/block/request.h"

bool disk_set_init(struct disk_set *set, const struct disk_controller_config *config,
                   struct error *error)
{
    if (config->disk_count < 1 || config->disk_count > DISK_CONTROLLER_DISKS_MAX)
        return error_set(error, ERR_INVALID_MACHINE, "a controller takes from 1 to %d disks",
                         DISK_CONTROLLER_DISKS_MAX);
    set->count = config->disk_count;
    memcpy(set->disks, config->disks, set->count * sizeof set->disks[0]);
    return true;
}

void disk_set_drain(const struct disk_set *set)
{
    for (unsigned i = 0; i < set->count; i++)
        block_drain(set->disks[i]);
}

void disk_set_state(const struct disk_set *set, struct state *state, uint32_t tag)
{
    for (unsigned i = 0; i < set->count; i++) {
        uint64_t size = block_size(set->disks[i]);
        if (state_enter(state, tag, i)) {
            state_u64(state, 1, &size);
            state_check(state, size <= block_size(set->disks[i]), "size of a disk");
            state_leave(state);
        }
    }
}

void disk_report_host_full(struct board *board, const struct block *disk)
{
    char detail[128];
    snprintf(detail, sizeof detail, "the host's disk is full, writing %s; make room and resume",
             block_serial(disk));
    board_report(board, BOARD_HOST_FAILURE, detail);
}

void disk_store_text(void *field, size_t size, const char *text)
{
    memset(field, ' ', size);
    memcpy(field, text, strnlen(text, size));
}
