/* What the card shows, as a picture or as text. The guest may go on drawing meanwhile. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/firmware/display.h"
#include "devices/vga/internal.h"

enum { SEQUENCER_CLOCK = 1, SEQUENCER_FONTS = 3, SEQUENCER_MEMORY = 4 };
enum { CLOCK_8_DOTS = 1, MEMORY_CHAINED = 8 };
enum { CRTC_COLUMNS = 1, CRTC_OVERFLOW = 7, CRTC_CELL = 9, CRTC_CURSOR_TOP, CRTC_CURSOR_BOTTOM };
enum { CRTC_START = 0x0c, CRTC_CURSOR = 0x0e, CRTC_LINES = 0x12, CRTC_STRIDE };
enum { CELL_LINE_MASK = 0x1f, CELL_DOUBLED = 0x80, CURSOR_OFF = 0x20 };
enum { ATTRIBUTE_MODE = 0x10, MODE_GRAPHICS = 1, MODE_LINES = 4, MODE_BLINK = 8, MODE_256 = 0x40 };
enum { COLOUR_TEXT = 0x18000, MONOCHROME_TEXT = 0x10000, CELLS = 16384, GLYPH_SIZE = 32 };

/* Code page 437, below the space and from DEL on. */
static const uint16_t low_letters[] = u" ☺☻♥♦♣♠•◘○◙♂♀♪♫☼►◄↕‼¶§▬↨↑↓→←∟↔▲▼";
static const uint16_t high_letters[] = u"⌂ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧"
                                       u"ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛"
                                       u"┐└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐"
                                       u"▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■"
                                       u" ";

struct view {
    struct vga_registers registers;
    const uint8_t *window, *memory;
    uint64_t columns, rows, cell_width, cell_height; /* of a VGA's own mode */
};

static struct view view_take(struct vga *vga)
{
    uv_mutex_lock(&vga->lock);
    vga_store_bank(vga);
    struct view view = {vga->registers,
                        board_ram(vga->board, VGA_WINDOW, VGA_WINDOW_END - VGA_WINDOW),
                        .memory = vga->memory};
    uv_mutex_unlock(&vga->lock);
    const uint8_t *crtc = view.registers.crtc.values;
    unsigned lines =
        (crtc[CRTC_LINES] | (crtc[CRTC_OVERFLOW] & 2) << 7 | (crtc[CRTC_OVERFLOW] & 0x40) << 3) + 1;
    view.columns = crtc[CRTC_COLUMNS] + 1;
    view.cell_width = view.registers.sequencer.values[SEQUENCER_CLOCK] & CLOCK_8_DOTS ? 8 : 9;
    view.cell_height = (crtc[CRTC_CELL] & CELL_LINE_MASK) + 1;
    view.rows = lines / view.cell_height / (crtc[CRTC_CELL] & CELL_DOUBLED ? 2 : 1);
    return view;
}

static bool is_linear(const struct view *view)
{
    return view->registers.dispi[DISPI_ENABLE] & DISPI_ON;
}

static bool has_own_mode(const struct view *view)
{
    return !is_linear(view) && view->window && view->columns > 1 && view->rows;
}

static bool is_text(const struct view *view)
{
    return has_own_mode(view) && view->columns * view->rows <= CELLS &&
           !(view->registers.attributes.values[ATTRIBUTE_MODE] & MODE_GRAPHICS);
}

/* In cells for text, and in fours of pixels for 256 colours. */
static uint64_t row_start(const struct view *view, uint64_t row)
{
    const uint8_t *crtc = view->registers.crtc.values;
    return load_be16(crtc + CRTC_START) + row * 2 * crtc[CRTC_STRIDE];
}

/* Its letter, and then its colours. */
static const uint8_t *cell_at(const struct view *view, uint64_t place)
{
    return view->window + (view->registers.misc & MISC_COLOUR ? COLOUR_TEXT : MONOCHROME_TEXT) +
           2 * (place % CELLS);
}

static char *letter_append(char *text, uint8_t code)
{
    unsigned letter = code < ' '    ? low_letters[code]
                      : code < 0x7f ? code
                                    : high_letters[code - 0x7f];
    if (letter >= 0x800)
        *text++ = (char)(0xe0 | letter >> 12);
    if (letter >= 0x80)
        *text++ = (char)((letter >= 0x800 ? 0x80 : 0xc0) | (letter >> 6 & 0x3f));
    *text++ = (char)(letter >= 0x80 ? 0x80 | (letter & 0x3f) : letter);
    return text;
}

char *vga_read_text(struct device *device)
{
    struct view view = view_take((struct vga *)device);
    char *text = is_text(&view) ? malloc(view.rows * (3 * view.columns + 1) + 1) : NULL,
         *end = text;
    if (!text)
        return NULL;
    for (uint64_t row = 0; row < view.rows; row++) {
        for (uint64_t column = 0; column < view.columns; column++)
            end = letter_append(end, *cell_at(&view, row_start(&view, row) + column));
        while (end > text && end[-1] == ' ')
            end--;
        *end++ = '\n';
    }
    *end = '\0';
    return text;
}

static uint32_t widen(unsigned value, unsigned bits)
{
    value &= (1u << bits) - 1;
    return value << (8 - bits) | value >> (2 * bits - 8);
}

static uint32_t palette_colour(const struct view *view, uint8_t index)
{
    const uint8_t *colour = view->registers.dac + 3 * (index & view->registers.dac_mask);
    unsigned bits = view->registers.dispi[DISPI_ENABLE] & DISPI_WIDE_DAC ? 8 : 6;
    return widen(colour[0], bits) << 16 | widen(colour[1], bits) << 8 | widen(colour[2], bits);
}

/* A bit of a cell's colours picks one of two fonts. */
static const uint8_t *glyph_of(const struct view *view, const uint8_t *cell)
{
    unsigned fonts = view->registers.sequencer.values[SEQUENCER_FONTS];
    unsigned font =
        cell[1] & 8 ? (fonts >> 1 & 6) | (fonts >> 5 & 1) : (fonts << 1 & 6) | (fonts >> 4 & 1);
    return view->window + (font * 256 + cell[0]) * GLYPH_SIZE;
}

/* The ninth dot is empty, except that it continues the lines of boxes. */
static uint32_t text_pixel(const struct view *view, uint64_t x, uint64_t y)
{
    const uint8_t *crtc = view->registers.crtc.values,
                  *attributes = view->registers.attributes.values;
    uint64_t place = row_start(view, y / view->cell_height) + x / view->cell_width;
    uint64_t line = y % view->cell_height, dot = x % view->cell_width;
    const uint8_t *cell = cell_at(view, place);
    if (dot == 8 && attributes[ATTRIBUTE_MODE] & MODE_LINES && (cell[0] & 0xe0) == 0xc0)
        dot = 7;
    bool is_cursor = place == load_be16(crtc + CRTC_CURSOR) &&
                     !(crtc[CRTC_CURSOR_TOP] & CURSOR_OFF) &&
                     line >= (crtc[CRTC_CURSOR_TOP] & CELL_LINE_MASK) &&
                     line <= (crtc[CRTC_CURSOR_BOTTOM] & CELL_LINE_MASK);
    unsigned background = cell[1] >> 4 & (attributes[ATTRIBUTE_MODE] & MODE_BLINK ? 7 : 15);
    bool is_lit = is_cursor || glyph_of(view, cell)[line] << dot & 0x80;
    return palette_colour(view, attributes[is_lit ? cell[1] & 15 : background] & 0x3f);
}

static uint32_t chained_pixel(const struct view *view, uint64_t x, uint64_t y)
{
    return palette_colour(view, view->window[(4 * row_start(view, y) + x) % VGA_BANK_SIZE]);
}

static uint32_t linear_pixel(const struct view *view, uint64_t x, uint64_t y)
{
    const uint16_t *dispi = view->registers.dispi;
    uint64_t size = min_u64(vga_pixel_size(&view->registers), 4);
    uint64_t offset =
        (y + dispi[DISPI_Y]) * vga_stride(&view->registers) + (x + dispi[DISPI_X]) * size;
    uint32_t value = offset + size <= VGA_MEMORY_SIZE
                         ? (uint32_t)bytes_load(view->memory + offset, (unsigned)size)
                         : 0;
    switch (dispi[DISPI_DEPTH]) {
    case 8: return palette_colour(view, (uint8_t)value);
    case 15: return widen(value >> 10, 5) << 16 | widen(value >> 5, 5) << 8 | widen(value, 5);
    case 16: return widen(value >> 11, 5) << 16 | widen(value >> 5, 6) << 8 | widen(value, 5);
    default: return value;
    }
}

struct picture {
    uint64_t width, height;
    uint32_t (*pixel)(const struct view *view, uint64_t x, uint64_t y); /* NULL for a planar mode */
};

static struct picture picture_of(const struct view *view)
{
    const struct vga_registers *registers = &view->registers;
    if (is_linear(view))
        return (struct picture){registers->dispi[DISPI_WIDTH], registers->dispi[DISPI_HEIGHT],
                                registers->dispi[DISPI_DEPTH] >= 8 ? linear_pixel : NULL};
    if (is_text(view))
        return (struct picture){view->columns * view->cell_width, view->rows * view->cell_height,
                                text_pixel};
    bool is_chained = registers->attributes.values[ATTRIBUTE_MODE] & MODE_256 &&
                      registers->sequencer.values[SEQUENCER_MEMORY] & MEMORY_CHAINED;
    return (struct picture){has_own_mode(view) ? 4 * view->columns : 0, view->rows,
                            is_chained ? chained_pixel : NULL};
}

/* Why it cannot be shown, or NULL. */
static const char *picture_fault(const struct picture *picture)
{
    if (!picture->width || !picture->height)
        return "the guest has not switched its screen on yet";
    if (picture->width * picture->height > VGA_MEMORY_SIZE / sizeof(uint32_t))
        return "the guest's screen has more than 16 million pixels";
    if (!picture->pixel)
        return "the guest's screen is in one of the VGA's planar modes, which Berth cannot show; "
               "choose a text mode, or a VESA mode with 256 colours or more";
    return NULL;
}

uint8_t *vga_screenshot(struct device *device, size_t *size, struct error *error)
{
    struct view view = view_take((struct vga *)device);
    struct picture picture = picture_of(&view);
    const char *fault = picture_fault(&picture);
    if (fault) {
        error_set(error, ERR_NO_SCREEN, "%s", fault);
        return NULL;
    }
    uint32_t *pixels = malloc(picture.width * picture.height * sizeof *pixels);
    if (!pixels) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for a copy of the screen");
        return NULL;
    }
    for (uint64_t y = 0; y < picture.height; y++)
        for (uint64_t x = 0; x < picture.width; x++)
            pixels[y * picture.width + x] = picture.pixel(&view, x, y);
    struct screen screen = {(uint8_t *)pixels, picture.width, picture.height,
                            picture.width * sizeof *pixels};
    uint8_t *png = display_encode(&screen, size, error);
    free(pixels);
    return png;
}
