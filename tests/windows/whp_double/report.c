/* What tests set and see: quirks, rejected calls and counters. */
#include <stdio.h>
#include <string.h>

#include "tests/windows/whp_double/double.h"

static uint64_t rejections;

static bool list_has(const char *list, const char *word)
{
    for (const char *at = list; *at; at += strcspn(at, ","), at += *at == ',')
        if (strcspn(at, ",") == strlen(word) && strncmp(at, word, strlen(word)) == 0)
            return true;
    return false;
}

struct quirks double_quirks(void)
{
    char list[512] = "";
    GetEnvironmentVariableA("BERTH_WHP_DOUBLE", list, sizeof list);
    for (char *hyphen; (hyphen = strchr(list, '-'));)
        *hyphen = '_';
#define QUIRK_READ(name) .name = list_has(list, #name),
    return (struct quirks){QUIRKS(QUIRK_READ)};
}

/* One write to a file that is open for appending, as many processes may share it. */
static void line_append(const char *line)
{
    wchar_t path[1024];
    DWORD written;
    if (!GetEnvironmentVariableW(L"BERTH_WHP_DOUBLE_REPORT", path, sizeof path / sizeof *path))
        return;
    HANDLE file = CreateFileW(path, FILE_APPEND_DATA, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL,
                              OPEN_ALWAYS, 0, NULL);
    WriteFile(file, line, strlen(line), &written, NULL);
    CloseHandle(file);
}

HRESULT double_reject(HRESULT result, const char *function, const char *why)
{
    char line[256];
    __atomic_add_fetch(&rejections, 1, __ATOMIC_RELAXED);
    snprintf(line, sizeof line, "{\"rejected\": \"%s: %s\"}\n", function, why);
    line_append(line);
    return result;
}

void double_report(const struct partition *partition)
{
    char line[2048];
    int length = snprintf(line, sizeof line, "{\"rejections\": %llu", rejections);
#define COUNTER_PRINT(name)                                                                        \
    length += snprintf(line + length, sizeof line - length, ", \"" #name "\": %llu",               \
                       partition->counters.name);
    COUNTERS(COUNTER_PRINT)
    snprintf(line + length, sizeof line - length, "}\n");
    line_append(line);
}
