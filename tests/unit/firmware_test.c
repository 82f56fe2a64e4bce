/* fw_cfg, the variable flash and the frame buffer. Real firmware judges the rest. */
#include "devices/bytes.h"
#include "devices/firmware/display.h"
#include "devices/firmware/flash.h"
#include "devices/firmware/fw_cfg.h"
#include "tests/unit/support/pc.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum { REQUEST = 0x1000, BUFFER = 0x2000, FIRST_FILE = 0x20 << 16 };
enum { READ = 0x02, SKIP = 0x04, SELECT = 0x08, WRITE = 0x10 };

static bool dma(struct pc *pc, uint32_t control, uint64_t address, uint32_t size)
{
    uint8_t *request = board_ram(pc->board, REQUEST, 16);

    bytes_store(request, 8, __builtin_bswap64((uint64_t)control << 32 | size));
    bytes_store(request + 8, 8, __builtin_bswap64(address));
    pc_out(pc, 0x518, 4, __builtin_bswap32(REQUEST));
    return bytes_load(request, 4) == 0;
}

static void fw_cfg_serves_files_by_port_and_by_dma(void **state)
{
    struct pc *pc = *state;
    uint8_t *buffer = board_ram(pc->board, BUFFER, 4096);
    struct fw_cfg fw_cfg = {0};
    char writable[4] = "old";

    fw_cfg_init(&fw_cfg, pc->board);
    fw_cfg_add_file(&fw_cfg, "etc/text", "abcdef", 6);
    fw_cfg_add_file(&fw_cfg, "etc/writable", writable, 4)->writable = writable;
    assert_true(dma(pc, 0x19 << 16 | SELECT | READ, BUFFER, 68));
    assert_memory_equal(buffer, "\0\0\0\2\0\0\0\6\0\x20\0\0etc/text", 21);

    pc_out(pc, 0x510, 2, 0x20);
    assert_int_equal(pc_in(pc, 0x511, 1), 'a');
    assert_true(dma(pc, SKIP, 0, 2));
    assert_true(dma(pc, READ, BUFFER, 8));
    assert_memory_equal(buffer, "def\0\0\0\0", 8);
    assert_int_equal(pc_in(pc, 0x511, 1), 0);

    assert_false(dma(pc, FIRST_FILE | SELECT | READ, BUFFER, UINT32_MAX));
    assert_false(dma(pc, FIRST_FILE | SELECT | WRITE, BUFFER, 4));
    assert_false(dma(pc, (FIRST_FILE + 0x10000) | SELECT | WRITE, BUFFER, 5));
    assert_string_equal(writable, "old");
    assert_true(dma(pc, (FIRST_FILE + 0x10000) | SELECT | WRITE, BUFFER, 4));
    assert_string_equal(writable, "def");
    fw_cfg_destroy(&fw_cfg);
}

#define FLASH 0xffc00000u

static void flash_send(struct pc *pc, uint32_t offset, const char *bytes)
{
    for (; *bytes; bytes++)
        fake_board_write(pc->board, BOARD_MMIO, FLASH + offset, 1, (uint8_t)*bytes);
}

static uint8_t file_byte(int file, off_t offset)
{
    uint8_t byte = 0;

    assert_int_equal(pread(file, &byte, 1, offset), 1);
    return byte;
}

static void flash_fields(void *flash, struct state *state)
{
    flash_state(flash, state);
}

static void flash_changes_reach_the_file(void **state)
{
    struct pc *pc = *state;
    FILE *stream = tmpfile();
    int file = fileno(stream);
    uint8_t bytes[2 * FLASH_BLOCK_SIZE] = {7};
    struct flash flash;
    struct error error;
    size_t size;

    assert_int_equal(write(file, bytes, sizeof bytes), sizeof bytes);
    flash_init(&flash, pc->board, FLASH, bytes, sizeof bytes, file);
    flash_send(pc, 0, "\x50\x70");
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, FLASH, 1), 0);
    flash_send(pc, 0, "\x98");
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, FLASH + 0x11, 1), 'R');
    flash_send(pc, 5000, "\x20\xd0");
    assert_int_equal(file_byte(file, 4095) << 8 | file_byte(file, 4096), 0x00ff);
    flash_send(pc, 4097, "\x10\x20\xff");
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, FLASH + 4095, 4), 0xff20ff00);
    assert_int_equal(file_byte(file, 4097), 0x20);

    /* A restore puts the file back as it was. */
    uint8_t *saved = state_save(flash_fields, &flash, &size, &error);
    assert_int_equal(ftruncate(file, 10), 0);
    assert_true(state_load(flash_fields, &flash, saved, size, &error));
    flash_sync(&flash);
    assert_int_equal(file_byte(file, 4097), 0x20);
    free(saved);
    flash_destroy(&flash);
    fclose(stream);
}

static void a_full_disk_pauses_and_loses_no_variable(void **state)
{
    struct pc *pc = *state;
    FILE *full = fopen("/dev/full", "w"), *freed = tmpfile();
    uint8_t bytes[FLASH_BLOCK_SIZE] = {0};
    struct flash flash;

    flash_init(&flash, pc->board, FLASH, bytes, sizeof bytes, fileno(full));
    flash_send(pc, 9, "\x10x\xff");
    assert_int_equal(fake_board_log(pc->board).event, BOARD_HOST_FAILURE);
    dup2(fileno(freed), fileno(full));
    flash_sync(&flash);
    assert_int_equal(fake_board_log(pc->board).event_count, 1);
    assert_int_equal(file_byte(fileno(freed), 9), 'x');
    flash_destroy(&flash);
    fclose(full);
    fclose(freed);
}

static uint8_t *capture(struct pc *pc, uint64_t address, uint32_t width, uint32_t height,
                        uint32_t stride, size_t *size)
{
    uint32_t fields[] = {address >> 32, address, 0x34325258, 0, width, height, stride};
    struct error error;

    for (unsigned i = 0; i < 7; i++)
        fields[i] = __builtin_bswap32(fields[i]);
    return display_capture(pc->board, (uint8_t *)fields, size, &error);
}

static void a_screen_becomes_a_png_only_if_it_is_in_ram(void **state)
{
    struct pc *pc = *state;
    uint32_t pixels[] = {0x010203, 0x040506, 0xffffff, 0x070809, 0x0a0b0c};
    uint8_t rows[14];
    uLongf rows_size = sizeof rows;
    size_t size;

    board_ram_write(pc->board, BUFFER, pixels, sizeof pixels);
    uint8_t *png = capture(pc, BUFFER, 2, 2, 12, &size);
    assert_int_equal(uncompress(rows, &rows_size, png + 41, size - 57), Z_OK);
    assert_memory_equal(rows, ((uint8_t[]){0, 1, 2, 3, 4, 5, 6, 0, 7, 8, 9, 10, 11, 12}), 14);
    assert_memory_equal(png + size - 8, "IEND\xae\x42\x60\x82", 8);
    free(png);

    assert_null(capture(pc, BUFFER, 0, 0, 0, &size));
    assert_null(capture(pc, BUFFER, 4097, 1, 0, &size));
    assert_null(capture(pc, BUFFER, 2, 4096, UINT32_MAX, &size));
    assert_null(capture(pc, UINT64_MAX - 3, 2, 2, 0, &size));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PC_TEST(fw_cfg_serves_files_by_port_and_by_dma),
        PC_TEST(flash_changes_reach_the_file),
        PC_TEST(a_full_disk_pauses_and_loses_no_variable),
        PC_TEST(a_screen_becomes_a_png_only_if_it_is_in_ram),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
