#include "devices/firmware/display.h"
#include "devices/bytes.h"

#include <stdlib.h>
#include <zlib.h>

enum { FORMAT = 8, WIDTH = 16, HEIGHT = 20, STRIDE = 24, BYTES_PER_PIXEL = 4 };
enum { FORMAT_XRGB = 0x34325258 }; /* "XR24" */
enum { CHUNK_HEAD = 8, CHUNK_OVERHEAD = 12, PNG_HEADER_SIZE = 13, PNG_RGB = 2 };

#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"

static bool screen_find(struct screen *screen, struct board *board, const uint8_t *settings,
                        struct error *error)
{
    screen->width = load_be32(settings + WIDTH);
    screen->height = load_be32(settings + HEIGHT);
    screen->stride = load_be32(settings + STRIDE) ?: screen->width * BYTES_PER_PIXEL;
    if (!screen->width || !screen->height)
        return error_set(error, ERR_NO_SCREEN, "the guest has not switched its screen on yet");
    if (load_be32(settings + FORMAT) != FORMAT_XRGB || screen->width > DISPLAY_MAX_SIDE ||
        screen->height > DISPLAY_MAX_SIDE)
        return error_set(error, ERR_NO_SCREEN,
                         "the guest's screen is not 32-bit RGB of at most %d pixels a side",
                         DISPLAY_MAX_SIDE);
    screen->pixels =
        board_ram(board, load_be64(settings),
                  screen->stride * (screen->height - 1) + screen->width * BYTES_PER_PIXEL);
    return screen->pixels ||
           error_set(error, ERR_NO_SCREEN, "the guest has put its screen outside its memory");
}

/* PNG's rows: a byte that says "no filter", then red, green and blue. */
static void convert_rows(const struct screen *screen, uint8_t *out)
{
    for (uint64_t y = 0; y < screen->height; y++) {
        const uint8_t *pixel = screen->pixels + y * screen->stride;
        *out++ = 0;
        for (uint64_t x = 0; x < screen->width; x++, pixel += BYTES_PER_PIXEL)
            for (unsigned channel = 3; channel-- > 0;)
                *out++ = pixel[channel];
    }
}

/* Frames the `size` bytes that follow the chunk's head, and returns the chunk's end. */
static uint8_t *close_chunk(uint8_t *chunk, const char type[4], size_t size)
{
    store_be32(chunk, size);
    memcpy(chunk + 4, type, 4);
    store_be32(chunk + CHUNK_HEAD + size, crc32(0, chunk + 4, (uInt)size + 4));
    return chunk + CHUNK_OVERHEAD + size;
}

static uint8_t *begin_png(uint8_t *png, const struct screen *screen)
{
    uint8_t *chunk = png + sizeof PNG_SIGNATURE - 1, *header = chunk + CHUNK_HEAD;

    memcpy(png, PNG_SIGNATURE, sizeof PNG_SIGNATURE - 1);
    store_be32(header, screen->width);
    store_be32(header + 4, screen->height);
    bytes_store(header + 8, 5, 8 /* bits a channel */ | PNG_RGB << 8);
    return close_chunk(chunk, "IHDR", PNG_HEADER_SIZE);
}

uint8_t *display_encode(const struct screen *screen, size_t *size, struct error *error)
{
    uLong rows_size = (1 + 3 * screen->width) * screen->height, packed = compressBound(rows_size);
    uint8_t *rows = malloc(rows_size + 1), *chunk = NULL;
    uint8_t *png = malloc(sizeof PNG_SIGNATURE + 3 * CHUNK_OVERHEAD + PNG_HEADER_SIZE + packed);
    if (rows && png) {
        convert_rows(screen, rows);
        chunk = begin_png(png, screen);
    }
    if (chunk && compress2(chunk + CHUNK_HEAD, &packed, rows, rows_size, Z_BEST_SPEED) == Z_OK) {
        *size = close_chunk(close_chunk(chunk, "IDAT", packed), "IEND", 0) - png;
    } else {
        free(png);
        png = NULL;
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for a copy of the screen");
    }
    free(rows);
    return png;
}

uint8_t *display_capture(struct board *board, const uint8_t settings[DISPLAY_SETTINGS_SIZE],
                         size_t *size, struct error *error)
{
    struct screen screen = {0};

    if (!screen_find(&screen, board, settings, error) || !screen.pixels)
        return NULL;
    return display_encode(&screen, size, error);
}
