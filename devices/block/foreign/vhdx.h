/* What the files of the VHDX driver share. */
#pragma once

#include "devices/block/image.h"

/* The signature is followed by a CRC-32C of the whole, in which that field counts as zero. */
bool vhdx_is_intact(const uint8_t *bytes, size_t size, const char *signature);

/* From now on, the image's file reads as if its log had been replayed. Nothing is written. */
bool vhdx_log_replay(struct block_image *image, const uint8_t *guid, uint64_t offset, size_t size,
                     struct error *error);
void vhdx_log_close(struct block_image *image);
