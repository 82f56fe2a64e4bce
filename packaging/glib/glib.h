/* The little of GLib that libslirp uses, so that the Windows build needs no more than this.
 * Logging is silent, and libslirp cannot start programs. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef char gchar, **GStrv;
typedef int gint, gboolean, GPid, GSpawnFlags, GRand;
typedef void *gpointer;
typedef void (*GSpawnChildSetupFunc)(void *);
typedef struct {
    const char *key;
    unsigned value;
} GDebugKey;
typedef struct {
    const char *message;
} GError;
typedef struct {
    char *text;
    size_t size;
} GString;

#define G_OS_WIN32
#define G_BIG_ENDIAN __ORDER_BIG_ENDIAN__
#define G_BYTE_ORDER __BYTE_ORDER__
#define G_SPAWN_SEARCH_PATH 0
#define GLIB_SIZEOF_VOID_P __SIZEOF_POINTER__
#define GLIB_CHECK_VERSION(...) 1
#define G_GNUC_PRINTF(...)
#define G_N_ELEMENTS(array) (sizeof(array) / sizeof *(array))
#define G_SIZEOF_MEMBER(type, member) sizeof(((type *)0)->member)
#define G_STATIC_ASSERT(claim) _Static_assert(claim, #claim)
#define G_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define GINT16_FROM_BE __builtin_bswap16
#define GINT16_TO_BE __builtin_bswap16
#define GUINT16_FROM_BE __builtin_bswap16
#define GUINT16_TO_BE __builtin_bswap16
#define GINT32_FROM_BE __builtin_bswap32
#define GINT32_TO_BE __builtin_bswap32
#define GUINT32_FROM_BE __builtin_bswap32
#define GUINT32_TO_BE __builtin_bswap32
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define g_assert(claim) ((claim) ? (void)0 : abort())
#define g_assert_not_reached() abort()
#define g_error(...) abort()
#define g_critical(...) (void)0
#define g_warning(...) (void)0
#define g_debug(...) (void)0
#define g_warn_if_fail(claim) (void)(claim)
#define g_warn_if_reached() (void)0
#define g_return_if_fail(claim) g_return_val_if_fail(claim, )
#define g_return_val_if_fail(claim, value)                                                         \
    do {                                                                                           \
        if (!(claim))                                                                              \
            return value;                                                                          \
    } while (0)

static inline void *g_realloc(void *block, size_t size)
{
    block = realloc(block, size ? size : 1);
    g_assert(block);
    return block;
}

static inline void *g_malloc0(size_t size)
{
    return memset(g_realloc(NULL, size), 0, size);
}

#define g_malloc(size) g_realloc(NULL, size)
#define g_new(type, count) ((type *)g_malloc(sizeof(type) * (count)))
#define g_new0(type, count) ((type *)g_malloc0(sizeof(type) * (count)))
#define g_free free
#define g_strdup(text) ((text) ? strcpy(g_malloc(strlen(text) + 1), text) : NULL)
#define g_strerror strerror
#define g_snprintf snprintf
#define g_vsnprintf vsnprintf
#define g_ascii_strcasecmp _stricmp
#define g_strlcpy(to, from, size) snprintf(to, size, "%s", from)
#define g_str_has_prefix(text, prefix) !strncmp(text, prefix, strlen(prefix))
#define g_strstr_len(text, minus_one, wanted) strstr(text, wanted)
#define g_getenv(name) NULL
#define g_parse_debug_string(...) 0
#define g_rand_new() NULL
#define g_rand_free(generator) (void)0
#define g_rand_int_range(generator, low, end) ((low) + rand() % ((end) - (low)))
#define g_shell_parse_argv(...) 0
#define g_spawn_async_with_fds(...) 0
#define g_error_free(error) (void)0
#define g_strfreev(texts) (void)0
#define g_string_new(nothing) g_new0(GString, 1)

static inline unsigned g_strv_length(char **texts)
{
    unsigned count = 0;
    while (texts[count])
        count++;
    return count;
}

static inline void g_string_append_printf(GString *string, const char *format, ...)
{
    enum { LINE_SIZE = 256 };
    va_list arguments;
    va_start(arguments, format);
    string->text = g_realloc(string->text, string->size + LINE_SIZE);
    vsnprintf(string->text + string->size, LINE_SIZE, format, arguments);
    string->size += strlen(string->text + string->size);
    va_end(arguments);
}

static inline char *g_string_free(GString *string, gboolean with_text __attribute__((unused)))
{
    char *text = string->text;
    free(string);
    return text;
}
