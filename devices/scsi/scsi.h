/* A SCSI disk or CD-ROM drive, apart from whatever carries its commands. */
#pragma once

#include "devices/block/request.h"
#include "devices/dma.h"

enum { SCSI_CDB_SIZE = 16, SCSI_SENSE_SIZE = 18, SCSI_UNMAP_RANGES_MAX = 255 };

/* Key, additional code and qualifier, from the high byte down. */
enum scsi_sense {
    SCSI_GOOD = 0,
    SCSI_WRITE_ERROR = 0x030c00,
    SCSI_READ_ERROR = 0x031100,
    SCSI_LIST_LENGTH_ERROR = 0x051a00,
    SCSI_INVALID_OPCODE = 0x052000,
    SCSI_OUT_OF_RANGE = 0x052100,
    SCSI_INVALID_FIELD = 0x052400,
    SCSI_NO_SUCH_UNIT = 0x052500,
    SCSI_INVALID_PARAMETER = 0x052600,
    SCSI_SAVING_UNSUPPORTED = 0x053900,
    SCSI_NO_RESOURCES = 0x055503,
    SCSI_WRITE_PROTECTED = 0x072700,
};

/* Reuse one, zeroed at first, and free it at the end. */
struct scsi_command {
    struct block_request request; /* the transport sets `finished` and `owner` */

    struct board *board;
    struct block *disk;
    bool wrong_unit; /* addressed to a unit other than 0, the only one */
    uint8_t cdb[SCSI_CDB_SIZE];
    const struct dma_list *to_device, *from_device;
    uint32_t to_device_start, from_device_start; /* where the data is in each */
    enum scsi_sense earlier_sense;               /* for REQUEST SENSE */

    enum scsi_sense sense;
    uint32_t transferred;
    bool overrun; /* the buffers are too small for the command */

    struct dma_list data;
    void *scratch;
};

/* Returns true if the command is over, and otherwise the request's `finished` will come. */
bool scsi_start(struct scsi_command *command);

/* Call from `finished`. False means that the host's disk is full: run the command again later. */
bool scsi_finish(struct scsi_command *command);

void scsi_format_sense(enum scsi_sense sense, uint8_t data[SCSI_SENSE_SIZE]);
void scsi_command_free(struct scsi_command *command);
