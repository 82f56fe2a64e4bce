/* What a user asks to have typed, as strokes: each presses and releases one key or button with its
 * modifiers, moves the mouse, or waits. docs/screen.md has the notation. */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum { STROKES_MAX = 16384 };

/* A key is its make code in scan code set 1, with this bit for the prefix 0xe0. */
enum { KEY_EXTENDED = 0x80 };

enum { STROKE_MODIFIERS = 5 };
extern const uint8_t stroke_modifier_keys[STROKE_MODIFIERS]; /* by bit */

enum stroke_kind { STROKE_KEY, STROKE_CLICK, STROKE_MOVE, STROKE_WAIT, STROKE_KINDS };

/* Saved as it is. */
struct stroke {
    uint8_t kind;
    uint8_t code;      /* a key, the mouse's buttons, or seconds */
    uint8_t modifiers; /* of a key */
    int8_t right, down;
};

struct strokes {
    uint32_t count;
    struct stroke list[STROKES_MAX];
};

/* Appends all of the text or nothing. With `literal`, angle brackets are ordinary characters. */
bool strokes_parse(struct strokes *strokes, const char *text, bool literal, struct error *error);
