#include "host/error.h"

#include <stdarg.h>
#include <stdio.h>

bool error_set(struct error *error, const char *code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    snprintf(error->code, sizeof error->code, "%s", code);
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
