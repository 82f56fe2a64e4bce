/* Linux's swap space, which keeps pages of a guest's memory after the guest has stopped. */
#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum { AT_LAST_PAGE = 1028, AT_SIGNATURE = SWAP_HEADER_SIZE - 10, SIGNATURE_SIZE = 10 };

#define SIGNATURE "SWAPSPACE2"
#define SIGNATURE_HIBERNATED "S1SUSPEND"

bool swap_is_header(const uint8_t page[static SWAP_HEADER_SIZE])
{
    return memcmp(page + AT_SIGNATURE, SIGNATURE, SIGNATURE_SIZE) == 0 ||
           memcmp(page + AT_SIGNATURE, SIGNATURE_HIBERNATED, SIGNATURE_SIZE) == 0;
}

bool swap_reset_header(const struct volume *volume, uint64_t offset, struct error *error)
{
    return volume_write(volume, offset + AT_SIGNATURE, SIGNATURE, SIGNATURE_SIZE, error);
}

bool swap_erase_unused(const struct volume *volume, struct error *error)
{
    uint8_t last_page[4];
    if (!volume_read(volume, AT_LAST_PAGE, last_page, sizeof last_page, error))
        return false;
    if (!swap_reset_header(volume, 0, error))
        return false;
    uint64_t size = (uint64_t)load_le32(last_page) * SWAP_HEADER_SIZE;
    return volume_erase(volume, SWAP_HEADER_SIZE, min_u64(size, volume->size - SWAP_HEADER_SIZE),
                        error);
}
