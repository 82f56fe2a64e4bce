/* The parts of devices/device.h that every board shares. */
#include "devices/device.h"

#include <string.h>

bool board_ram_read(struct board *board, uint64_t address, void *data, size_t size)
{
    const void *ram = board_ram(board, address, size);
    if (ram)
        memcpy(data, ram, size);
    return ram;
}

bool board_ram_write(struct board *board, uint64_t address, const void *data, size_t size)
{
    void *ram = board_ram(board, address, size);
    if (ram) {
        memcpy(ram, data, size);
        board_ram_written(board, address, size);
    }
    return ram;
}
