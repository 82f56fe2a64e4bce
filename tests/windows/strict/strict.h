/* Makes Wine as strict as Windows for the program that it lies beside. It takes the place of
 * powrprof.dll, which berthd.exe imports, and puts its own functions into that program's table of
 * imports. It follows Microsoft's documents, not a real machine, and is never shipped. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <windows.h>

/* Takes a power event for the process with that id, and answers once it has been handled. */
#define POWER_PIPE_FORMAT "\\\\.\\pipe\\strict-power-%lu"

/* Has the program call `replacement` instead, if it imports that function. */
void import_replace(const char *name, void *replacement);
#define IMPORT_REPLACE(name) import_replace(#name, (void *)(__typeof__(name) *){strict_##name})

/* Adds a line to strict.log beside the program, sets the last error, and returns FALSE. */
BOOL refuse(DWORD failure, const char *rule, const char *path);

void alignment_install(void);
void sharing_install(void);
void timers_install(void);

/* A file as Linux names it; empty if it has no such name. */
struct linux_path {
    char text[4096];
};

struct linux_path linux_path_of_name(const WCHAR *name);
struct linux_path linux_path_of_handle(HANDLE file);

/* Whether this program, in any process, has that name open or, if `below`, one in that folder. */
bool handles_include(const char *path, bool below);

/* A mark on one name of a file, which goes when the file does. */
void linux_mark_set(const char *path, bool is_marked);
bool linux_has_mark(const char *path);
