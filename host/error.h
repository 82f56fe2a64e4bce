/* A failure on its way to the user: a stable code for programs and one line for people. */
#pragma once

#include <stdbool.h>

struct error {
    char code[40];      /* snake_case; becomes the problem document's "code" */
    char message[1024]; /* the cause and, where there is one, the remedy */
};

/* Both return false, so that a function can end with `return error_set(...)`. */
bool error_set(struct error *error, const char *code, const char *format, ...)
    __attribute__((format(gnu_printf, 3, 4)));

/* Puts "context: " before the message and keeps the code. */
bool error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));
