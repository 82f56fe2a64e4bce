/* A guest's names are bytes. One that Windows forbids, or that is no part of valid UTF-8, is stored
 * as U+F000 plus its value, where WSL and Cygwin keep them too. */
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "host/windows/shares/private.h"

/* The escape of "/", which no guest's name has. */
#define HIDDEN_PREFIX L".berth\xF02F"

enum { ESCAPE = 0xF000, PREFIX_UNITS = ARRAYSIZE(HIDDEN_PREFIX) - 1 };

static bool is_forbidden(unsigned byte)
{
    return byte && byte < 0x80 && (byte < ' ' || strchr("\"*:<>?\\|", (int)byte));
}

static bool is_escape(WCHAR unit)
{
    return (unit & 0xFF00) == ESCAPE && (unit & 0x80 || is_forbidden(unit & 0xFF));
}

/* Returns the units of the character at `bytes`, or 0 if its first byte needs an escape. */
static int character_widen(const char *bytes, size_t rest, size_t *size, WCHAR wide[2])
{
    unsigned char first = (unsigned char)*bytes;
    *size = first < 0xC0 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    if (first < 0x80) {
        *wide = first;
        return !is_forbidden(first);
    }
    if (*size > rest)
        return 0;
    int units = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, bytes, (int)*size, wide, 2);
    return units && (is_escape(*wide) || *wide == ESCAPE + '/') ? 0 : units;
}

struct name name_encode(const char *name, size_t size)
{
    struct name wide;
    size_t used = 0;
    for (size_t at = 0, step; at < size; at += step) {
        int units = character_widen(name + at, size - at, &step, wide.text + used);
        if (!units) {
            wide.text[used] = ESCAPE + (unsigned char)name[at];
            step = 1;
        }
        used += units ?: 1;
    }
    wide.text[used] = 0;
    return wide;
}

bool name_decode(const WCHAR *wide, size_t units, char name[FOLDER_NAME_MAX + 1])
{
    size_t used = 0;
    for (size_t at = 0, step; at < units; at += step) {
        step = IS_HIGH_SURROGATE(wide[at]) && at + 1 < units ? 2 : 1;
        int size = 1;
        if (used == FOLDER_NAME_MAX)
            return false;
        if (wide[at] < 0x80 || is_escape(wide[at]))
            name[used] = (char)wide[at];
        else
            size = WideCharToMultiByte(CP_UTF8, 0, wide + at, (int)step, name + used,
                                       (int)(FOLDER_NAME_MAX - used), NULL, NULL);
        if (!size)
            return false;
        used += size;
    }
    name[used] = '\0';
    struct name again = name_encode(name, used);
    return wcslen(again.text) == units && wmemcmp(again.text, wide, units) == 0;
}

struct name name_generate_hidden(void)
{
    struct name name = {HIDDEN_PREFIX};
    snwprintf(name.text + PREFIX_UNITS, FOLDER_NAME_MAX - PREFIX_UNITS, L"%lx-%llx",
              GetCurrentThreadId(), uv_hrtime());
    return name;
}

bool path_is_hidden(const WCHAR *path, size_t units)
{
    size_t leaf = units;
    while (leaf && path[leaf - 1] != L'\\')
        leaf--;
    return units - leaf > PREFIX_UNITS && wmemcmp(path + leaf, HIDDEN_PREFIX, PREFIX_UNITS) == 0;
}
