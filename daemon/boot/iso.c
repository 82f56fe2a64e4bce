/* ECMA-119. Names are stored in upper case, which Linux and the BSDs show in lower case. */
#include "daemon/boot/iso.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { SECTOR = 2048, PATH_TABLE_SIZE = 10 };

/* Sectors. */
enum { PRIMARY = 16, TERMINATOR, LITTLE_PATH_TABLE, BIG_PATH_TABLE, ROOT, FIRST_FILE };

static void put_little(uint8_t *at, unsigned size, uint32_t value)
{
    for (unsigned i = 0; i < size; i++)
        at[i] = value >> 8 * i;
}

static void put_big(uint8_t *at, unsigned size, uint32_t value)
{
    for (unsigned i = 0; i < size; i++)
        at[size - 1 - i] = value >> 8 * i;
}

static void put_both(uint8_t *at, unsigned size, uint32_t value)
{
    put_little(at, size, value);
    put_big(at + size, size, value);
}

/* Returns its length. A folder's name is the one byte 0 for itself, or 1 for its parent. */
static unsigned directory_record_write(uint8_t *at, const char *name, bool folder, uint32_t sector,
                                       uint32_t size)
{
    unsigned length = folder ? 1 : strlen(name);
    for (unsigned i = 0; i < length; i++)
        at[33 + i] = toupper((unsigned char)name[i]);
    if (!folder) {
        if (!strchr(name, '.'))
            at[33 + length++] = '.';
        at[33 + length++] = ';';
        at[33 + length++] = '1';
    }
    at[0] = (33 + length + 1) & ~1u;
    put_both(at + 2, 4, sector);
    put_both(at + 10, 4, size);
    at[18] = 100; /* 1 January 2000 */
    at[19] = at[20] = 1;
    at[25] = folder ? 2 : 0;
    put_both(at + 28, 2, 1);
    at[32] = length;
    return at[0];
}

static void descriptors_write(uint8_t *image, const char *label, uint32_t sectors)
{
    static const uint8_t signature[] = {'C', 'D', '0', '0', '1', 1};
    uint8_t *primary = image + PRIMARY * SECTOR, *terminator = image + TERMINATOR * SECTOR;
    primary[0] = 1;
    memcpy(primary + 1, signature, sizeof signature);
    memset(primary + 8, ' ', 64);
    memcpy(primary + 40, label, strnlen(label, 32));
    put_both(primary + 80, 4, sectors);
    put_both(primary + 120, 2, 1); /* volume 1 of 1 */
    put_both(primary + 124, 2, 1);
    put_both(primary + 128, 2, SECTOR);
    put_both(primary + 132, 4, PATH_TABLE_SIZE);
    put_little(primary + 140, 4, LITTLE_PATH_TABLE);
    put_big(primary + 148, 4, BIG_PATH_TABLE);
    directory_record_write(primary + 156, "", true, ROOT, SECTOR);
    memset(primary + 190, ' ', 623);
    for (unsigned date = 0; date < 4; date++)
        memset(primary + 813 + 17 * date, '0', 16);
    primary[881] = 1;
    terminator[0] = 255;
    memcpy(terminator + 1, signature, sizeof signature);
}

static void path_table_write(uint8_t *at, __typeof__(put_big) *put)
{
    at[0] = 1;
    put(at + 2, 4, ROOT);
    put(at + 6, 2, 1);
}

static uint32_t sectors_of(const struct iso_file *file)
{
    return (file->size + SECTOR - 1) / SECTOR;
}

uint8_t *iso_create(const char *label, const struct iso_file *files, unsigned count, size_t *size)
{
    enum { MIN_SECTORS = 64 }; /* blkid and readers look ahead */
    uint32_t sectors = FIRST_FILE + MIN_SECTORS;
    for (unsigned i = 0; i < count; i++)
        sectors += sectors_of(&files[i]);
    *size = (size_t)sectors * SECTOR;
    uint8_t *image = count <= ISO_MAX_FILES ? calloc(1, *size) : NULL;
    if (!image)
        return NULL;
    descriptors_write(image, label, sectors);
    path_table_write(image + LITTLE_PATH_TABLE * SECTOR, put_little);
    path_table_write(image + BIG_PATH_TABLE * SECTOR, put_big);
    uint8_t *record = image + ROOT * SECTOR;
    record += directory_record_write(record, "", true, ROOT, SECTOR);
    record += directory_record_write(record, "\1", true, ROOT, SECTOR);
    for (uint32_t i = 0, sector = FIRST_FILE; i < count; sector += sectors_of(&files[i++])) {
        record += directory_record_write(record, files[i].name, false, sector, files[i].size);
        memcpy(image + (size_t)sector * SECTOR, files[i].bytes, files[i].size);
    }
    return image;
}
