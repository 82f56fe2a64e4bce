#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    unsigned status;
} codes[] = {
#define ERROR_CODE(code, name, status) {name, status},
#include "common/error_codes.h"
#undef ERROR_CODE
};

bool error_set(struct error *error, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    return false;
}

bool error_prefix(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return error_set(error, cause.code, "%s: %s", context, cause.message);
}

bool error_append(struct error *error, const char *format, ...)
{
    size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
    return false;
}

bool error_caller_gone(struct error *error)
{
    return error_set(error, ERR_TIMED_OUT, "the caller has gone");
}

void error_log(const struct error *error, const char *format, ...)
{
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    fprintf(stderr, "berthd: %s: %s\n", context, error->message);
}

const char *error_code_name(enum error_code code)
{
    return codes[code].name;
}

unsigned error_code_status(enum error_code code)
{
    return codes[code].status;
}

enum error_code error_code_named(const char *name, enum error_code fallback)
{
    for (enum error_code code = 0; code < ERROR_CODE_COUNT; code++)
        if (strcmp(codes[code].name, name) == 0)
            return code;
    return fallback;
}
