#include "vmm/window.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "devices/layout.h"
#include "vmm/board.h"

enum { ADDRESS_BITS = 46 };

struct window_piece {
    uint64_t offset, size;
    uint8_t *bytes;
    bool is_shown;
};

void board_region_make_window(struct board_region *region)
{
    struct window *window = &region->board->window;
    assert(!window->region);
    *window = (struct window){.region = region, .address = BOARD_UNMAPPED};
    uv_mutex_init(&window->lock);
}

void window_close(struct window *window)
{
    if (window->region)
        uv_mutex_destroy(&window->lock);
    free(window->pieces);
}

/* False if the engine refuses. */
static bool piece_show(struct window *window, struct window_piece *piece)
{
    struct engine *engine = window->region->board->engine;
    if (window->address == BOARD_UNMAPPED)
        return true;
    struct engine_slot slot = {window->address + piece->offset, piece->size, piece->bytes,
                               .window = true};
    piece->is_shown = engine->ops->map(engine, &slot, &(struct error){0});
    return piece->is_shown;
}

static void piece_hide(struct window *window, struct window_piece *piece)
{
    struct engine *engine = window->region->board->engine;
    if (piece->is_shown)
        engine->ops->unmap(engine, window->address + piece->offset);
    piece->is_shown = false;
}

/* Slots may not overlap, so a window that the guest puts over RAM or firmware shows nothing. */
void window_move(struct window *window, uint64_t address)
{
    const struct memory *memory = &window->region->board->memory;
    bool is_low = address < LAYOUT_HIGH_RAM;
    uint64_t start =
        is_low ? LAYOUT_LOW_RAM_LIMIT : LAYOUT_HIGH_RAM + memory->size - memory->low_size;
    uint64_t end = is_low ? LAYOUT_PCI32_END : UINT64_C(1) << ADDRESS_BITS;
    bool is_clear = address >= start && address < end && window->region->size <= end - address;
    uv_mutex_lock(&window->lock);
    for (size_t i = 0; i < window->count; i++)
        piece_hide(window, &window->pieces[i]);
    window->address = is_clear ? address : BOARD_UNMAPPED;
    for (size_t i = 0; i < window->count; i++)
        piece_show(window, &window->pieces[i]);
    uv_mutex_unlock(&window->lock);
}

/* Of the first piece that ends after `offset`. */
static size_t position_of(const struct window *window, uint64_t offset)
{
    size_t low = 0, high = window->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (window->pieces[middle].offset + window->pieces[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_room(struct window *window)
{
    if (window->count < window->capacity)
        return true;
    size_t capacity = 2 * window->capacity + 16;
    struct window_piece *grown = realloc(window->pieces, capacity * sizeof *grown);
    if (!grown)
        return false;
    window->pieces = grown;
    window->capacity = capacity;
    return true;
}

bool board_region_map(struct board_region *region, uint64_t offset, void *bytes, uint64_t size)
{
    struct window *window = &region->board->window;
    struct window_piece piece = {offset, size, bytes, false};
    if ((offset | size | (uintptr_t)bytes) % HOST_PAGE_SIZE || !size || offset > region->size ||
        size > region->size - offset)
        return false;
    uv_mutex_lock(&window->lock);
    size_t at = position_of(window, offset);
    bool ok = (at == window->count || window->pieces[at].offset >= offset + size) &&
              has_room(window) && piece_show(window, &piece);
    if (ok) {
        memmove(&window->pieces[at + 1], &window->pieces[at],
                (window->count++ - at) * sizeof piece);
        window->pieces[at] = piece;
    }
    uv_mutex_unlock(&window->lock);
    return ok;
}

void board_region_unmap(struct board_region *region, uint64_t offset)
{
    struct window *window = &region->board->window;
    uv_mutex_lock(&window->lock);
    size_t at = position_of(window, offset);
    if (at < window->count && window->pieces[at].offset == offset) {
        piece_hide(window, &window->pieces[at]);
        memmove(&window->pieces[at], &window->pieces[at + 1],
                (--window->count - at) * sizeof *window->pieces);
    }
    uv_mutex_unlock(&window->lock);
}

void board_region_settle(struct board_region *region)
{
    struct engine *engine = region->board->engine;
    if (engine->ops->settle)
        engine->ops->settle(engine);
}
