/* A failure on its way to the user: a stable code for programs and one line for people. */
#pragma once

#include <stdbool.h>

enum error_code {
#define ERROR_CODE(code, name, status) code,
#include "common/error_codes.h"
#undef ERROR_CODE
    ERROR_CODE_COUNT,
};

struct error {
    enum error_code code;
    char message[1024]; /* the cause and, where there is one, the remedy */
};

/* Returns false, so that a function can end with `return error_set(...)`. */
bool error_set(struct error *error, enum error_code code, const char *format, ...)
    __attribute__((format(gnu_printf, 3, 4)));

/* Puts "context: " before the message, keeps the code, and returns false. */
bool error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));

/* Adds the text to the end of the message, keeps the code, and returns false. */
bool error_append(struct error *error, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));

/* Sets the error of a call whose client has hung up, and returns false. */
bool error_caller_gone(struct error *error);

/* For a failure that no caller can be told of: writes "berthd: context: message" to the log. */
void error_log(const struct error *error, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));

const char *error_code_name(enum error_code code);
unsigned error_code_status(enum error_code code);

/* For a name that another process sent, which may be of another release. */
enum error_code error_code_named(const char *name, enum error_code fallback);
