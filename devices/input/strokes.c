#include "devices/input/strokes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SHIFT = 1, NAME_SIZE = 48, MAX_WAIT_SECONDS = 20, MAX_MOVE = 4096, MOVE_STEP = 64 };

const uint8_t stroke_modifier_keys[STROKE_MODIFIERS] = {0x2a, 0x1d, 0x38, 0xdb, 0xb8};

/* A US keyboard, by make code. \1 stands for a key that types nothing. */
static const char *const layout[] = {
    "\1\0331234567890-=\b\tqwertyuiop[]\n\1asdfghjkl;'`\1\\zxcvbnm,./\1\1\1 ",
    "\1\1!@#$%^&*()_+\1\1QWERTYUIOP{}\1\1ASDFGHJKL:\"~\1|ZXCVBNM<>?",
};

static const struct {
    const char *name;
    uint8_t code, modifiers;
} named_keys[] = {
    {"enter", 0x1c, 0},   {"return", 0x1c, 0},     {"esc", 0x01, 0},       {"escape", 0x01, 0},
    {"tab", 0x0f, 0},     {"space", 0x39, 0},      {"backspace", 0x0e, 0}, {"delete", 0xd3, 0},
    {"del", 0xd3, 0},     {"insert", 0xd2, 0},     {"home", 0xc7, 0},      {"end", 0xcf, 0},
    {"pageup", 0xc9, 0},  {"pagedown", 0xd1, 0},   {"up", 0xc8, 0},        {"down", 0xd0, 0},
    {"left", 0xcb, 0},    {"right", 0xcd, 0},      {"menu", 0xdd, 0},      {"capslock", 0x3a, 0},
    {"numlock", 0x45, 0}, {"scrolllock", 0x46, 0}, {"sysrq", 0x54, 0},     {"f1", 0x3b, 0},
    {"f2", 0x3c, 0},      {"f3", 0x3d, 0},         {"f4", 0x3e, 0},        {"f5", 0x3f, 0},
    {"f6", 0x40, 0},      {"f7", 0x41, 0},         {"f8", 0x42, 0},        {"f9", 0x43, 0},
    {"f10", 0x44, 0},     {"f11", 0x57, 0},        {"f12", 0x58, 0},       {"shift", 0x2a, 0},
    {"ctrl", 0x1d, 0},    {"alt", 0x38, 0},        {"win", 0xdb, 0},       {"cmd", 0xdb, 0},
    {"altgr", 0xb8, 0},   {"lt", 0x33, SHIFT},     {"gt", 0x34, SHIFT},
};

static bool character_find(struct stroke *stroke, char character)
{
    for (uint8_t shifted = 0; shifted < 2 && character > 1; shifted++) {
        const char *found = strchr(layout[shifted], character);
        if (found) {
            stroke->code = (uint8_t)(found - layout[shifted]);
            stroke->modifiers |= shifted;
            return true;
        }
    }
    return false;
}

static bool key_find(struct stroke *stroke, const char *name, size_t length)
{
    for (size_t i = 0; i < sizeof named_keys / sizeof *named_keys; i++) {
        if (strlen(named_keys[i].name) == length && !memcmp(named_keys[i].name, name, length)) {
            stroke->code = named_keys[i].code;
            stroke->modifiers |= named_keys[i].modifiers;
            return true;
        }
    }
    return length == 1 && character_find(stroke, *name);
}

/* Such as "ctrl-alt-delete", "ctrl+c" or "ctrl--". */
static bool chord_find(struct stroke *stroke, const char *name)
{
    for (size_t length; *name && name[length = 1 + strcspn(name + 1, "-+")]; name += length + 1) {
        const uint8_t *modifier = key_find(stroke, name, length)
                                      ? memchr(stroke_modifier_keys, stroke->code, STROKE_MODIFIERS)
                                      : NULL;
        if (!modifier)
            return false;
        stroke->modifiers |= 1 << (modifier - stroke_modifier_keys);
    }
    return key_find(stroke, name, strlen(name));
}

static bool add(struct strokes *strokes, struct stroke stroke, struct error *error)
{
    if (strokes->count == STROKES_MAX)
        return error_set(error, ERR_INVALID_FIELD, "at most %d keys can wait to be typed",
                         STROKES_MAX);
    strokes->list[strokes->count++] = stroke;
    return true;
}

/* Whether the text is just `count` numbers, none further from zero than `limit`. */
static bool numbers_read(const char *text, long *numbers, unsigned count, long limit)
{
    for (unsigned i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtol(text + (i && *text == ','), &end, 10);
        if (end == text || !isdigit((unsigned char)end[-1]) || numbers[i] < -limit ||
            numbers[i] > limit)
            return false;
        text = end;
    }
    return !*text;
}

static int8_t step_take(long *distance)
{
    long step = *distance > MOVE_STEP ? MOVE_STEP : *distance < -MOVE_STEP ? -MOVE_STEP : *distance;
    *distance -= step;
    return (int8_t)step;
}

static bool move_add(struct strokes *strokes, const char *numbers, struct error *error)
{
    long by[2];
    if (!numbers_read(numbers, by, 2, MAX_MOVE))
        return error_set(error, ERR_INVALID_FIELD,
                         "write a movement as <move RIGHT DOWN>, each from -%d to %d", MAX_MOVE,
                         MAX_MOVE);
    while (by[0] || by[1]) {
        struct stroke stroke = {STROKE_MOVE, .right = step_take(by), .down = step_take(by + 1)};
        if (!add(strokes, stroke, error))
            return false;
    }
    return true;
}

static bool wait_add(struct strokes *strokes, const char *number, struct error *error)
{
    long seconds = 1;
    if (*number && (!numbers_read(number, &seconds, 1, MAX_WAIT_SECONDS) || seconds < 1))
        return error_set(error, ERR_INVALID_FIELD, "write a pause as <wait SECONDS>, from 1 to %d",
                         MAX_WAIT_SECONDS);
    return add(strokes, (struct stroke){STROKE_WAIT, .code = (uint8_t)seconds}, error);
}

/* `text` follows the opening bracket. */
static bool bracketed_add(struct strokes *strokes, const char *text, struct error *error)
{
    char name[NAME_SIZE] = "";
    size_t length = 0;
    for (; length + 1 < sizeof name && text[length] != '>' && isprint((uint8_t)text[length]);
         length++)
        name[length] = (char)tolower(text[length]);

    struct stroke stroke = {.kind = STROKE_KEY};
    if (text[length] == '>') {
        if (strncmp(name, "move", 4) == 0)
            return move_add(strokes, name + 4, error);
        if (strncmp(name, "wait", 4) == 0)
            return wait_add(strokes, name + 4, error);
        if (strcmp(name, "click") == 0 || strcmp(name, "rightclick") == 0)
            return add(strokes, (struct stroke){STROKE_CLICK, .code = *name == 'c' ? 1 : 2}, error);
        if (chord_find(&stroke, name))
            return add(strokes, stroke, error);
    }
    return error_set(error, ERR_INVALID_FIELD,
                     "there is no key <%s>; write <lt> for the character <, or use --literal",
                     name);
}

static bool character_add(struct strokes *strokes, char character, size_t offset,
                          struct error *error)
{
    struct stroke stroke = {.kind = STROKE_KEY};
    if (!character_find(&stroke, character == '\r' ? '\n' : character))
        return error_set(error, ERR_INVALID_FIELD,
                         "byte %u of the text is not on a US keyboard, which types only ASCII",
                         (unsigned)offset + 1);
    return add(strokes, stroke, error);
}

bool strokes_parse(struct strokes *strokes, const char *text, bool literal, struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    uint32_t before = strokes->count;
    const char *at = text + (strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0);

    for (; *at; at++) {
        bool bracketed = *at == '<' && !literal;
        at += at[0] == '\r' && at[1] == '\n';
        if (!(bracketed ? bracketed_add(strokes, at + 1, error)
                        : character_add(strokes, *at, (size_t)(at - text), error))) {
            strokes->count = before;
            return false;
        }
        at += bracketed ? strcspn(at, ">") : 0;
    }
    return true;
}
