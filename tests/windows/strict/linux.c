/* Asks Linux, on which Wine runs, what Windows' calls cannot tell or keep. */
#include <stdio.h>
#include <string.h>

#include "tests/windows/strict/strict.h"

#define MARK "user.delete-pending"

enum {
    LINUX_OPEN = 2,
    LINUX_CLOSE = 3,
    LINUX_READLINK = 89,
    LINUX_SETXATTR = 188,
    LINUX_GETXATTR = 191,
    LINUX_REMOVEXATTR = 197,
};

static int64_t linux_call(int64_t number, intptr_t first, intptr_t second, intptr_t third,
                          intptr_t fourth)
{
    register intptr_t r10 __asm__("r10") = fourth;
    register intptr_t r8 __asm__("r8") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory");
    return number;
}

static struct linux_path link_read(const char *path)
{
    struct linux_path target = {""};
    linux_call(LINUX_READLINK, (intptr_t)path, (intptr_t)target.text, sizeof target.text - 1, 0);
    return target;
}

/* Wine's names lead through its links for drives, which opening the file resolves. */
struct linux_path linux_path_of_name(const WCHAR *name)
{
    enum { ONLY_PATH = 010000000 };
    FARPROC found = GetProcAddress(GetModuleHandleA("kernel32"), "wine_get_unix_file_name");
    char *linked = ((char *(*)(const WCHAR *))(void *)found)(name);
    int64_t file = linux_call(LINUX_OPEN, (intptr_t)linked, ONLY_PATH, 0, 0);
    HeapFree(GetProcessHeap(), 0, linked);
    char descriptor[48];
    snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", (int)file);
    struct linux_path path = link_read(descriptor);
    linux_call(LINUX_CLOSE, file, 0, 0, 0);
    return path;
}

struct linux_path linux_path_of_handle(HANDLE file)
{
    WCHAR name[4096] = L"";
    GetFinalPathNameByHandleW(file, name, ARRAYSIZE(name), 0);
    return linux_path_of_name(name);
}

/* It holds the name, as the file may have others. */
void linux_mark_set(const char *path, bool is_marked)
{
    linux_call(is_marked ? LINUX_SETXATTR : LINUX_REMOVEXATTR, (intptr_t)path, (intptr_t)MARK,
               (intptr_t)path, (intptr_t)strlen(path));
}

bool linux_has_mark(const char *path)
{
    struct linux_path marked = {""};
    return linux_call(LINUX_GETXATTR, (intptr_t)path, (intptr_t)MARK, (intptr_t)marked.text,
                      sizeof marked.text - 1) > 0 &&
           strcmp(marked.text, path) == 0;
}
