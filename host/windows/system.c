#include "host/windows/system.h"

#include <sddl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { QUOTA_EXCEEDED = 1295 }; /* mingw-w64 10 lacks its name */

struct wide wide_of(const char *text)
{
    struct wide wide;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide.text,
                             ARRAYSIZE(wide.text)))
        wide.text[0] = 0;
    return wide;
}

struct path path_of_wide(const WCHAR *text)
{
    struct path path;
    if (!WideCharToMultiByte(CP_UTF8, 0, text, -1, path.text, sizeof path.text, NULL, NULL))
        path.text[0] = '\0';
    for (char *at = path.text; (at = strchr(at, '\\'));)
        *at = '/';
    return path;
}

bool system_failed(struct error *error, enum error_code code, const char *what)
{
    DWORD number = GetLastError();
    WCHAR cause[256] = L"";
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                      FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                  NULL, number, 0, cause, ARRAYSIZE(cause), NULL);
    while (length && wcschr(L" .\r\n", cause[length - 1]))
        cause[--length] = 0;
    return error_set(error, code, "cannot %s: %s (error %lu)", what, path_of_wide(cause).text,
                     number);
}

int system_outcome(BOOL done)
{
    return done ? 0 : uv_translate_sys_error((int)GetLastError());
}

struct sid_text sid_text_of(PSID sid)
{
    struct sid_text result = {""};
    char *text;
    if (sid && ConvertSidToStringSidA(sid, &text)) {
        snprintf(result.text, sizeof result.text, "%s", text);
        LocalFree(text);
    }
    return result;
}

PSID sid_parse(const char *text)
{
    PSID sid;
    return ConvertStringSidToSidA(text, &sid) ? sid : NULL;
}

struct sid_text token_user(HANDLE token)
{
    union {
        TOKEN_USER user;
        char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    } found;
    DWORD size;
    bool ok = GetTokenInformation(token ? token : GetCurrentProcessToken(), TokenUser, &found,
                                  sizeof found, &size);
    return sid_text_of(ok ? found.user.User.Sid : NULL);
}

bool owner_is_trusted(PSID owner)
{
    struct sid_text name = sid_text_of(owner);
    return *name.text &&
           (!strcmp(name.text, token_user(NULL).text) || !strcmp(name.text, SERVICE_SID) ||
            IsWellKnownSid(owner, WinBuiltinAdministratorsSid) ||
            IsWellKnownSid(owner, WinLocalSystemSid));
}

PSECURITY_DESCRIPTOR security_parse(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    PSECURITY_DESCRIPTOR security;
    return ConvertStringSecurityDescriptorToSecurityDescriptorA(text, SDDL_REVISION_1, &security,
                                                                NULL)
               ? security
               : NULL;
}

static HANDLE event_of(const OVERLAPPED *call)
{
    return (HANDLE)((uintptr_t)call->hEvent & ~(uintptr_t)1);
}

bool overlapped_init(OVERLAPPED *call, uint64_t offset)
{
    HANDLE event = CreateEventW(NULL, TRUE, FALSE, NULL);
    *call = (OVERLAPPED){.Offset = (DWORD)offset,
                         .OffsetHigh = (DWORD)(offset >> 32),
                         .hEvent = (HANDLE)((uintptr_t)event | 1)};
    return event != NULL;
}

bool overlapped_await(OVERLAPPED *call, DWORD timeout_ms)
{
    return WaitForSingleObject(event_of(call), timeout_ms) == WAIT_OBJECT_0;
}

int64_t overlapped_finish(HANDLE file, OVERLAPPED *call, BOOL done, DWORD timeout_ms)
{
    DWORD count = 0, failure = done ? 0 : GetLastError();
    bool is_late = false;
    if (failure == ERROR_IO_PENDING &&
        (is_late = WaitForSingleObject(event_of(call), timeout_ms) != WAIT_OBJECT_0)) {
        CancelIoEx(file, call);
        WaitForSingleObject(event_of(call), INFINITE);
    }
    if (!failure || failure == ERROR_IO_PENDING)
        failure = GetOverlappedResult(file, call, &count, FALSE) ? 0 : GetLastError();
    if (event_of(call))
        CloseHandle(event_of(call));
    switch (failure) {
    case 0: return count;
    case ERROR_HANDLE_EOF:
    case ERROR_BROKEN_PIPE:
    case ERROR_PIPE_NOT_CONNECTED: return UV_EOF;
    case QUOTA_EXCEEDED: return UV_ENOSPC;
    default: return is_late ? UV_ETIMEDOUT : uv_translate_sys_error((int)failure);
    }
}
