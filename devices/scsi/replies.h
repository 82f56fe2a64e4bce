/* Commands that are answered without the drive. Each fills `reply`, which starts as zeros. */
#pragma once

#include "devices/bytes.h"
#include "devices/scsi/scsi.h"

enum { SCSI_CD_SECTOR_SIZE = 2048, SCSI_SECTORS_MAX = BLOCK_TRANSFER_MAX / BLOCK_SECTOR_SIZE };

struct scsi_reply {
    uint8_t bytes[256];
    uint32_t size;
    uint32_t allowed; /* the command's allocation length */
};

static inline uint32_t scsi_sector_size(const struct block *disk)
{
    return block_is_cdrom(disk) ? SCSI_CD_SECTOR_SIZE : BLOCK_SECTOR_SIZE;
}

static inline uint64_t scsi_sector_count(const struct block *disk)
{
    return block_size(disk) / scsi_sector_size(disk);
}

enum scsi_sense scsi_answer(const struct scsi_command *command, struct scsi_reply *reply);
enum scsi_sense scsi_answer_cdrom(const struct scsi_command *command, struct scsi_reply *reply);
